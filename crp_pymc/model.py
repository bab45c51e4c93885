"""The model as users meet it."""

from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import xarray as xr

from crp_pymc.likelihoods.summaries import Base
from crp_pymc.partitions.priors import PartitionPrior
from crp_pymc.results.reader import read_problem
from crp_pymc.specification.builder import build_problem
from crp_pymc.specification.description import format_latex, format_text
from crp_pymc.specification.problem import Problem

if TYPE_CHECKING:
    import pymc as pm


class MixtureModel:
    """A mixture with an unknown number of components, together with its data.

    Parameters
    ----------
    data : list, array, Series, DataFrame, DataArray or sparse matrix
        Shape (n,) or (n, d): rows are observations. NaN, None, pd.NA and masked cells are missing.
    partition : DirichletProcess, PitmanYor or FiniteMixture, optional
        The prior over partitions. By default, a Dirichlet process whose alpha is learned.
    base : optional
        `FullCovariance`, `FactorCovariance`, `DiagonalCovariance`, `SphericalCovariance` or `KnownVariance`.
        The prior of one component's continuous columns. By default it is learned, with full covariances
        if there are enough rows for the number of columns, and a factor model otherwise.
    resolution : "auto", float or array_like of shape (d,), default "auto"
        The step to which values were rounded. 0 takes them as exact, and "auto" infers each column's
        step from its ties.
    column_types : str or dict, optional
        One type for all columns, or some columns' types by name: "continuous", "positive" (Gaussian on
        the logarithm), "categorical", "count" (Poisson), "multinomial" (together one vector of counts) or
        "ignore". The others are inferred. With `base` or `resolution`, numeric ones are continuous.
    weights : array_like of shape (n,), optional
        Each row's frequency. A whole number means the same as repeating the row.
    concentration : float or array_like, optional
        Fixes the prior count for each category of a discrete column: one number, or one for each such
        column. Large values make the components alike. By default each is learned.

    Attributes
    ----------
    problem : Problem
        The data and the priors, with every default filled in.
    """

    def __init__(
        self,
        data: Any,
        *,
        partition: PartitionPrior | None = None,
        base: Base | None = None,
        resolution: Any = "auto",
        column_types: Any = None,
        weights: Any = None,
        concentration: Any = None,
    ) -> None:
        self.problem = build_problem(data, partition, base, resolution, column_types, weights, concentration)

    @property
    def column_types(self) -> dict[str, str]:
        """The type of each input column, by name."""
        return {column.name: column.type for column in self.problem.encoder.inputs}

    @classmethod
    def from_problem(cls, problem: Problem) -> Self:
        """Return the model whose data and priors are already prepared as `problem`."""
        model = cls.__new__(cls)
        model.problem = problem
        return model

    def __repr__(self) -> str:
        return format_text(self.problem)

    def _repr_latex_(self) -> str:
        return format_latex(self.problem)

    def sample_crp(
        self,
        draws: int | None = None,
        *,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: Any = None,
        progressbar: bool = True,
        initvals: Any = None,
        thin: int | None = None,
        algorithm: str | int = "auto",
        auxiliary: int = 1,
        executor: Executor | None = None,
    ) -> xr.DataTree:
        """Sample the posterior with the Chinese restaurant process, with no cap on K.

        An interrupt returns the draws made so far.

        Parameters
        ----------
        draws : int, optional
            Draws per chain. By default the chains run until K and `lp` have converged, and keep up to
            4,000 evenly spaced draws of the whole run. Any run that has not converged warns.
        tune : int, optional
            Sweeps to discard first. By default 1,000 if `draws` is given.
        chains : int, default 4
            They start far apart, from too many clusters to too few.
        cores : int, optional
            How many threads to use; by default, all cores. The draws do not depend on it.
        random_seed : int or numpy.random.Generator, optional
        progressbar : bool, default True
        initvals : dict or list of dict, optional
            Starting labels `z`, and any learned hyperparameter in the data's units: for all chains,
            or for each.
        thin : int, optional
            Sweeps per draw. By default 1 if `draws` is given.
        algorithm : {"auto", "collapsed", "blocked", 2, 3, 8}, default "auto"
            All have the same posterior. "collapsed" is collapsed Gibbs with split-merge, and "blocked"
            draws labels in vectorised blocks; "auto" picks by the number of rows. The numbers are the
            algorithms of Neal (2000), without split-merge.
        auxiliary : int, default 1
            The number of auxiliary components in algorithm 8, which Neal calls m.
        executor : concurrent.futures.Executor, optional
            Runs each chain as a task, with the same draws as a local run.

        Returns
        -------
        xarray.DataTree
            `posterior` holds K and the learned hyperparameters, and ``["partitions"]["z"]`` the labels.
        """
        from crp_pymc.sampling.driver import RunOptions, choose_crp_settings, run_sampler, warn_about_result

        options = RunOptions(draws, tune, thin, chains, cores, random_seed, progressbar, initvals, executor)
        run = run_sampler(self.problem, choose_crp_settings(self.problem, algorithm, auxiliary), options)
        warn_about_result(run.result, run.is_interrupted)
        return run.result

    def sample_stick_breaking(
        self,
        draws: int | None = None,
        *,
        method: str = "gibbs",
        truncation: int | None = None,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: Any = None,
        progressbar: bool = True,
        initvals: Any = None,
        thin: int | None = None,
        split_merge: bool = True,
        executor: Executor | None = None,
        **kwargs: Any,
    ) -> xr.DataTree:
        """Sample the truncated stick-breaking model, built in PyMC.

        An interrupt returns the draws made so far.

        Parameters
        ----------
        draws : int, optional
            Draws per chain. By default "gibbs" stops as `sample_crp` does, and "nuts" makes 10,000.
        method : {"gibbs", "nuts"}, default "gibbs"
            The `BlockedGibbs` step; or NUTS with the labels summed out, by nutpie if it is
            installed. NUTS is far slower, but shares no moves with `sample_crp`.
        truncation : int, optional
            The number of sticks, at most 2,000; a warning names a sufficient one if it binds. By default
            it is chosen from n and alpha's prior, and the run is redone with more if it binds.
        tune : int, optional
            Sweeps, or NUTS draws, to discard first. By default 1,000 if `draws` is given.
        chains, cores, random_seed, progressbar, initvals, thin, executor
            As for `sample_crp`. NUTS takes no starting labels, `thin` or `executor`.
        split_merge : bool, default True
            As for `BlockedGibbs`. Without it, K mixes far more slowly.
        **kwargs
            Passed to ``pm.sample``, such as `target_accept`, `nuts_sampler` or `callback`. With any of
            them, "gibbs" also runs in ``pm.sample``'s processes, for 2,000 draws by default.

        Returns
        -------
        xarray.DataTree
            Like that of `sample_crp`, with the weights in ``["sticks"]["weight"]`` and the number of
            sticks in ``["posterior"].attrs["truncation"]``.
        """
        from crp_pymc.pymc_backend.runs import Options
        from crp_pymc.pymc_backend.sample import sample_stick_breaking

        shared = draws, tune, thin, chains, cores, random_seed, progressbar, initvals, executor
        return sample_stick_breaking(self.problem, method, Options(*shared, truncation, split_merge, kwargs))

    def exact_k(self) -> pd.Series:
        """Return the exact posterior of K, by summing over every partition.

        It needs at most 18 rows, a fixed `base` and `concentration`, and values that are not rounded.

        Returns
        -------
        pandas.Series
            P(K = k | data), indexed by k = 1..n. ``attrs["log_evidence"]`` is the log density of the
            data, in their own units.
        """
        from crp_pymc.exact import exact_k

        return exact_k(self.problem)

    def to_pymc(self, form: str, *, truncation: int | None = None) -> pm.Model:
        """Return this model as a PyMC model, on which a bare ``pm.sample()`` picks the right steps.

        Parameters
        ----------
        form : {"stick_breaking", "marginal", "crp"}
            Truncated stick-breaking with labels `z`; the same with the labels summed out, for NUTS; or
            labels `z` from the Chinese restaurant process, with the clusters integrated out.
            `FactorCovariance` has only "marginal".
        truncation : int, optional
            The number of sticks, at most 2,000. By default it is chosen from n and alpha's prior.

        Returns
        -------
        pymc.Model
        """
        from crp_pymc.pymc_backend.models.forms import to_pymc

        return to_pymc(self.problem, form, truncation)

    def from_pymc(self, idata: xr.DataTree, *, random_seed: Any = None) -> xr.DataTree:
        """Turn the result of ``pm.sample`` on a model from `to_pymc` into one like that of `sample_crp`.

        It warns if the truncation binds.

        Parameters
        ----------
        idata : xarray.DataTree
        random_seed : int or numpy.random.Generator, optional
            For the labels of the "marginal" form, which are drawn here.

        Returns
        -------
        xarray.DataTree
        """
        from crp_pymc.pymc_backend.sample import from_pymc

        return from_pymc(self.problem, idata, random_seed)


def get_problem(source: MixtureModel | xr.DataTree) -> Problem:
    """Return the data and the priors of a model, or of the model that a result came from."""
    return source.problem if isinstance(source, MixtureModel) else read_problem(source)
