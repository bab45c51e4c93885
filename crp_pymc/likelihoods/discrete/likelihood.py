"""The discrete implementation of `LikelihoodPart`, which documents its methods."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from crp_pymc._numba.simd import COMPONENT_WIDTH, allocate_aligned
from crp_pymc._utils.validation import validate_finite
from crp_pymc.hyperpriors import LogNormal, deserialize_value, serialize_value
from crp_pymc.likelihoods.discrete.blocks import (
    LOG_CONCENTRATION_SIGMA,
    MAX_LOG_CONCENTRATION,
    MEAN_PRIOR,
    Block,
    CountRows,
    compute_block_starts,
)
from crp_pymc.likelihoods.discrete.compiled import CompiledDiscrete, DiscreteWorkspace
from crp_pymc.likelihoods.discrete.hyperparameters import Concentrations
from crp_pymc.likelihoods.discrete.oracle import compute_subset_log_marginals
from crp_pymc.likelihoods.discrete.posterior import DiscreteRows
from crp_pymc.likelihoods.discrete.summaries import DiscretePosteriors, PreparedRows
from crp_pymc.likelihoods.protocol import Generator
from crp_pymc.likelihoods.summaries import Description, Variable

_MAX_DENSE_FEATURES, _EMBEDDING_RANK = 200, 20
_STATEMENTS = {
    "categorical": [
        "c[i,j] ~ Categorical(p[z[i],j])",
        "p[k,j] ~ Dirichlet(concentration[j] * categories[j] * frequencies[j])",
    ],
    "count": [
        "y[i,j] ~ Poisson(rate[z[i],j])",
        "rate[k,j] ~ Gamma(concentration[j], concentration[j] / average[j])",
    ],
    "multinomial": [
        "w[i] ~ Multinomial(total[i], q[z[i]])",
        "q[k] ~ Dirichlet(concentration * columns * frequencies)",
    ],
}


@dataclass(frozen=True, eq=False)
class DiscreteLikelihood:
    """Discrete columns and their priors, which `blocks` describes.

    Attributes
    ----------
    concentration : array of shape (blocks,), optional
        By default it is learned.
    """

    blocks: tuple[Block, ...]
    rows: CountRows
    concentration: np.ndarray | None = None

    @property
    def counts(self) -> sparse.csr_array:
        """See `CountRows`."""
        return self.rows.counts

    @property
    def exposures(self) -> sparse.csr_array:
        """See `CountRows`."""
        return self.rows.exposures

    @property
    def log_coefficients(self) -> np.ndarray:
        """The term of each row's log likelihood that no parameter affects."""
        return self._prepared_rows.compiled.log_coefficients

    @property
    def slices(self) -> list[slice]:
        """Each block's features."""
        return [slice(*ends) for ends in pairwise(compute_block_starts(self.blocks).tolist())]

    @cached_property
    def _prepared_rows(self) -> PreparedRows:
        return self.prepare_rows(self.rows)

    def select_rows(self, rows: Any) -> Self:
        """Return the same likelihood on the rows at these indices."""
        return replace(self, rows=self.rows.select(rows))

    def serialize(self) -> dict[str, Any]:
        """Return the priors as JSON values."""
        blocks = [{"name": b.name, "likelihood": b.kind, "center": b.center.tolist()} for b in self.blocks]
        return {"blocks": blocks, "concentration": serialize_value(self.concentration)}

    @staticmethod
    def deserialize_priors(entry: dict[str, Any]) -> tuple[tuple[Block, ...], np.ndarray | None]:
        """Return the `blocks` and the `concentration` that `serialize` wrote."""
        blocks = tuple(Block(b["name"], b["likelihood"], np.array(b["center"])) for b in entry["blocks"])
        return blocks, deserialize_value(entry["concentration"])

    @property
    def hyperparameters(self) -> dict[str, Any]:
        if self.concentration is not None:
            return {"concentration": self.concentration}
        marginal = LogNormal(MEAN_PRIOR.mu, np.hypot(MEAN_PRIOR.sigma, LOG_CONCENTRATION_SIGMA))
        return {"concentration": marginal, "log_concentration_mean": MEAN_PRIOR}

    @property
    def variables(self) -> dict[str, Variable]:
        learned = {"concentration": Variable(("discrete_feature",)), "log_concentration_mean": Variable()}
        return learned if self.concentration is None else {}

    @property
    def record_sizes(self) -> tuple[int, int]:
        return (len(self.blocks) + 1) * (self.concentration is None), 0

    @property
    def row_cost(self) -> float:
        return (self.counts.nnz + self.exposures.nnz) / self.counts.shape[0]

    @property
    def load_cost(self) -> float:
        return (self.counts.shape[0] + 2_000) * self.row_cost + 100 * self.counts.shape[1]

    def allocate(self, slot_count: int) -> CompiledDiscrete:
        concentrations = Concentrations(np.ones(len(self.blocks)), 0.0, self.concentration is None)
        statistic_count = self.counts.shape[1] + len(self.blocks)
        compiled = CompiledDiscrete.empty(
            self.blocks,
            slot_count,
            self._prepared_rows.compiled,
            concentrations,
            allocate_aligned(slot_count),
            allocate_aligned(statistic_count, slot_count),
            DiscreteWorkspace.empty(slot_count, 0),
            allocate_aligned(3, statistic_count + COMPONENT_WIDTH),
        )
        compiled.set_state({} if self.concentration is None else self.hyperparameters)
        return compiled

    def estimate_bytes(self, slot_count: int) -> float:
        return 32 * slot_count * (self.counts.shape[1] + len(self.blocks))

    def read_records(self, hyperparameters: np.ndarray, latent_values: np.ndarray) -> dict[str, np.ndarray]:
        if self.concentration is not None:
            return {}
        return {"concentration": hyperparameters[:, :-1], "log_concentration_mean": hyperparameters[:, -1]}

    def compute_embedding(self) -> np.ndarray:
        return self._embedding

    @cached_property
    def _embedding(self) -> np.ndarray:
        """Square roots stabilize the variance of counts. Many features are reduced to leading directions."""
        sizes = [len(block.center) for block in self.blocks]
        owners, center = (
            np.repeat(np.arange(len(sizes)), sizes),
            np.concatenate([b.center for b in self.blocks]),
        )
        roots, exposures = self.counts.tocoo(copy=True), self.exposures.toarray()
        roots.data = np.sqrt(roots.data / exposures[roots.row, owners[roots.col]])
        if roots.shape[1] > _MAX_DENSE_FEATURES and roots.shape[0] > 2 * _EMBEDDING_RANK and roots.nnz:
            left, singular_values, _ = sparse.linalg.svds(roots.tocsr(), _EMBEDDING_RANK, rng=0)
            return left * singular_values
        is_count = np.array([block.kind == "count" for block in self.blocks])[owners]
        x = np.where(
            exposures[:, owners] > 0, roots.toarray() - np.where(is_count, np.sqrt(center), center), 0
        )
        return x / np.where(is_count, np.maximum(x.std(axis=0), 0.5), 1)

    def create_initial_state(self, labels: np.ndarray, rng: Generator) -> dict[str, Any]:
        state = {"concentration": np.ones(len(self.blocks)), "log_concentration_mean": 0.0}
        return state if self.concentration is None else {}

    def unconstrain_hyperparameters(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        return np.zeros((len(draws["K"]), 0))

    def standardize_initial_value(self, name: str, value: Any) -> Any:
        if name == "concentration":
            return validate_concentration("initvals['concentration']", value, len(self.blocks))
        return validate_finite(f"initvals[{name!r}]", value)

    def create_posteriors(self) -> DiscretePosteriors:
        return DiscretePosteriors(self.blocks, self._prepared_rows)

    def prepare_rows(self, rows: CountRows) -> PreparedRows:
        return PreparedRows(rows, DiscreteRows.from_count_rows(self.blocks, rows))

    def sample_prior(self, rng: Generator) -> dict[str, Any]:
        if self.concentration is not None:
            return {}
        log_mean = rng.normal(MEAN_PRIOR.mu, MEAN_PRIOR.sigma)
        values = rng.lognormal(log_mean, LOG_CONCENTRATION_SIGMA, len(self.blocks))
        return {"concentration": values, "log_concentration_mean": log_mean}

    def compute_subset_log_marginals(self) -> np.ndarray:
        if self.concentration is None:
            raise ValueError(
                "exact_k needs fixed priors, and this model learns the `concentration` of its discrete "
                "columns. Give it a number, as in MixtureModel(data, concentration=1), or use sample_crp."
            )
        return compute_subset_log_marginals(self.blocks, self.concentration, self.rows)

    def describe(self) -> Description:
        kinds = dict.fromkeys(block.kind for block in self.blocks)
        statements = [statement for kind in kinds for statement in _STATEMENTS[kind]]
        if self.concentration is not None:
            return Description("", statements, by_column={"concentration": list(self.concentration)})
        statements.append(
            f"concentration[j] ~ LogNormal(log_concentration_mean, {LOG_CONCENTRATION_SIGMA:g})"
        )
        return Description("", statements, {"log_concentration_mean": MEAN_PRIOR})


def validate_concentration(argument: str, value: Any, block_count: int) -> np.ndarray:
    """Return a concentration for each block, given one for all or one for each."""
    value = validate_finite(argument, value, max_ndim=1, positive=True)
    if np.shape(value) not in ((), (block_count,)) or np.any(np.abs(np.log(value)) > MAX_LOG_CONCENTRATION):
        raise ValueError(
            f"`{argument}` must be one number, or one for each of the {block_count} discrete features, "
            f"between 1e-10 and 1e10, not {value!r}."
        )
    return np.full(block_count, value)
