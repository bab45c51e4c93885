"""The factor model in the marginal form. The scores are integrated out, and each loading has an indicator."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from crp_pymc.likelihoods.factor import loadings as priors
from crp_pymc.likelihoods.factor.loadings import COLUMN_VARIABLES, CenteredRows, ColumnParameters
from crp_pymc.likelihoods.factor.predictive import FactorComponents, GroupedRows
from crp_pymc.likelihoods.factor.scores import ScoreComponents, ScoreLikelihood, ScorePosterior
from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.likelihoods.gaussian.explicit import record_component_summaries
from crp_pymc.pymc_backend.likelihoods.gaussian.part import GaussianPart
from crp_pymc.pymc_backend.likelihoods.protocol import Term
from crp_pymc.specification.problem import Problem
from crp_pymc.specification.score_problem import condition_on_scores


class FactorPart:
    """An implementation of `LatentPart`, which documents its methods."""

    required_variables = (*COLUMN_VARIABLES, "score_scale", "score_whitening", "score_shift")

    def __init__(self, problem: Problem) -> None:
        self.problem, self.columns, self.values = problem, problem.columns, problem.values

    def add_explicit(self, stick_count: int) -> Term:
        rank, model = self.problem.base.rank, pm.modelcontext(None)
        model.add_coords({"factor": np.arange(rank), "other_factor": np.arange(rank)})
        scores = GaussianPart(condition_on_scores(self.problem), dim="factor", scale_variable="score_scale")
        _, whitening, shift = scores.add_parameters(stick_count)
        whitening = whitening if whitening.ndim == 3 else whitening[:, :, None]
        whitening = pm.Deterministic("score_whitening", whitening, dims=("stick", "factor", "other_factor"))
        shift = pm.Deterministic("score_shift", shift, dims=("stick", "factor"))
        mean, noise, loadings = self._add_column_parameters()

        coloring = loadings.T @ pt.linalg.solve_triangular(whitening, np.eye(rank), lower=True)
        means, variances = mean + (coloring * shift[:, None]).sum(axis=-1), (coloring**2).sum(axis=-1) + noise
        summaries = record_component_summaries(means, pt.sqrt(variances))
        return Term(ExplicitFactor(self.problem.d), (mean, noise, loadings, whitening, shift), summaries)

    def _add_column_parameters(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean, the noise and the loadings."""
        center, spread, dims = self.problem.center, self.problem.spread, ("factor", "feature")
        shape = (self.problem.base.rank, self.problem.d)
        mean = center + spread * pm.Flat("standardized_mean", shape=shape[1], dims="feature")
        noise = pm.InverseGamma("noise", priors.NOISE_SHAPE, priors.NOISE_SCALE * spread**2, dims="feature")
        slab_variance = pm.InverseGamma(
            "slab_variance", priors.SLAB_SHAPE, priors.SLAB_SCALE, shape=shape[0], dims="factor"
        )
        fractions, log_prior = priors.compute_fraction_prior(self.problem.d)
        index = pm.Categorical("fraction_index", np.exp(log_prior), shape=shape[0], dims="factor")
        fraction, slab_sd = pt.as_tensor(fractions)[index, None], pt.sqrt(slab_variance[:, None] * noise)
        is_included = pm.Bernoulli("is_included", fraction, shape=shape, dims=dims)
        slab = slab_sd * pm.Normal("standardized_slab", shape=shape, dims=dims)
        return (
            pm.Deterministic("mean", mean, dims="feature"),
            noise,
            pm.Deterministic("loadings", is_included * slab, dims=dims),
        )

    def convert_draws(
        self, draws: Mapping[str, np.ndarray], partitions: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> dict[str, np.ndarray]:
        problem, labels = self.problem, partitions["z"]
        stored = {
            name: problem.variables[name].convert_to_model_units(draws[name])
            for name in (*COLUMN_VARIABLES, "score_scale")
        }
        scores = np.empty((*labels.shape, problem.base.rank), np.float32)
        for index in np.ndindex(labels.shape[:2]):
            x = problem.x.copy()
            if "imputed" in partitions:
                x[problem.missing] = partitions["imputed"][index]
            if "rounding" in partitions:
                x[:, problem.rounded] += partitions["rounding"][index] * problem.step[problem.rounded]
            columns = ColumnParameters.from_state({name: values[index] for name, values in stored.items()})
            occupied, slots = np.unique(labels[index], return_inverse=True)
            components = _convert_components(
                draws["score_whitening"][index][occupied], draws["score_shift"][index][occupied]
            )
            likelihood = ScoreLikelihood.from_rows(CenteredRows.from_values(x), columns)
            scores[index] = ScorePosterior(likelihood, components).sample_scores(slots, rng)
        return stored | {"scores": scores}


def _convert_components(whitening: np.ndarray, shift: np.ndarray) -> ScoreComponents:
    return ScoreComponents(np.linalg.solve(whitening, shift[..., None])[..., 0], whitening.mT)


@dataclass(frozen=True)
class ExplicitFactor:
    """An `ExplicitBlock` of the mean, the noise, the loadings, and the scores' whitenings and shifts."""

    width: int
    parameter_count = 5

    def get_support_point(self, *params: Any) -> Tensor:
        return params[0]

    def compute_logp(self, x: Tensor, z: Tensor, *params: Any) -> Tensor:
        return self.compute_scores(x, *params)[pt.arange(x.shape[0]), z].sum()

    def compute_scores(self, x: Tensor, *params: Any) -> Tensor:
        # The Woodbury identity, so that no matrix has a row for each column.
        mean, noise, loadings, whitening, shift = params
        x, weights = x - mean, loadings / noise
        cholesky = pt.linalg.cholesky(whitening.mT @ whitening + weights @ loadings.T)
        linear = weights @ x.T + (whitening * shift[:, :, None]).sum(axis=1)[:, :, None]
        squares = (pt.linalg.solve_triangular(cholesky, linear, lower=True) ** 2).sum(axis=1)
        ratios = pt.diagonal(whitening, axis1=1, axis2=2) / pt.diagonal(cholesky, axis1=1, axis2=2)
        row_terms = (x**2 / noise + pt.log(2 * np.pi * noise)).sum(axis=1, keepdims=True)
        return (squares.T - row_terms) / 2 + (pt.log(ratios) - shift**2 / 2).sum(axis=1)

    def score_rows(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        mean, noise, loadings, whitening, shift = params
        columns = ColumnParameters(mean, noise, loadings, slab_variance=np.ones(len(loadings)))
        output, rows = np.zeros((len(shift), len(x))), GroupedRows.from_values(np.where(observed, x, np.nan))
        FactorComponents(columns, _convert_components(whitening, shift)).add_log_density(rows, output)
        return output.T

    def draw_rows(self, rng: np.random.Generator, z: np.ndarray, *params: Any) -> np.ndarray:
        mean, noise, loadings, whitening, shift = params
        scores = np.linalg.solve(whitening[z], rng.normal(shift[z])[..., None])[..., 0]
        return rng.normal(mean + scores @ loadings, np.sqrt(noise))
