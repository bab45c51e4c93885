"""The scikit-learn estimator."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

try:
    from sklearn.base import BaseEstimator, DensityMixin
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("DPGaussianMixture needs scikit-learn: pip install scikit-learn") from error

from crp_pymc._utils.validation import validate_integer
from crp_pymc.data.conversion import convert_to_frame
from crp_pymc.model import MixtureModel
from crp_pymc.posterior.clustering.estimate import Clustering, cluster
from crp_pymc.posterior.clustering.losses import find_loss
from crp_pymc.posterior.clustering.stability import has_predictive_converged
from crp_pymc.posterior.predictive.density import log_density
from crp_pymc.sampling.chains.base import estimate_sweep_work
from crp_pymc.sampling.driver import RunOptions, choose_crp_settings, run_sampler
from crp_pymc.sampling.initialization import SUBSAMPLING_MIN_ROWS
from crp_pymc.specification.problem import Problem

# The number of draws that the labels use: with more rows, the draws differ less.
_LABEL_BUDGET = 500_000
_MIN_LABEL_DRAWS, _MAX_LABEL_DRAWS = 12, 100


class DPGaussianMixture(DensityMixin, BaseEstimator):
    """A Dirichlet-process Gaussian mixture, fitted by exact MCMC.

    Its default run is long enough for labels and densities, and not for the posterior of K: for that,
    use `MixtureModel.sample_crp`. NaN is a missing cell, and a frame's text columns are categorical.

    Parameters
    ----------
    partition, base, resolution, column_types
        As for `MixtureModel`.
    loss : {"vi", "binder"}, default "vi"
        As for `cluster`. Under "binder", there are at most as many clusters as the posterior median of K.
    merge : bool or "auto", default "auto"
        As for `cluster`. "auto" merges components under "vi". Under "binder" it does not, so that
        overlapping Gaussians stay apart even with no density valley between them.
    n_clusters : int, optional
        As for `cluster`.
    draws, tune, chains, cores : int, optional
        As for `MixtureModel.sample_crp`, but by default the run is short.
    random_state : int or numpy.random.RandomState, optional

    Attributes
    ----------
    labels_ : array of shape (n,)
        What `predict` gives for the fitted rows. Clusters are numbered by descending size.
    n_clusters_ : int
    converged_ : bool
        Whether the chains, or the two halves of a single chain, agree on the density and the labels.
    idata_ : xarray.DataTree
        The full result, for every other function in the package.
    clustering_ : Clustering
    """

    def __init__(
        self,
        *,
        partition: Any = None,
        base: Any = None,
        resolution: Any = "auto",
        column_types: Any = None,
        loss: str = "vi",
        merge: bool | str = "auto",
        n_clusters: int | None = None,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        cores: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.partition, self.base, self.resolution, self.loss = partition, base, resolution, loss
        self.draws, self.tune, self.chains, self.cores = draws, tune, chains, cores
        self.column_types = column_types
        self.merge, self.n_clusters, self.random_state = merge, n_clusters, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Sample the posterior and cluster the rows of `X`, shape (n, d).

        `y` is ignored, and `sample_weight` holds the rows' frequencies.
        """
        find_loss(self.loss)
        if self.merge not in (True, False, "auto"):
            raise ValueError(f'`merge` must be True, False or "auto", not {self.merge!r}.')
        if self.n_clusters is not None:
            validate_integer("n_clusters", self.n_clusters)
        rows = self._validate_rows(X, reset=True)
        problem = MixtureModel(
            rows,
            partition=self.partition,
            base=self.base,
            resolution=self.resolution,
            column_types=self.column_types,
            weights=sample_weight,
        ).problem
        for settings in self._plan_runs(problem):
            options = RunOptions(
                **settings, cores=self.cores, random_seed=self._draw_seed(), progressbar=False
            )
            run = run_sampler(problem, choose_crp_settings(problem), options)
            if run.is_interrupted:
                raise KeyboardInterrupt
            clustering = self._cluster_result(run.result, problem.n)
            if is_converged := has_predictive_converged(run.result, clustering.labels):
                break
        labels = clustering.predict(rows)
        self.idata_, self.clustering_, self.converged_ = run.result, clustering, is_converged
        self.labels_, self.n_clusters_ = labels, clustering.n_clusters
        if not is_converged:
            message = "The chains do not yet agree on the labels or the density. Raise `tune` and `draws`."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit, and return what `predict` gives for `X`."""
        return self.fit(X, sample_weight=sample_weight).labels_.copy()

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable cluster."""
        rows = self._validate_rows(X)
        return self.clustering_.predict(rows)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probability of each cluster, given that it joins one: shape (m, n_clusters_).

        ``clustering_.predict_proba`` also gives the probability of a new component.
        """
        rows = self._validate_rows(X)
        return self.clustering_.matched.predict_proba(rows, with_new=False).to_numpy(copy=True)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return each row's log posterior predictive density."""
        rows = self._validate_rows(X)
        return log_density(self.idata_, rows)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return rows from the posterior predictive distribution, and their labels: -1 for a new cluster.

        A column that the model left out is NaN.
        """
        check_is_fitted(self)
        rows, labels = self.clustering_.sample(n_samples, random_seed=self._draw_seed())
        return rows.reindex(columns=self.clustering_.matched.problem.input_columns).to_numpy(
            copy=True
        ), labels

    def _plan_runs(self, problem: Problem) -> list[dict[str, Any]]:
        """Return the settings of the runs to try in turn."""
        if problem.n > SUBSAMPLING_MIN_ROWS:
            # One chain finds overlapping components more reliably than two that are half as long.
            runs = [{"draws": 60, "tune": 60, "chains": 1}]
        else:
            fraction = np.clip(6e4 / estimate_sweep_work(problem), 0.25, 1)
            tune, draws = int(400 * fraction), int(200 * fraction)
            runs = [{"draws": draws, "tune": tune * thin // 2, "thin": thin, "chains": 4} for thin in (2, 16)]
        overrides = {
            name: value for name in ("draws", "tune", "chains") if (value := getattr(self, name)) is not None
        }
        return [run | overrides for run in (runs[:1] if "draws" in overrides else runs)]

    def _cluster_result(self, idata: xr.DataTree, row_count: int) -> Clustering:
        merge: Any = self.merge
        if merge == "auto":
            merge = self.loss != "binder" or self.n_clusters is not None
        # Binder's loss would otherwise give each patch of doubtful rows a cluster.
        is_limited = self.loss == "binder" and self.n_clusters is None
        return cluster(
            idata,
            self.loss,
            merge=merge,
            n_clusters=self.n_clusters,
            max_clusters=int(idata["posterior"]["K"].median()) if is_limited else None,
            max_draws=int(np.clip(_LABEL_BUDGET // row_count, _MIN_LABEL_DRAWS, _MAX_LABEL_DRAWS)),
        )

    def _validate_rows(self, X: Any, reset: bool = False) -> Any:
        """Return a frame, or a sparse matrix. Tables that are not all numbers are left to the model."""
        if not reset:
            check_is_fitted(self)
        if sparse.issparse(X) and self.column_types is not None:
            return validate_data(self, X, reset=reset, accept_sparse="csr")
        frame = convert_to_frame(X) if hasattr(X, "columns") or self.column_types is not None else None
        if frame is not None and any(dtype.kind not in "iuf" for dtype in frame.dtypes):
            validate_data(self, frame, reset=reset, skip_check_array=True)
            return frame.set_axis(getattr(self, "feature_names_in_", pd.RangeIndex(frame.shape[1])), axis=1)
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(np.float64), np.nan)
        values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan")
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(values, index, getattr(self, "feature_names_in_", None), copy=False)

    def _draw_seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = self.column_types is not None
        return tags
