"""Autocorrelated chains of K whose distribution is known."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter
from scipy.special import ndtr

import crp_pymc as crp
from crp_pymc.results.writer import build_result

DIMS = ("chain", "draw")


def _invert_cdf(p, uniform):
    return 1 + np.searchsorted(np.cumsum(p)[:-1], uniform)


def simulate_autoregressive_chains(p, rng, shape=(4, 5000), tau=10):
    """K follows a Gaussian AR(1) process, and so moves mostly between neighbouring values."""
    rho, noise = (tau - 1) / (tau + 1), rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return _invert_cdf(p, ndtr(lfilter([1], [1, -rho], noise)))


def simulate_sticky_chains(p, rng, shape=(4, 5000), tau=10):
    """K stays or is drawn afresh, so that every function of it has an ESS of size / tau."""
    refreshed = np.where(rng.random(shape) < 2 / (tau + 1), np.arange(shape[1]), 0)
    return _invert_cdf(p, np.take_along_axis(rng.random(shape), np.maximum.accumulate(refreshed, axis=1), 1))


def simulate_bimodal_chains(p, rng, shape=(4, 5000), tau=13):
    """K switches slowly between the halves of its distribution, and mixes at once within each."""
    return _invert_cdf(p, (simulate_sticky_chains([0.5, 0.5], rng, shape, tau) - rng.random(shape)) / 2)


def build_foreign_run(k, **sample_stats):
    """A result from some other sampler."""
    groups = {"posterior": xr.Dataset({"K": (DIMS, k)})}
    if sample_stats:
        groups["sample_stats"] = xr.Dataset({name: (DIMS, value) for name, value in sample_stats.items()})
    return xr.DataTree.from_dict(groups)


def build_package_run(k, *, n=20, partition=None):
    """A result in the package's format."""
    rng = np.random.default_rng(0)
    return build_result(
        crp.MixtureModel(rng.normal(size=n), partition=partition).problem,
        posterior={"K": k},
        sample_stats={"lp": rng.normal(size=k.shape)},
        partitions={"z": np.arange(n) % k[:, :1, None]},
        stride=k.shape[1],
        attrs={"sampler": "synthetic", "sampling_time": 2.0},
    )
