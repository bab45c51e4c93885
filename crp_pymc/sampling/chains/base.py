"""What the driver needs of a Markov chain: its state as plain data, and reproducible runs of sweeps."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from crp_pymc.specification.problem import Problem

type Draws = dict[str, np.ndarray]

_ROW_OVERHEAD, _SWEEP_OVERHEAD = 25, 500
_CHUNK_WORK = 1e7
_MIN_EPOCH_LENGTH = 32
_FIRST_TUNING_WINDOW = 8


def estimate_sweep_work(problem: Problem) -> float:
    """Return the size of a sweep, which sets default run lengths. A unit takes a few nanoseconds."""
    return problem.n * (problem.likelihood.row_cost + _ROW_OVERHEAD) + _SWEEP_OVERHEAD


def concatenate_chunks(chunks: list[Draws]) -> Draws:
    """Join one chain's draws, and release the chunks."""
    chunks = [chunk for chunk in chunks if chunk]
    return {
        name: np.concatenate([chunk.pop(name) for chunk in chunks])
        for name in list(chunks[0] if chunks else ())
    }


@dataclass(frozen=True)
class Checkpoint:
    """A chain's state and generator at the start of its current epoch, and the sweeps made since then."""

    state: dict[str, Any]
    generator_state: dict[str, Any]
    sweep_count: int


class Chain(ABC):
    """A Markov chain over a problem's partition, latent values and hyperparameters.

    Values are standardized, and labels count from 0. Before the first sweep, pass `set_state` the labels
    and every learned hyperparameter.

    Sweeps run in *epochs* of fixed length. Each starts by rebuilding everything from `get_state`, which
    removes accumulated rounding error. So a `Checkpoint` determines all later draws exactly, however the
    sweeps are divided between calls.

    Attributes
    ----------
    rng : numpy.random.Generator
        The only source of randomness. It may be replaced together with the state.
    has_split_merge : bool
    """

    has_split_merge = False

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.rng = problem, rng
        self._chunk_length = max(1, int(_CHUNK_WORK / estimate_sweep_work(problem)))
        self._epoch_length = max(self._chunk_length, _MIN_EPOCH_LENGTH)
        self._checkpoint: Checkpoint | None = None

    @abstractmethod
    def get_state(self) -> dict[str, Any]:
        """Return a copy of the state, with whatever tuning has adapted, as numbers and arrays."""

    @abstractmethod
    def _write_state(self, state: dict[str, Any]) -> None:
        """Set the given entries of the state."""

    @abstractmethod
    def _begin_epoch(self) -> None:
        """Recompute everything that the state determines."""

    @abstractmethod
    def _run_sweeps(self, first_sweep: int, sweep_count: int, thin: int, stride: int) -> Draws | None:
        """Run one chunk, as `run` describes. Return None if it must be repeated with more memory."""

    @abstractmethod
    def compute_log_joint(self) -> float:
        """Return `lp` after the last sweep."""

    def _adapt(self, is_final: bool) -> None:  # noqa: B027
        """Adapt the moves to the current state: for more tuning or, if `is_final`, for sampling."""

    def balance_moves(self, progress_ratio: float) -> None:  # noqa: B027
        """Adapt the moves to `progress_ratio`: ESS(`lp`) over ESS(K), each as a fraction of its target."""

    def set_state(self, **state: Any) -> None:
        """Set any of the entries that `get_state` returns, and start a new epoch."""
        self._write_state(state)
        self._checkpoint = None

    def get_checkpoint(self) -> Checkpoint:
        """Return what `restore` needs to continue this chain."""
        return self._checkpoint or Checkpoint(self.get_state(), dict(self.rng.bit_generator.state), 0)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Load a checkpoint, and repeat the sweeps that followed it."""
        self.rng.bit_generator.state = checkpoint.generator_state
        self.set_state(**checkpoint.state)
        self.advance(checkpoint.sweep_count)

    def run(
        self, sweep_count: int, thin: int = 0, stride: int = 1, first_sweep: int = 0
    ) -> Iterator[tuple[int, Draws]]:
        """Run sweeps, numbered from `first_sweep`, in short chunks. Yield each chunk's length and draws.

        A sweep whose number is a multiple of `thin` is a draw, or none if that is 0. If the number is a
        multiple of ``thin * stride``, the draw has labels and latent values too.
        """
        sweep, stop = first_sweep, first_sweep + sweep_count
        while sweep < stop:
            checkpoint = self.get_checkpoint()
            if checkpoint.sweep_count == 0:
                self._write_state(checkpoint.state)
                self._begin_epoch()
            length = min(stop - sweep, self._chunk_length, self._epoch_length - checkpoint.sweep_count)
            if (draws := self._run_sweeps(sweep, length, thin, stride)) is None:
                self.restore(checkpoint)
                continue
            sweep, epoch_sweeps = sweep + length, checkpoint.sweep_count + length
            self._checkpoint = None
            if epoch_sweeps < self._epoch_length:
                self._checkpoint = Checkpoint(checkpoint.state, checkpoint.generator_state, epoch_sweeps)
            yield length, draws

    def advance(self, sweep_count: int) -> None:
        """Run sweeps without recording them."""
        for _ in self.run(sweep_count):
            pass

    def tune(self, sweep_count: int) -> Iterator[int]:
        """Run sweeps in growing windows, adapt the moves after each, and yield each chunk's length."""
        done = 0
        while done < sweep_count:
            window = min(sweep_count - done, max(done // 2, _FIRST_TUNING_WINDOW))
            yield from (length for length, _ in self.run(window))
            done += window
            self._adapt(is_final=done == sweep_count)
            self._checkpoint = None
