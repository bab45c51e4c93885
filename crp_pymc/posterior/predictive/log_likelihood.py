"""A pointwise log likelihood for which leave-one-out importance sampling is valid."""

import numpy as np
import xarray as xr

from crp_pymc._numba.jit import kernel
from crp_pymc._numba.log_sums import add_log
from crp_pymc._numba.simd import ROW_WIDTH, broadcast_like, load_element, make_row_index
from crp_pymc._numba.simd_math import LOG_ZERO, log
from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.likelihoods.protocol import PRIOR_SLOT
from crp_pymc.posterior.predictive.conditional_posterior import ConditionalPosteriors, estimate_work_per_draw
from crp_pymc.results.reader import read_problem
from crp_pymc.specification.problem import Problem

_DEFAULT_DRAWS = 4_000
_MIN_DRAWS = 100
_CELL_BUDGET = 2**24
_WORK_BUDGET = 2e9
# ArviZ's Pareto fit raises an error on tied values, which a model with no learned parameter can give.
_TIE_BREAKER = 1e-10


def compute_log_likelihood(idata: xr.DataTree, *, max_draws: int | None = None) -> xr.DataTree:
    """Return a copy of a result with a `log_likelihood` group, for ``az.loo`` and ``az.compare``.

    A row's value in a draw is its predictive density given the hyperparameters and the other rows'
    labels and values. Its own label and the components' parameters are integrated out, and the row is
    taken out of its component's statistics. Only its observed cells count, and over rounded cells the
    density is averaged.

    Parameters
    ----------
    idata : xarray.DataTree
        The result of any of our samplers. It is not changed.
    max_draws : int, optional
        Thin the stored draws evenly to at most this many. By default 4,000, and fewer for large data.

    Returns
    -------
    xarray.DataTree
        ``["log_likelihood"]["x"]`` has dims (chain, draw, obs). `obs` runs over the sampled rows: a row
        with a weight may occur several times, and a copy not at all. The sampler's groups are thinned to
        the same draws, because ``az.loo`` divides the posterior's ESS by their number.
    """
    max_draws = _choose_draw_count(read_problem(idata)) if max_draws is None else max_draws
    posteriors = ConditionalPosteriors(idata, max_draws)
    problem, z = posteriors.problem, posteriors.partitions["z"].transpose("chain", "draw", "obs")
    row_count = len(posteriors) + 2 * posteriors.max_component_count
    check_memory_requirement(8 * problem.n * row_count, "The log likelihood", "Lower `max_draws`.")
    values, rng = np.empty((len(posteriors), problem.n)), np.random.default_rng(0)
    log_jacobians, offset = problem.compute_log_jacobians(problem.values), problem.partition.size_offset
    for posterior, output in zip(posteriors, values, strict=True):
        new_weights = [
            posterior.compute_new_component_weight(problem.n, posterior.k - drop) for drop in (0, 1)
        ]
        scores = posterior.compute_leave_one_out()
        _sum_over_slots(scores, posterior.slots, posterior.sizes, offset, np.array(new_weights), output)
        output += _TIE_BREAKER * rng.random(problem.n) + log_jacobians

    z, result = z.isel(obs=problem.distinct_rows), idata.copy()
    for name in {"posterior", "sample_stats", "partitions", "sticks"} & set(idata.children):
        result[name] = idata[name].to_dataset().sel(chain=z["chain"], draw=z["draw"])
    if problem.input.weights is not None and not z.indexes["obs"].is_unique:
        # ArviZ needs distinct labels.
        z = z.assign_coords(obs=np.arange(problem.n), input_row=("obs", z["obs"].to_numpy()))
    result["log_likelihood"] = xr.Dataset({"x": z.copy(data=values.reshape(z.shape)).drop_encoding()})
    return result


def _choose_draw_count(problem: Problem) -> int:
    # A row with latent values needs its own posterior, which costs about as much as d rows.
    is_refitted = problem.has_latent_values and problem.likelihood.row_cost > 2 * problem.d
    work = estimate_work_per_draw(problem) * (problem.d if is_refitted else 1)
    return int(np.clip(min(_CELL_BUDGET / problem.n, _WORK_BUDGET / work), _MIN_DRAWS, _DEFAULT_DRAWS))


@kernel
def _sum_over_slots(
    scores: np.ndarray,
    slots: np.ndarray,
    sizes: np.ndarray,
    size_offset: float,
    new_weights: np.ndarray,
    output: np.ndarray,
) -> None:
    """Write each row's log mixture density, given the other rows' labels. It overwrites `scores`.

    `new_weights` holds the weight of a new component for a row that is not a singleton, and for one that is.
    """
    log_weights = np.append(0.0, np.log(sizes + size_offset))
    own_changes = np.where(sizes > 1, np.log(sizes + size_offset - 1) - log_weights[1:], 0.0)
    occupied_weight = len(slots) - 1 + len(sizes) * size_offset
    log_totals = np.log(occupied_weight - size_offset * np.arange(2) + new_weights)
    log_new_weights = np.maximum(np.log(new_weights), LOG_ZERO)
    for i, slot in enumerate(slots):
        is_singleton = int(sizes[slot - 1] == 1)
        scores[slot, i] = LOG_ZERO if is_singleton else scores[slot, i] + own_changes[slot - 1]
        scores[PRIOR_SLOT, i] += log_new_weights[is_singleton]
        output[i] = -log_totals[is_singleton]
    for start in range(0, len(slots), ROW_WIDTH):
        rows = make_row_index(start)
        largest, total = broadcast_like(LOG_ZERO, rows, 0), broadcast_like(0.0, rows, 0)
        for k in range(len(scores)):
            largest, total = add_log(largest, total, log_weights[k] + load_element(scores, k, rows))
        scores[PRIOR_SLOT][rows] = largest + log(total)
    for i in range(len(slots)):
        output[i] += scores[PRIOR_SLOT, i]
