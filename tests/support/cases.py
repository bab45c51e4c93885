"""Small models whose exact posterior of K was computed independently of the package."""

import json
from pathlib import Path

import arviz_stats as azs
import numpy as np

import crp_pymc as crp

CASES = {case["name"]: case for case in json.loads(Path(__file__).with_name("exact_cases.json").read_text())}
PARTITIONS = {"dp": crp.DirichletProcess, "py": crp.PitmanYor, "finite": crp.FiniteMixture}
BASES = {
    "full": crp.FullCovariance,
    "diagonal": crp.DiagonalCovariance,
    "spherical": crp.SphericalCovariance,
    "known": crp.KnownVariance,
}
# The suite makes a few thousand comparisons, so that a correct sampler fails it once in 50 reseedings.
MAX_Z_SCORE = 4.5


def create_case_model(name):
    partition, base = dict(CASES[name]["partition"]), dict(CASES[name]["base"])
    if isinstance(partition.get("alpha"), dict):
        partition["alpha"] = crp.Gamma(**partition["alpha"])
    return crp.MixtureModel(
        CASES[name]["data"],
        partition=PARTITIONS[partition.pop("kind")](**partition),
        base=BASES[base.pop("kind")](**base),
        resolution=0,
    )


def compute_mean_z_score(draws, expected):
    """How many Monte Carlo standard errors the mean of (chain, draw) values lies from `expected`."""
    draws = np.asarray(draws, dtype=float)
    return abs(draws.mean() - expected) / float(azs.mcse(draws, method="mean"))


def compute_p_k_z_score(k, p_k):
    """The largest error, in Monte Carlo standard errors, of mean K and of each P(K = k) above 1%."""
    k, p_k = np.asarray(k), np.asarray(p_k)
    errors = [compute_mean_z_score(k, p_k @ np.arange(1, len(p_k) + 1))]
    errors += [compute_mean_z_score(k == i + 1, p) for i, p in enumerate(p_k) if p > 0.01]
    return np.max(errors)


def assert_matches_p_k(k, p_k):
    assert compute_p_k_z_score(k, p_k) < MAX_Z_SCORE


def make_two_clusters(seed=0):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.normal(-4, 1, 100), rng.normal(4, 1, 100)])
