"""The factor model's `ContinuousPrior` and `LikelihoodPart`, whose protocols document the methods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from crp_pymc.hyperpriors import deserialize_value, serialize_value
from crp_pymc.likelihoods.factor import loadings
from crp_pymc.likelihoods.factor.directions import (
    compute_embedding_weights,
    fill_latent_values,
    find_initial_scores,
)
from crp_pymc.likelihoods.factor.loadings import CenteredRows, ColumnParameters
from crp_pymc.likelihoods.factor.predictive import FactorPosteriors, GroupedRows
from crp_pymc.likelihoods.gaussian.likelihood import GaussianLikelihood
from crp_pymc.likelihoods.gaussian.standard import DEFAULT_SCALE_PER_DF, StandardBase
from crp_pymc.likelihoods.protocol import Generator
from crp_pymc.likelihoods.summaries import Description, Variable

_MAX_SCORE_SWEEPS = 16
_MAX_SINGLETON_PROPOSALS = 8
_SINGLETON_WORK_FRACTION = 0.1
# In standard errors of a row's score.
_INITIAL_JITTER = 0.3
_BASIS_SEARCH_SWEEPS = 200


@dataclass(frozen=True)
class FactorPrior:
    """`FactorCovariance` with every default filled in. `kappa` and `df` are fixed values or hyperpriors."""

    rank: int
    kappa: Any
    df: Any

    kind: ClassVar[str] = "factor"

    @cached_property
    def scores(self) -> StandardBase:
        """The base measure of the scores. The columns' means make a learned mean redundant."""
        prior, ones = DEFAULT_SCALE_PER_DF, np.ones(self.rank)
        scale = type(prior)(prior.alpha * ones, prior.beta * ones)
        return StandardBase("full", 0 * ones, self.kappa, self.df, self.rank + 1.0, scale, scale_per_df=True)

    @property
    def learned(self) -> list[str]:
        return [name for name in self.scores.learned if name != "scale"]

    def serialize(self) -> dict[str, Any]:
        values = {name: serialize_value(getattr(self, name)) for name in ("kappa", "df")}
        return {"family": self.kind, "rank": self.rank} | values

    @classmethod
    def deserialize(cls, entry: dict[str, Any]) -> Self:
        """The inverse of `serialize`."""
        return cls(int(entry["rank"]), deserialize_value(entry["kappa"]), deserialize_value(entry["df"]))


@dataclass(frozen=True, eq=False)
class FactorLikelihood:
    """Continuous columns, standardized as ``x = (values - center) / spread`` and rounded to `step`.

    It has no compiled form. `FactorChain` samples it, through the Gaussian likelihood of the scores.
    """

    x: np.ndarray
    step: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    prior: FactorPrior

    @cached_property
    def has_latent_values(self) -> bool:
        """Whether any cell is missing or rounded."""
        return bool(self.step.any() or np.isnan(self.x).any())

    @cached_property
    def initial_rows(self) -> CenteredRows:
        """The rows from which every chain starts. Without latent values, the chains share them."""
        return CenteredRows.from_values(fill_latent_values(self.x, self.step))

    @cached_property
    def initial_scores(self) -> np.ndarray:
        """The scores on which every chain searches for its initial partition, of shape (n, rank)."""
        scores = find_initial_scores(self.initial_rows.x, self.prior.rank)
        # On tied scores, which equal rows give, the learned scale would collapse before the first update.
        columns = loadings.estimate_column_parameters(self.initial_rows, scores)
        standard_errors = (1 + columns.loadings**2 @ (1 / columns.noise)) ** -0.5
        return scores + _INITIAL_JITTER * np.random.default_rng(0).normal(0, standard_errors, scores.shape)

    @cached_property
    def initial_columns(self) -> ColumnParameters:
        """The regression of the columns on `initial_scores`."""
        return loadings.estimate_column_parameters(self.initial_rows, self.initial_scores)

    @cached_property
    def sparse_basis(self) -> tuple[np.ndarray, ColumnParameters]:
        """The map from `initial_scores` to the basis in which tuning starts, and the parameters there.

        Principal components have dense loadings. Rotating them to sparse ones takes longer than tuning does.
        """
        rng, scores, columns = np.random.default_rng(0), self.initial_scores, self.initial_columns
        for _ in range(_BASIS_SEARCH_SWEEPS):
            # Rotations under varying scales also reach bases that are not orthogonal.
            scale = scores.var(axis=0) * rng.standard_gamma(DEFAULT_SCALE_PER_DF.alpha, self.prior.rank)
            scores, columns = loadings.sample_column_parameters(
                self.initial_rows, scores, scale, columns, rng
            )
        return np.linalg.lstsq(self.initial_scores, scores)[0], columns

    @cached_property
    def embedding_weights(self) -> np.ndarray:
        """Each factor's weight in the distances from which initial partitions are drawn."""
        return compute_embedding_weights(self.initial_scores, self.initial_columns.loadings)

    @cached_property
    def _score_likelihood(self) -> GaussianLikelihood:
        """The likelihood of scores that are all 0, for what does not depend on their values."""
        zeros = np.zeros(self.prior.rank)
        return GaussianLikelihood(
            np.zeros((len(self.x), len(zeros))), zeros, zeros, zeros + 1, self.prior.scores
        )

    @property
    def _column_work(self) -> float:
        """The size of the updates outside the chain on the scores, in the units of `row_cost` times rows."""
        (n, d), rank = self.x.shape, self.prior.rank
        cell_work = 0.05 * (rank + 8) + 2 * self.has_latent_values + 20 * np.mean(self.step > 0)
        return 3e5 + 1e4 * rank + 10 * d * (rank + 2) + n * (d * cell_work + 0.3 * rank**2)

    @property
    def _score_work(self) -> float:
        return 3 * len(self.x) * (self._score_likelihood.row_cost + 100)

    @cached_property
    def score_sweep_count(self) -> int:
        """The number of sweeps on the scores whose work matches that of the other updates."""
        return int(np.clip(self._column_work / self._score_work, 1, _MAX_SCORE_SWEEPS))

    @cached_property
    def singleton_proposal_count(self) -> int:
        """The number of proposals in each sweep to open or close a component of one row."""
        rank = self.prior.rank
        proposal_work = len(self.x) * (12 + rank**2 / 20) + rank**3 / 3
        count = _SINGLETON_WORK_FRACTION * self._column_work / proposal_work
        return int(np.clip(count, 1, _MAX_SINGLETON_PROPOSALS))

    @property
    def row_cost(self) -> float:
        return (self._column_work + self.score_sweep_count * self._score_work) / len(self.x)

    @property
    def load_cost(self) -> float:
        (n, d), rank = self.x.shape, self.prior.rank
        pattern_count = min(n, 1 + np.count_nonzero(np.isnan(self.x).any(axis=1)))
        return n * (d + 1_000) * (rank + 8) + pattern_count * (1e6 + 100 * rank**3)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {"kappa": self.prior.kappa, "df": self.prior.df}

    @property
    def record_sizes(self) -> tuple[int, int]:
        return len(self.prior.learned), 0

    @property
    def variables(self) -> dict[str, Variable]:
        (n, d), rank = self.x.shape, self.prior.rank
        return dict.fromkeys(self.prior.learned, Variable()) | {
            "scores": Variable(("obs", "factor"), "partitions", bytes_per_draw=4 * n * rank),
            "score_scale": Variable(("factor",), "partitions"),
            "slab_variance": Variable(("factor",), "partitions"),
            "loadings": Variable(("factor", "feature"), "partitions", 0, self.spread, 8 * rank * d),
            "noise": Variable(("feature",), "partitions", 0, self.spread**2, 8 * d),
            "mean": Variable(("feature",), "partitions", self.center, self.spread, 8 * d),
        }

    def record_latent_values(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return `imputed` and `rounding`, as results store them, for the true `values`."""
        is_missing, rounded = np.isnan(self.x), np.flatnonzero(self.step)
        offsets = np.nan_to_num((values - self.x)[:, rounded] / self.step[rounded]).astype(np.float32)
        records = {"imputed": values[is_missing], "rounding": offsets}
        return {name: record for name, record in records.items() if record.size}

    def estimate_bytes(self, slot_count: int) -> float:
        return self.x.nbytes * (1 + 6 * self.has_latent_values) + self._score_likelihood.estimate_bytes(
            slot_count
        )

    def unconstrain_hyperparameters(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        return np.zeros((len(draws["K"]), 0))

    def standardize_initial_value(self, name: str, value: Any) -> Any:
        return self._score_likelihood.standardize_initial_value(name, value)

    def create_posteriors(self) -> FactorPosteriors:
        return FactorPosteriors(self.x)

    def prepare_rows(self, rows: np.ndarray) -> GroupedRows:
        return GroupedRows.from_values(rows)

    def sample_prior(self, rng: Generator) -> dict[str, Any]:
        state = self._score_likelihood.sample_prior(rng)
        state["score_scale"] = state.pop("scale")
        return state | vars(loadings.sample_column_prior(self.prior.rank, self.x.shape[1], rng))

    def compute_subset_log_marginals(self) -> np.ndarray:
        raise ValueError(
            "exact_k does not support FactorCovariance, whose loadings couple the components. "
            "Use sample_crp, or a `base` whose hyperparameters are all fixed."
        )

    def describe(self) -> Description:
        statements = [
            "x[i] ~ Normal(mean + scores[i] loadings, noise)",
            "scores[i] ~ Normal(mu[z[i]], Sigma[z[i]])",
            "Sigma[k] ~ InvWishart(df, score_scale)",
            "mu[k] ~ Normal(0, Sigma[k] / kappa)",
            "loadings[h,j] ~ SpikeAndSlab(fraction[h], slab_variance[h] noise[j])",
        ]
        scalars = {"rank": self.prior.rank} | self._score_likelihood.describe().scalars
        return Description(
            "FactorCovariance", statements, scalars | {"score_scale / df": DEFAULT_SCALE_PER_DF}
        )
