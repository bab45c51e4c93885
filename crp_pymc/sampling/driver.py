"""The driver of both Gibbs samplers: it runs chains in segments, and keeps every draw after tuning."""

import time
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from crp_pymc._numba.compile_notice import show_compile_notice
from crp_pymc._utils.cores import count_available_cores
from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc._utils.seeding import spawn_generators
from crp_pymc._utils.validation import validate_executor, validate_integer
from crp_pymc._utils.warnings import ConvergenceWarning, InterruptedWarning, warn
from crp_pymc.diagnostics import Convergence, check_convergence
from crp_pymc.mcmc.moves.reallocation import Templates
from crp_pymc.partitions.priors import FiniteMixture
from crp_pymc.results.writer import LABEL_BUDGET_BYTES, compute_label_stride
from crp_pymc.sampling import stopping
from crp_pymc.sampling.accumulation import append_segment, build_segment, keep_draws
from crp_pymc.sampling.chains.base import Chain
from crp_pymc.sampling.chains.blocked import BLOCKED_MIN_ROWS
from crp_pymc.sampling.chains.compiled import INITIAL_CAPACITY, estimate_state_bytes
from crp_pymc.sampling.chains.factory import ChainSettings, create_chain
from crp_pymc.sampling.initial_values import read_initvals
from crp_pymc.sampling.parallel import Segment, Warmup, run_on_executor, run_on_threads
from crp_pymc.sampling.progress import create_progress_bar
from crp_pymc.sampling.stored_state import SamplerState, write_sampler_state
from crp_pymc.sampling.templates import combine_templates, create_templates, read_history
from crp_pymc.sampling.truncation import is_truncation_insufficient
from crp_pymc.specification.problem import Problem

_TEMPLATE_RATE = 0.5
# Templates store labels for every row, and one scan rarely reproduces a division of thousands of rows.
_MAX_TEMPLATE_ROWS = 8_000


@dataclass(frozen=True)
class RunOptions:
    """The arguments that the samplers share, as `MixtureModel.sample_crp` documents them."""

    draws: int | None = None
    tune: int | None = None
    thin: int | None = None
    chains: int = 4
    cores: int | None = None
    random_seed: Any = None
    progressbar: bool = True
    initvals: Any = None
    executor: Executor | None = None

    def __post_init__(self) -> None:
        validate_integer("chains", self.chains)
        validate_executor(self.executor)
        for name, minimum in (("draws", 1), ("tune", 0), ("thin", 1), ("cores", 1)):
            if getattr(self, name) is not None:
                validate_integer(name, getattr(self, name), minimum=minimum)

    @property
    def core_count(self) -> int:
        """The number of threads to use."""
        return self.cores or count_available_cores()


class Run:
    """Chains, with the draws that they have made.

    Attributes
    ----------
    state : SamplerState
        Its checkpoints are filled in by `finish`.
    warmups : list of Warmup
        One for each chain, until the first segment has run.
    is_interrupted : bool
    """

    result: xr.DataTree

    def __init__(
        self, problem: Problem, state: SamplerState, options: RunOptions, rngs: list[np.random.Generator]
    ) -> None:
        self.start_time, self.problem, self.state, self.options = time.perf_counter(), problem, state, options
        self._check_memory(len(rngs), state.draw_count + (options.draws or 2 * stopping.DEFAULT_DRAWS))
        thread_count = max(1, options.core_count // len(rngs))
        self.chains: list[Chain] = [create_chain(problem, state.settings, rng, thread_count) for rng in rngs]
        self.warmups: list[Warmup] = []
        self.is_interrupted, self._bar = False, create_progress_bar(options.progressbar)
        self._task = self._bar.add_task(f"{len(rngs)} chains")

    def _check_memory(self, chain_count: int, draws: int) -> None:
        problem, truncation = self.problem, self.state.settings.truncation
        draw_bytes = 3 * 8 * (6 + problem.likelihood.record_sizes[0] + truncation)
        check_memory_requirement(
            chain_count * (estimate_state_bytes(problem, truncation or INITIAL_CAPACITY) + draws * draw_bytes)
            + 2 * LABEL_BUDGET_BYTES,
            f"{chain_count} chains of {draws:,} draws on {problem.n:,} × {len(problem.columns):,} cells",
            "Ask for fewer draws with a larger `thin`, or for many columns use DiagonalCovariance.",
        )

    def sample(self, first_draws: int, stops_at_truncation: bool = False) -> xr.DataTree:
        """Make `first_draws` more draws and, unless the user chose their number, go on until convergence."""
        with show_compile_notice(self.options.progressbar), self._bar:
            if self.options.draws is None:
                self._extend_until_converged(first_draws, stops_at_truncation)
            else:
                self._extend(first_draws)
        return self._finish()

    def _extend_until_converged(self, first_draws: int, stops_at_truncation: bool) -> None:
        state, budget = self.state, stopping.compute_budget(self.problem)
        first_sweep, max_draws = state.sweep_count, 2 * max(stopping.DEFAULT_DRAWS, state.draw_count)
        min_draws = state.draw_count + first_draws
        # A short first segment gives the progress bar its diagnostics, and exposes too few sticks early.
        self._extend(min(first_draws, stopping.MIN_DRAWS))
        while not (self.is_interrupted or (stops_at_truncation and is_truncation_insufficient(self.result))):
            if state.draw_count >= max_draws:
                self._halve_draws()
                min_draws = 0
            try:
                budget_fraction = (state.sweep_count - first_sweep) / budget.max_sweeps
                draw_count = self._plan_segment(min_draws, max_draws, budget_fraction)
            except KeyboardInterrupt:
                draw_count, self.is_interrupted = 0, True
            if not draw_count:
                return
            self._extend(draw_count)

    def _plan_segment(self, min_draws: int, max_draws: int, budget_fraction: float) -> int:
        """Return how many draws to add, or 0 to stop. If the chains mix slowly, adapt their moves."""
        convergence, draw_count = check_result(self.result), self.state.draw_count
        self._bar.update(self._task, description=stopping.format_progress(convergence))
        if draw_count >= min_draws:
            if stopping.should_stop(convergence, budget_fraction):
                return 0
        elif stopping.is_ess_sufficient(convergence, min_draws / draw_count):
            return min_draws - draw_count
        self._update_templates()
        progress_ratio = stopping.compute_progress_ratio(convergence)
        for chain in self.chains:
            chain.balance_moves(progress_ratio)
        return min(-(-draw_count // 2), max_draws - draw_count)

    def _update_templates(self) -> None:
        """Give every chain proposals between the partitions that any chain has visited.

        Segments grow geometrically, so this adaptation diminishes, as it must for the draws to converge to
        the posterior.
        """
        state = self.state
        if self.problem.n <= _MAX_TEMPLATE_ROWS and self.chains[0].get_state()["split_merge_count"]:
            rng = np.random.default_rng([state.seed, state.sweep_count])
            templates = create_templates(read_history(self.result, self.problem), rng, _TEMPLATE_RATE)
            combined = [
                combine_templates(Templates.from_state(c.get_state()), templates) for c in self.chains
            ]
            for chain, chain_templates in zip(self.chains, combined, strict=True):
                chain.set_state(**chain_templates.get_state())

    def _extend(self, draw_count: int) -> None:
        state, options = self.state, self.options
        stride = compute_label_stride(self.problem, len(self.chains), state.draw_count + draw_count)
        sweep_count = (state.draw_count + draw_count - 1) * state.thin + 1 - state.sweep_count
        segment = Segment(sweep_count, state.thin, stride, state.sweep_count)
        segments = [replace(segment, warmup=warmup) for warmup in self.warmups] or [segment] * len(
            self.chains
        )
        total = len(segments) * sweep_count + sum(warmup.sweep_count for warmup in self.warmups)
        self.warmups = []

        def on_progress(completed: int) -> None:
            self._bar.update(self._task, completed=completed, total=total, refresh=True)

        on_progress(0)
        if options.executor is None:
            draws, self.is_interrupted = run_on_threads(
                self.chains, segments, options.core_count, on_progress
            )
        else:
            draws, self.is_interrupted = run_on_executor(
                self.chains, segments, state.settings, options.executor, on_progress
            )
        added = build_segment(self.problem, draws, state.draw_count, stride, state.settings.truncation)
        if added is None:
            if not state.draw_count:
                raise KeyboardInterrupt("Sampling was interrupted during tuning, before any draw was made.")
            return
        self.result = append_segment(self.result, added, stride) if state.draw_count else added
        state.draw_count = self.result["posterior"].sizes["draw"]
        state.sweep_count = (state.draw_count - 1) * state.thin + 1

    def _halve_draws(self) -> None:
        self.result = keep_draws(self.result, np.arange(0, self.state.draw_count, 2))
        self.state.draw_count, self.state.thin = self.result["posterior"].sizes["draw"], 2 * self.state.thin

    def _finish(self) -> xr.DataTree:
        state, posterior, partition = (
            self.state,
            self.result["posterior"].to_dataset(),
            self.problem.partition,
        )
        if isinstance(partition, FiniteMixture):
            k = posterior["K"].to_numpy()
            posterior["n_components"] = (
                ("chain", "draw"),
                partition.draw_components(self.problem.n, k, np.random.default_rng(state.seed)),
            )
        is_sticks = state.settings.algorithm == "sticks"
        posterior.attrs |= (
            {"sampler": "stick_breaking_gibbs"}
            if is_sticks
            else {"sampler": "crp", "algorithm": state.settings.algorithm}
        )
        posterior.attrs |= {"tuning_steps": state.tuning_steps, "sweeps_per_draw": state.thin}
        posterior.attrs["sampling_time"] = state.previous_seconds + time.perf_counter() - self.start_time
        self.result["posterior"] = posterior
        state.checkpoints = [self.chains[chain].get_checkpoint() for chain in posterior["chain"].to_numpy()]
        self.result["sampler_state"] = write_sampler_state(state).assign_coords(chain=posterior["chain"])
        return self.result


def run_sampler(
    problem: Problem, settings: ChainSettings, options: RunOptions, stops_at_truncation: bool = False
) -> Run:
    """Run new chains. It issues no warning: see `warn_about_result`."""
    budget = stopping.compute_budget(problem)
    if options.draws is not None:
        budget = replace(budget, tune=stopping.DEFAULT_TUNE, draws=options.draws, thin=1)
    tune, thin = budget.tune if options.tune is None else options.tune, options.thin or budget.thin
    initial_values = read_initvals(problem, options.initvals, options.chains, settings.truncation)
    *rngs, result_rng = spawn_generators(options.random_seed, options.chains + 1)
    run = Run(problem, SamplerState(settings, thin, tune, int(result_rng.integers(2**62))), options, rngs)
    # The first draw, like the others, follows `thin` sweeps.
    run.warmups = [
        Warmup(index / max(1, options.chains - 1), given, tune + thin - 1, settings.truncation)
        for index, given in enumerate(initial_values)
    ]
    run.sample(budget.draws, stops_at_truncation)
    return run


def choose_crp_settings(problem: Problem, algorithm: str | int = "auto", auxiliary: int = 1) -> ChainSettings:
    """Validate the `algorithm` and `auxiliary` of `sample_crp`."""
    if algorithm == "auto":
        algorithm = "blocked" if problem.n >= BLOCKED_MIN_ROWS else "collapsed"
    if algorithm not in ("collapsed", "blocked", 2, 3, 8):
        raise ValueError(f'`algorithm` must be "auto", "collapsed", "blocked", 2, 3 or 8, not {algorithm!r}.')
    return ChainSettings(str(algorithm), validate_integer("auxiliary", auxiliary))


def check_result(result: xr.DataTree) -> Convergence:
    """Return the convergence measures of one of our results."""
    return check_convergence(result["posterior"]["K"].to_numpy(), result["sample_stats"]["lp"].to_numpy())


def warn_about_result(result: xr.DataTree, is_interrupted: bool, remedy: str | None = None) -> None:
    """Warn if a run was interrupted, and if it has not converged. By default the remedy is to resume it."""
    chain_count, draw_count = result["posterior"]["K"].shape
    if is_interrupted:
        size = f"{draw_count:,} draws from each of {chain_count} chains"
        warn(f"Sampling was interrupted. The result holds {size}.", InterruptedWarning)
    if failed_checks := check_result(result).failed_checks:
        remedy = remedy or "For K, continue the chains with crp.resume_sampling(idata)"
        warn(
            f"The run has not converged: {'; '.join(failed_checks)}. Clusters and densities often converge "
            f"long before K does. {remedy}{', and use chains=4' * (chain_count == 1)}.",
            ConvergenceWarning,
        )
