"""A mixture with parameters for each stick's component, given the labels or with the labels summed out."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import logsumexp

from crp_pymc.pymc_backend.distributions.inspection import IsFixed, IsFromTrace
from crp_pymc.pymc_backend.distributions.mixture import Block, Grid, MixtureRV
from crp_pymc.pymc_backend.graphs import Tensor


class ExplicitBlock(Block, Protocol):
    """A likelihood whose parameters are those of every stick's component."""

    def compute_scores(self, x: Tensor, *params: Any) -> Tensor:
        """Return the log density of each row under each component, as a graph of shape (n, sticks)."""

    def score_rows(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        """Return the same in NumPy, with the cells where `observed` is False integrated out."""

    def draw_rows(self, rng: np.random.Generator, z: np.ndarray, *params: Any) -> np.ndarray:
        """Draw a row for each label."""


class ExplicitMixtureRV(MixtureRV):
    """Its own parameters are the log weights, and whether the labels are fixed or come from a trace.

    Without labels, the first parameter is the log weights too.
    """

    name = "Mixture"
    _print_name = ("Mixture", "\\operatorname{Mixture}")
    leading_count = 6

    def compute_label_scores(self, x: Tensor, *params: Tensor) -> Tensor:
        """Return the joint log density of each row and each label, of shape (n, sticks)."""
        return sum((b.compute_scores(v, *p) for b, v, p in self.iter_block_values(x, params)), params[3])

    def compute_logp(self, x: Tensor, *params: Tensor) -> Tensor:
        if params[0].dtype.startswith("float"):
            return pt.logsumexp(self.compute_label_scores(x, *params), axis=1).sum()
        return super().compute_logp(x, *params)

    def compute_row_logp(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        z, _, _, log_weights, is_fixed, *_ = params
        scores: Any = sum(b.score_rows(x[:, c], observed[:, c], *p) for b, c, p in self.iter_blocks(params))
        if is_fixed and z.dtype.kind != "f":
            return scores[np.arange(len(z)), z]
        return logsumexp(scores + log_weights, axis=1)

    def draw_residuals(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        z, loc, _, log_weights, _, is_from_trace, *_ = params
        if is_from_trace or z.dtype.kind == "f":
            cumulative = np.exp(log_weights - log_weights.max()).cumsum()
            z = np.searchsorted(cumulative, rng.random(len(loc)) * cumulative[-1])
        return np.concatenate(
            [block.draw_rows(rng, z, *p) for block, _, p in self.iter_blocks(params)], axis=1
        )


class ExplicitMixture(pm.Continuous):
    """Rows from explicit components. If `z` is None, the labels are summed out.

    `checks` is a sum of `Inspection` results that are 0 unless they raise an error.
    """

    @classmethod
    def dist(
        cls,
        z: Tensor | None,
        log_weights: Tensor,
        loc: Tensor,
        blocks: Sequence[tuple[ExplicitBlock, Sequence[Tensor]]],
        missing_indices: np.ndarray,
        grid: Grid,
        checks: Tensor,
        shape: Any,
    ) -> Tensor:
        z = log_weights if z is None else z
        params = [z, pt.broadcast_to(loc, shape), missing_indices, log_weights, IsFixed()(z)]
        params.append(IsFromTrace()(z) + checks)
        params += [param for _, block_params in blocks for param in block_params]
        return ExplicitMixtureRV.create_variable(params, blocks=tuple(b for b, _ in blocks), grid=grid)
