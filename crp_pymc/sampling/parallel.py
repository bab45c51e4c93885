"""Run a segment of several chains at once, on threads or on the user's executor."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Executor, Future, wait
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from crp_pymc.sampling.chains.base import Chain, Checkpoint, Draws, concatenate_chunks
from crp_pymc.sampling.chains.factor import FactorChain
from crp_pymc.sampling.chains.factory import ChainSettings, create_chain
from crp_pymc.sampling.initialization import create_initial_state, tune_chain
from crp_pymc.specification.problem import Problem

type ProgressCallback = Callable[[int], None]

_POLL_SECONDS = 0.1
_SCORE_WARMUP_SWEEPS = 450


@dataclass(frozen=True)
class Warmup:
    """A chain's initial state, as `create_initial_state` takes it, and its number of tuning sweeps."""

    dispersion: float
    given: dict[str, Any]
    sweep_count: int
    truncation: int


@dataclass(frozen=True)
class Segment:
    """The arguments of `Chain.run`, after a warm-up if the chain has not started."""

    sweep_count: int
    thin: int
    stride: int
    first_sweep: int
    warmup: Warmup | None = None


def run_warmup(chain: Chain, warmup: Warmup) -> Iterator[int]:
    """Give a chain its initial state and tune it, and yield each chunk's length."""
    if isinstance(chain, FactorChain):
        # The search among initial partitions runs on the initial scores, where sweeps are cheap.
        sweep_count = min(_SCORE_WARMUP_SWEEPS, 3 * warmup.sweep_count)
        yield from (0 for _ in run_warmup(chain.score_chain, replace(warmup, sweep_count=sweep_count)))
        chain.move_to_sparse_basis()
        yield from chain.tune(warmup.sweep_count)
        return
    state = create_initial_state(chain.problem, warmup.dispersion, chain.rng, warmup.given, warmup.truncation)
    chain.set_state(**state)
    yield from tune_chain(chain, warmup.sweep_count, warmup.truncation)


def iter_chunks(chain: Chain, segment: Segment) -> Iterator[tuple[int, Draws]]:
    """Run a segment on one chain, and yield each chunk's length and draws."""
    if segment.warmup:
        yield from ((length, {}) for length in run_warmup(chain, segment.warmup))
    yield from chain.run(segment.sweep_count, segment.thin, segment.stride, segment.first_sweep)


def run_on_threads(
    chains: list[Chain], segments: list[Segment], cores: int, on_progress: ProgressCallback
) -> tuple[list[Draws], bool]:
    """Run each chain's segment. Return the draws, and whether the user interrupted them."""
    stop, semaphore = threading.Event(), FairSemaphore(cores)
    chunks: list[list[Draws]] = [[] for _ in chains]
    sweep_counts = [0] * len(chains)

    def run_chain(index: int, future: Future[None]) -> None:
        iterator = iter_chunks(chains[index], segments[index])
        try:
            while True:
                with semaphore:
                    if stop.is_set() or (chunk := next(iterator, None)) is None:
                        break
                sweep_counts[index] += chunk[0]
                chunks[index].append(chunk[1])
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[None]] = [Future() for _ in chains]
    try:
        # Daemon threads, so that an interrupt does not wait for numba's compiler.
        for index, future in enumerate(futures):
            threading.Thread(target=run_chain, args=(index, future), daemon=True).start()
        while wait(futures, _POLL_SECONDS, FIRST_EXCEPTION).not_done and not any(
            f.done() and f.exception() for f in futures
        ):
            on_progress(sum(sweep_counts))
        is_interrupted = False
    except KeyboardInterrupt:
        if segments[0].warmup and not any(chunk for chain_chunks in chunks for chunk in chain_chunks):
            raise
        is_interrupted = True
    finally:
        stop.set()
    for future in futures:
        future.result()
    return [concatenate_chunks(chain_chunks) for chain_chunks in chunks], is_interrupted


class FairSemaphore:
    """A semaphore that admits threads in order of arrival, so that chains advance evenly on few cores."""

    def __init__(self, capacity: int) -> None:
        self._condition, self._next_ticket, self._admitted_count = threading.Condition(), 0, capacity

    def __enter__(self) -> None:
        with self._condition:
            ticket, self._next_ticket = self._next_ticket, self._next_ticket + 1
            self._condition.wait_for(lambda: ticket < self._admitted_count)

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._admitted_count += 1
            self._condition.notify_all()


def run_on_executor(
    chains: list[Chain],
    segments: list[Segment],
    settings: ChainSettings,
    executor: Executor,
    on_progress: ProgressCallback,
) -> tuple[list[Draws], bool]:
    """Like `run_on_threads`, with one task for each chain. An interrupt keeps the tasks that finished."""
    futures = [
        executor.submit(_run_task, chain.problem, settings, chain.get_checkpoint(), segment)
        for chain, segment in zip(chains, segments, strict=True)
    ]
    draws: list[Draws] = [{} for _ in chains]
    try:
        for index, future in enumerate(futures):
            checkpoint, result = future.result()
            chains[index].restore(checkpoint)
            draws[index] = result
            on_progress(sum(segment.sweep_count for segment in segments[: index + 1]))
    except KeyboardInterrupt:
        return draws, True
    finally:
        for future in futures:
            future.cancel()
    return draws, False


def _run_task(
    problem: Problem, settings: ChainSettings, checkpoint: Checkpoint, segment: Segment
) -> tuple[Checkpoint, Draws]:
    # A task changes none of its arguments, so an executor may run it again.
    chain = create_chain(problem, settings, np.random.Generator(np.random.SFC64()))
    chain.restore(checkpoint)
    draws = concatenate_chunks([draws for _, draws in iter_chunks(chain, segment)])
    return chain.get_checkpoint(), draws
