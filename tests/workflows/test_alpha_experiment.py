"""The findings of notebooks/04_how_alpha_decides_k.ipynb, on its data and with its sampler."""

import numpy as np
import pytest

import crp_pymc as crp
from tests.support.cases import MAX_Z_SCORE


@pytest.fixture(scope="module")
def experiment():
    centers = np.repeat([[0, 0], [6, 0], [3, 5]], 100, axis=0)
    points = centers + np.random.default_rng(4).normal(size=(300, 2))
    model = crp.MixtureModel(points, base=crp.KnownVariance(sigma=1, mean_sigma=5))
    options = {"draws": 1000, "thin": 10, "algorithm": 2, "random_seed": 4, "progressbar": False}
    return crp.alpha_sensitivity(model, [0.03, 0.3, 1, 3], **options)


@pytest.mark.slow
def test_small_alpha_finds_three_clusters(experiment):
    assert experiment.p_k[0.03][3] - MAX_Z_SCORE * experiment.p_k_mcse[0.03][3] > 0.9
    labels = crp.cluster(experiment.runs[0.03], merge=False).labels.reshape(3, 100)
    majority = np.median(labels, axis=1, keepdims=True)
    assert sorted(majority.ravel()) == [0, 1, 2]
    assert np.mean(labels == majority) > 0.97


@pytest.mark.slow
def test_mean_k_rises_with_alpha(experiment):
    mean, error = experiment.table[["mean_K", "mcse_mean_K"]].to_numpy().T
    assert np.all(np.diff(mean) > MAX_Z_SCORE * np.hypot(error[1:], error[:-1]))
    assert experiment.table["mode_K"][3.0] > 3
