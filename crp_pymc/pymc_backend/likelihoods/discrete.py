"""The PyMC side of the categorical, count and multinomial columns. See `likelihoods.discrete.blocks`.

In the variable `x`, a categorical cell is its category's index, and a missing cell is -1. A missing cell
has no counts and no exposure, so it is summed out and needs no free variable.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType
from pytensor.gradient import disconnected_grad
from scipy import special

from crp_pymc._utils.memory import check_memory_requirement
from crp_pymc.likelihoods.discrete.blocks import (
    LOG_CONCENTRATION_SIGMA,
    MEAN_PRIOR,
    Block,
    compute_block_starts,
    compute_unit_prior,
    encode_count_rows,
)
from crp_pymc.likelihoods.discrete.likelihood import DiscreteLikelihood
from crp_pymc.pymc_backend.distributions.partitions import compact_labels, sum_by_component
from crp_pymc.pymc_backend.distributions.sticks import scale_breaks
from crp_pymc.pymc_backend.distributions.transforms import LogChiSquared
from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.likelihoods.protocol import Term
from crp_pymc.specification.problem import Problem

MISSING = -1.0
# NumPy draws no Poisson value with a larger rate, which a vague prior can give.
_MAX_LOG_RATE = 40.0


@dataclass(frozen=True)
class DiscreteBlock:
    """The layout of the columns. The parameters are the rows' multinomial totals, and one more.

    The methods that take `library` work on arrays with `scipy.special`, and on tensors with PyTensor.
    """

    blocks: tuple[Block, ...]
    parameter_count = 2

    @cached_property
    def starts(self) -> np.ndarray:
        """The index of each block's first feature, followed by the number of features."""
        return compute_block_starts(self.blocks)

    @cached_property
    def owners(self) -> np.ndarray:
        """Each feature's block."""
        return np.repeat(np.arange(len(self.blocks)), np.diff(self.starts))

    @cached_property
    def simple_count(self) -> int:
        """The number of blocks that occupy one column each. The multinomial block follows them."""
        return sum(block.kind != "multinomial" for block in self.blocks)

    @property
    def width(self) -> int:
        return self.simple_count + int(self.starts[-1] - self.starts[self.simple_count])

    @cached_property
    def is_count(self) -> np.ndarray:
        """Whether each block is a count column."""
        return np.array([block.kind == "count" for block in self.blocks])

    @cached_property
    def unit_prior(self) -> list[np.ndarray]:
        """The prior's count of each feature, and its exposure in each block, at concentration 1."""
        return np.split(compute_unit_prior(self.blocks), [self.starts[-1]])

    @cached_property
    def membership(self) -> np.ndarray:
        """The matrix that sums the features of each block."""
        return np.eye(len(self.blocks))[self.owners]

    def get_support_point(self, *params: Any) -> Tensor:
        return pt.zeros(self.width)

    def encode_rows(self, x: Any, library: Any) -> tuple[Any, Any, Any]:
        """Return the rows' counts, their exposures, and the log coefficients of their likelihoods."""
        kinds = np.array([block.kind for block in self.blocks])[self.owners]
        offsets, is_categorical = np.arange(len(kinds)) - self.starts[self.owners], kinds == "categorical"
        cells = x[:, self.owners + offsets * (kinds == "multinomial")]
        counts = is_categorical * 1.0 * (cells >= offsets) * (cells <= offsets)
        counts += ~is_categorical * cells * (cells > 0)
        is_present = cells[:, self.starts[:-1]] >= 0
        exposures = self.is_count * is_present + ~self.is_count * (counts @ self.membership)
        log_coefficients = library.gammaln(exposures + 1).sum(axis=1) - library.gammaln(counts + 1).sum(
            axis=1
        )
        return counts, exposures, log_coefficients

    def draw_cells(
        self, rng: np.random.Generator, log_parameters: np.ndarray, z: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        """Draw a row for each label. Probabilities need not be normalized."""
        columns = []
        for block, log_values in zip(
            self.blocks, np.split(log_parameters, self.starts[1:-1], 1), strict=True
        ):
            if block.kind == "count":
                columns.append(rng.poisson(np.exp(np.minimum(log_values[z], _MAX_LOG_RATE))))
            elif block.kind == "categorical":
                columns.append(np.argmax(log_values[z] + rng.gumbel(size=log_values[z].shape), axis=1))
            else:
                columns.append(rng.multinomial(totals, special.softmax(log_values.astype(float), axis=1)[z]))
        return np.column_stack(columns).astype(float)


class CollapsedDiscrete(DiscreteBlock):
    """A `CollapsedBlock` whose last parameter is each block's concentration."""

    def _add_prior(self, counts: Any, exposures: Any, concentration: Any) -> tuple[Any, Any]:
        unit_counts, unit_exposures = self.unit_prior
        return counts + concentration[self.owners] * unit_counts, exposures + concentration * unit_exposures

    def _compute_log_normalizer(self, counts: Any, exposures: Any, library: Any) -> Any:
        """Return the log normalizer of the product of the Dirichlet and gamma distributions."""
        count_blocks, others = np.flatnonzero(self.is_count), np.flatnonzero(~self.is_count)
        total = library.gammaln(counts).sum(axis=-1)
        if others.size:
            total -= library.gammaln(exposures[..., others]).sum(axis=-1)
        if count_blocks.size:
            shapes, rates = counts[..., self.starts[count_blocks]], exposures[..., count_blocks]
            total -= (shapes * np.log(rates)).sum(axis=-1)
        return total

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        *rows, log_coefficients = self.encode_rows(disconnected_grad(x), pt)
        labels, sizes = compact_labels(z)
        counts, exposures = (sum_by_component(values, labels, sizes) for values in rows)
        posterior = self._add_prior(counts, exposures, params[1])
        prior = self._compute_log_normalizer(*self._add_prior(0.0, 0.0, params[1]), pt)
        return pt.sum(self._compute_log_normalizer(*posterior, pt) - prior) + log_coefficients.sum()

    def _compute_statistics(self, x: np.ndarray, z: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
        indicators = np.arange(count)[:, None] == z
        return tuple(indicators @ values for values in self.encode_rows(x, special)[:2])

    def score_rows(
        self, new: np.ndarray | None, observed: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        *rows, log_coefficients = self.encode_rows(x if new is None else new, special)
        statistics, scores = self._compute_statistics(x, z, count), np.empty((len(observed), count))
        for k in range(count):
            is_member = (z == k)[:, None] if new is None else False
            before = [total[k] - is_member * values for total, values in zip(statistics, rows, strict=True)]
            counts, exposures = self._add_prior(before[0], before[1], p[1])
            after = self._compute_log_normalizer(counts + rows[0], exposures + rows[1], special)
            scores[:, k] = after - self._compute_log_normalizer(counts, exposures, special)
        return scores + log_coefficients[:, None]

    def draw_rows(
        self, rng: np.random.Generator, new_z: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        counts, exposures = self._compute_statistics(x, z, count)
        shapes, rates = self._add_prior(counts, exposures, p[1])
        log_gammas = _draw_log_gamma(rng, shapes)
        return self.draw_cells(rng, log_gammas - np.log(rates[:, self.owners]), new_z, p[0])

    def get_problem_fields(self, x: np.ndarray, *params: Any) -> dict[str, Any]:
        cells, multinomial = np.split(np.where(x == MISSING, np.nan, x), [self.simple_count], axis=1)
        rows = encode_count_rows(self.blocks, cells, multinomial if multinomial.size else None)
        return {"discrete": DiscreteLikelihood(self.blocks, rows, np.array(params[1], dtype=float))}


class ExplicitDiscrete(DiscreteBlock):
    """An `ExplicitBlock` whose last parameter is each stick's log probability or log rate of each feature."""

    def _compute_scores(self, x: Any, log_parameters: Any, library: Any) -> Any:
        counts, exposures, log_coefficients = self.encode_rows(x, library)
        scores = counts @ log_parameters.T + log_coefficients[:, None]
        if (blocks := np.flatnonzero(self.is_count)).size:
            scores -= exposures[:, blocks] @ np.exp(log_parameters[:, self.starts[blocks]]).T
        return scores

    def compute_scores(self, x: Tensor, *params: Any) -> Tensor:
        return self._compute_scores(disconnected_grad(x), params[1], pt)

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        return self.compute_scores(x, *params)[pt.arange(x.shape[0]), z].sum()

    def score_rows(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        return self._compute_scores(x, params[1], special)

    def draw_rows(self, rng: np.random.Generator, z: np.ndarray, *params: Any) -> np.ndarray:
        return self.draw_cells(rng, params[1], z, params[0])


def _draw_log_gamma(rng: np.random.Generator, shapes: np.ndarray) -> np.ndarray:
    """Gamma(a) is Gamma(a + 1) * Uniform ** (1 / a), whose log does not underflow for a small a."""
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes


class DiscretePart:
    """An implementation of `ConjugatePart`, which documents its methods.

    A stick's parameters are normalized gamma variables. Each is written as in `_draw_log_gamma`, with a
    chi-squared and a logistic variable, whose scales hardly depend on the concentration.
    """

    def __init__(self, problem: Problem) -> None:
        assert problem.discrete is not None
        self.problem, self.likelihood = problem, problem.discrete
        self.layout = DiscreteBlock(self.likelihood.blocks)

    @property
    def columns(self) -> list[str]:
        encoder, blocks = self.problem.encoder, self.layout.blocks[: self.layout.simple_count]
        names = [f"{b.name} (point mass)" if b.name in self.problem.columns else b.name for b in blocks]
        return names + [encoder.names[j] for j in encoder.multinomial]

    @property
    def values(self) -> np.ndarray:
        layout, (counts, exposures) = self.layout, self.likelihood.rows
        remedy = 'Use sample_crp, or sample_stick_breaking with method="gibbs".'
        check_memory_requirement(40 * self.problem.n * layout.width, "The dense PyMC variable `x`", remedy)
        start, owners = layout.starts[layout.simple_count], layout.owners
        # A categorical feature contributes its category's index, and a count feature its count.
        factors = np.arange(len(owners)) - layout.starts[owners] + layout.is_count[owners]
        cells = counts @ (factors[:, None] * layout.membership[:, : layout.simple_count])
        values = np.column_stack([cells, counts[:, start:].toarray()])
        blocks = np.minimum(np.arange(layout.width), len(layout.blocks) - 1)
        return np.where(exposures.toarray()[:, blocks] > 0, values, MISSING)

    @property
    def _totals(self) -> np.ndarray:
        return self.likelihood.exposures[:, [-1]].toarray()[:, 0].astype(np.int64)

    def _add_concentration(self) -> Tensor:
        if self.likelihood.concentration is not None:
            return pt.constant(self.likelihood.concentration)
        names = [block.name for block in self.layout.blocks]
        pm.modelcontext(None).add_coord("discrete_feature", names)
        log_mean = pm.Normal("log_concentration_mean", MEAN_PRIOR.mu, MEAN_PRIOR.sigma)
        options = {"shape": len(names), "dims": "discrete_feature"}
        return pm.LogNormal("concentration", log_mean, LOG_CONCENTRATION_SIGMA, **options).astype("float64")

    def add_collapsed(self) -> Term:
        return Term(CollapsedDiscrete(self.layout.blocks), [self._totals, self._add_concentration()])

    def add_explicit(self, stick_count: int) -> Term:
        layout, concentration = self.layout, self._add_concentration()
        shapes, rates = (
            concentration[layout.owners] * layout.unit_prior[0],
            concentration * layout.unit_prior[1],
        )
        pm.modelcontext(None).add_coord("discrete_parameter", length=len(layout.owners))
        options = {"shape": (stick_count, len(layout.owners)), "dims": ("stick", "discrete_parameter")}
        squares = pm.ChiSquared(
            "discrete_squares", 2 * shapes + 2, default_transform=LogChiSquared(), **options
        )
        log_gammas = (
            pt.log(squares / 2) - pt.softplus(pm.Logistic("discrete_logits", 0, 1, **options)) / shapes
        )
        # Subtracting each block's maximum keeps its sum from underflowing.
        maxima = pt.full((stick_count, len(layout.blocks)), -np.inf, dtype="float64")
        for size in np.unique(np.diff(layout.starts)):
            blocks = np.flatnonzero(np.diff(layout.starts) == size)
            maxima = maxima[:, blocks].set(
                log_gammas[:, layout.starts[blocks, None] + np.arange(size)].max(axis=-1)
            )
        shifted = log_gammas - disconnected_grad(maxima)[:, layout.owners]
        log_probabilities = shifted - pt.log(pt.exp(shifted) @ layout.membership)[:, layout.owners]
        log_rates = log_gammas - pt.log(rates)[layout.owners]
        log_parameters = pt.switch(layout.is_count[layout.owners], log_rates, log_probabilities)
        log_parameters = pm.Deterministic("cluster_log_parameter", log_parameters, dims=options["dims"])
        return Term(ExplicitDiscrete(layout.blocks), [self._totals, log_parameters])

    def read_hyperparameters(self, point: PointType) -> dict[str, Any]:
        if self.likelihood.concentration is not None:
            return {}
        concentration = np.exp(point["concentration_log__"].astype(float))
        return {"concentration": concentration, "log_concentration_mean": point["log_concentration_mean"]}

    def write_hyperparameters(self, state: Mapping[str, Any]) -> dict[str, PointType]:
        if self.likelihood.concentration is not None:
            return {}
        return {
            "concentration": {"concentration_log__": np.log(state["concentration"])},
            "log_concentration_mean": {"log_concentration_mean": state["log_concentration_mean"]},
        }

    def write_components(
        self, state: Mapping[str, Any], parameters: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> PointType:
        layout, log_parameters = self.layout, parameters["log_parameters"]
        shapes = state["concentration"][layout.owners] * layout.unit_prior[0]
        exposures = np.tile(state["concentration"] * layout.unit_prior[1], (len(log_parameters), 1))
        # The sum of a Dirichlet's gamma variables is independent of it, and so is Gamma(a + 1) - Gamma(a).
        log_factors = np.where(layout.is_count, np.log(exposures), _draw_log_gamma(rng, exposures))
        log_gammas = log_parameters + log_factors[:, layout.owners]
        log_excess = np.log(rng.standard_exponential(log_gammas.shape))
        squares = 2 * np.exp(np.logaddexp(log_gammas, log_excess))
        return {
            "discrete_squares_scaledlog__": LogChiSquared.standardize(squares, 2 * shapes + 2),
            "discrete_logits": scale_breaks(log_excess - log_gammas, shapes),
        }
