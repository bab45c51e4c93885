"""The Gaussian implementation of `LikelihoodPart`, which documents its methods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from crp_pymc._utils.validation import validate_finite
from crp_pymc.hyperpriors import is_learned
from crp_pymc.likelihoods.gaussian.compiled import CompiledGaussian
from crp_pymc.likelihoods.gaussian.description import describe_base
from crp_pymc.likelihoods.gaussian.factory import create_family
from crp_pymc.likelihoods.gaussian.hyperparameters import GaussianHyperprior
from crp_pymc.likelihoods.gaussian.oracle import (
    compute_incomplete_log_marginals,
    compute_subset_log_marginals,
)
from crp_pymc.likelihoods.gaussian.patterns import Patterns, group_by_pattern
from crp_pymc.likelihoods.gaussian.standard import StandardBase, broadcast_to_columns
from crp_pymc.likelihoods.gaussian.statistics import GaussianParameters, GaussianRows
from crp_pymc.likelihoods.gaussian.summaries import GaussianPosteriors
from crp_pymc.likelihoods.protocol import Generator
from crp_pymc.likelihoods.summaries import Description, Variable

_INITIALIZATION_ROWS = 4_000
_MIN_PRIOR_DRAW = 1e-100


@dataclass(frozen=True, eq=False)
class GaussianLikelihood:
    """Continuous columns, standardized as ``x = (values - center) / spread``, and their base measure.

    Attributes
    ----------
    x : array of shape (n, d)
        NaN is a missing cell.
    step : array of shape (d,)
        The standardized resolution.
    center, spread : arrays of shape (d,)
    base : StandardBase
    """

    x: np.ndarray
    step: np.ndarray
    center: np.ndarray
    spread: np.ndarray
    base: StandardBase

    @property
    def d(self) -> int:
        """The number of columns."""
        return self.x.shape[1]

    @cached_property
    def _missing_cells(self) -> np.ndarray:
        return np.flatnonzero(np.isnan(self.x))

    @property
    def has_latent_values(self) -> bool:
        """Whether any cell is missing or rounded."""
        return bool(self._missing_cells.size or self.step.any())

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {name: getattr(self.base, name) for name in ("mean", "kappa", "df", "scale")}

    @property
    def _learned_sizes(self) -> dict[str, int]:
        sizes = {"mean": self.d, "kappa": 1, "df": 1, "scale": 1 if self.base.kind == "spherical" else self.d}
        return {name: sizes[name] for name in self.base.learned}

    @property
    def record_sizes(self) -> tuple[int, int]:
        latent_count = self._missing_cells.size + len(self.x) * int(np.count_nonzero(self.step))
        return sum(self._learned_sizes.values()), latent_count

    @property
    def row_cost(self) -> float:
        return self.d * (self.d + 1) / 2 if self.base.kind == "full" else self.d

    def allocate(self, slot_count: int) -> CompiledGaussian:
        family, incomplete = create_family(self.base.kind, self.d), np.zeros(len(self.x), bool)
        incomplete[self._missing_cells // self.d] = True
        x = np.nan_to_num(self.x) if self.has_latent_values else self.x
        compiled = CompiledGaussian.empty(
            family,
            slot_count,
            GaussianRows(x, self.x, self.step, incomplete, self._missing_cells, np.flatnonzero(self.step)),
            GaussianParameters.empty(slot_count, self.d, len(family.scale)),
            GaussianHyperprior.from_base(self.base, self.d, len(family.diagonal), slot_count),
            self.has_latent_values,
            bool(self.base.learned),
        )
        compiled.set_state(
            {name: value for name, value in self.hyperparameters.items() if not is_learned(value)}
        )
        return compiled

    def estimate_bytes(self, slot_count: int) -> float:
        return 2 * self.x.nbytes * self.has_latent_values + 64 * slot_count * (self.row_cost + self.d)

    def read_records(self, hyperparameters: np.ndarray, latent_values: np.ndarray) -> dict[str, np.ndarray]:
        draws, start = {}, 0
        for name, size in self._learned_sizes.items():
            is_vector = name in ("mean", "scale")
            draws[name] = hyperparameters[:, start : start + size] if is_vector else hyperparameters[:, start]
            start += size
        if missing_count := self._missing_cells.size:
            draws["imputed"] = latent_values[:, :missing_count].copy()
        if rounded_count := np.count_nonzero(self.step):
            offsets = np.nan_to_num(latent_values[:, missing_count:].astype(np.float32), copy=False)
            draws["rounding"] = offsets.reshape(len(offsets), len(self.x), rounded_count)
        return draws

    def compute_embedding(self) -> np.ndarray:
        return np.nan_to_num(self.x)

    def create_initial_state(self, labels: np.ndarray, rng: Generator) -> dict[str, Any]:
        x, stride = np.nan_to_num(self.x), -(-len(self.x) // _INITIALIZATION_ROWS)
        if self.has_latent_values:
            x += self.step * rng.uniform(-0.5, 0.5, x.shape)
        _, labels, sizes = np.unique(labels[::stride], return_inverse=True, return_counts=True)
        sums = np.zeros((len(sizes), self.d))
        np.add.at(sums, labels, x[::stride])
        means = (sums / sizes[:, None])[labels]
        residuals = (x[::stride] - means)[sizes[labels] > 1]
        within = np.minimum(residuals**2, 4).mean(axis=0) if len(residuals) else np.zeros(self.d)
        within = np.where(within > 1e-28, within, 0.1)
        between = np.minimum(means**2, 4).mean() + 1e-3 if len(sizes) > 1 else 20
        df = 2 * self.base.df_floor if is_learned(self.base.df) else self.base.df
        scale = df * (within.mean(keepdims=True) if self.base.kind == "spherical" else within)
        values = {"mean": np.zeros(self.d), "kappa": within.mean() / between, "df": df, "scale": scale}
        return {name: values[name] for name in self.base.learned} | (
            {"x": x} if self.has_latent_values else {}
        )

    def unconstrain_hyperparameters(self, draws: dict[str, np.ndarray]) -> np.ndarray:
        floors = {"kappa": 0, "df": self.base.df_floor, "scale": 0}
        columns = [draws[n] if n == "mean" else np.log(draws[n] - floors[n]) for n in self.base.learned]
        return np.column_stack([np.zeros((len(draws["K"]), 0)), *columns])

    def standardize_initial_value(self, name: str, value: Any) -> Any:
        argument, size = f"initvals[{name!r}]", self._learned_sizes[name]
        is_vector = name in ("mean", "scale")
        value = validate_finite(argument, value, max_ndim=is_vector, positive=name != "mean")
        if name == "df" and value <= self.base.df_floor:
            raise ValueError(f"`{argument}` must exceed {self.base.df_floor:g}, the floor of its prior.")
        if not is_vector:
            return value
        value = broadcast_to_columns(argument, value, np.ones(size, bool))
        return (value - self.variables[name].offset) / self.variables[name].factor

    @property
    def variables(self) -> dict[str, Variable]:
        variables = {"mean": Variable(("feature",), offset=self.center, factor=self.spread)}
        variables |= {
            "kappa": Variable(),
            "df": Variable(),
            "scale": Variable(("feature",), factor=self.spread**2),
        }
        if self.base.kind == "spherical":
            variables["scale"] = Variable(factor=self.spread[:1] ** 2)
        return {name: variables[name] for name in self.base.learned}

    @property
    def load_cost(self) -> float:
        return (len(self.x) + (10 * self.d if self.base.kind == "full" else 2_000)) * self.row_cost

    def create_posteriors(self) -> GaussianPosteriors:
        return GaussianPosteriors(self.base.kind, self.x, self.step)

    def prepare_rows(self, rows: np.ndarray) -> list[Patterns]:
        return group_by_pattern(rows)

    def sample_prior(self, rng: Generator) -> dict[str, Any]:
        base, values = self.base, self.hyperparameters
        if is_learned(base.mean):
            values["mean"] = rng.normal(base.mean.mu, base.mean.sigma)
        if is_learned(base.kappa):
            values["kappa"] = max(rng.gamma(base.kappa.alpha, 1 / base.kappa.beta), _MIN_PRIOR_DRAW)
        if is_learned(base.df):
            values["df"] = base.df_floor + rng.lognormal(base.df.mu, base.df.sigma)
        if is_learned(base.scale):
            scale = np.maximum(rng.gamma(base.scale.alpha, 1 / base.scale.beta), _MIN_PRIOR_DRAW)
            values["scale"] = scale * (values["df"] if base.scale_per_df else 1)
        return {name: values[name] for name in base.learned}

    def compute_subset_log_marginals(self) -> np.ndarray:
        if learned := self.base.learned:
            raise ValueError(
                f"exact_k needs a fixed base, and this one learns {', '.join(learned)}. Give each a number, "
                "as in base=crp.FullCovariance(kappa=0.1, df=4, scale=1), or use sample_crp."
            )
        if not self._missing_cells.size:
            return compute_subset_log_marginals(self.x, self.base)
        return compute_incomplete_log_marginals(self.x, self.base)

    def describe(self) -> Description:
        return describe_base(self.base, self.center, self.spread)
