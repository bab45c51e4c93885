"""Small models and results that the tests of densities, predictions and plots share."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_moons

import crp_pymc as crp
from crp_pymc.results.writer import build_result
from tests.support.cases import BASES, PARTITIONS, make_two_clusters

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}
ROWS = np.array([[1, 12, 5], [1.5, 14, 4], [-2, 8, 6], [-1, 9, 7.5], [0.2, 10, 3], [4, 11, 5.5]])
PARTITION_SPECS = {
    "dp": {"kind": "dp", "alpha": 1.3},
    "py": {"kind": "py", "alpha": 0.7, "discount": 0.4},
    "finite": {"kind": "finite", "rate": 2.0, "gamma": 0.6},
}
_SHARED = {"mean": [0.5, 10, 5], "kappa": 0.4, "df": 7.5}
BASE_SPECS = {
    "full": {"kind": "full", **_SHARED, "scale": [[3, 1, -0.5], [1, 6, 1.5], [-0.5, 1.5, 4]]},
    "diagonal": {"kind": "diagonal", **_SHARED, "scale": [3, 9, 5]},
    "spherical": {"kind": "spherical", **_SHARED, "scale": 6},
    "known": {"kind": "known", "mean": _SHARED["mean"], "sigma": 1.2, "mean_sigma": 2.0},
}
every_model = pytest.mark.parametrize("prior, family", [(p, b) for p in PARTITION_SPECS for b in BASE_SPECS])
each_axis = pytest.mark.parametrize(
    "prior, family", [("dp", "full"), ("py", "diagonal"), ("finite", "spherical"), ("py", "known")]
)


def create_small_model(prior, family, rows=ROWS, resolution=0):
    partition, base = dict(PARTITION_SPECS[prior]), dict(BASE_SPECS[family])
    partition, base = PARTITIONS[partition.pop("kind")](**partition), BASES[base.pop("kind")](**base)
    return crp.MixtureModel(rows, partition=partition, base=base, resolution=resolution)


def build_labeled_result(model, z, **stored):
    """A result that holds labels of shape (draws, n), for a model with nothing to learn."""
    z = np.asarray(z)
    k = np.array([[len(np.unique(labels)) for labels in z]])
    return build_result(
        model.problem,
        posterior={"K": k},
        sample_stats={"lp": np.zeros(k.shape)},
        partitions={name: np.asarray(value)[None] for name, value in (stored | {"z": z}).items()},
        stride=1,
        attrs={"sampler": "test", "sampling_time": 0.0},
    )


@cache
def get_two_cluster_result():
    return crp.MixtureModel(make_two_clusters()).sample_crp(250, tune=200, **QUIET)


@cache
def get_moons_result():
    """Two interleaved half circles, which take about a dozen components, and their labels."""
    x, labels = make_moons(400, noise=0.06, random_state=0)
    return crp.MixtureModel(x).sample_crp(30, tune=400, thin=5, chains=2, **QUIET), labels


def make_mixed_frame():
    """Two clusters in named columns of very different units, with missing and rounded cells."""
    rng, x = np.random.default_rng(3), make_two_clusters()[::2]
    columns = {"cost $ in $": 1e4 + 100 * x, "_age": np.round(x + rng.normal(size=100))}
    frame = pd.DataFrame(columns | {"noise": rng.normal(0, 1e-3, 100)}, [f"row {i}" for i in range(100)])
    return frame.mask(rng.random(frame.shape) < 0.08)


@cache
def get_mixed_result():
    return crp.MixtureModel(make_mixed_frame()).sample_crp(100, tune=200, **QUIET)


def compute_z_scores(draws, expected):
    """The largest error of the means of independent draws along the first axis, in standard errors."""
    draws = np.asarray(draws, float)
    return np.max(np.abs(draws.mean(axis=0) - expected) / draws.std(axis=0, ddof=1)) * np.sqrt(len(draws))
