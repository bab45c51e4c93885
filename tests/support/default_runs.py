"""The calibration of default runs: their bias, and the coverage of their Monte Carlo standard errors."""

import numpy as np
import pandas as pd

import crp_pymc as crp


def create_slow_mode_model():
    """Four groups of four rows. K = 1 and K = 4 are modes, and the chains cross about every 100 sweeps."""
    x = np.repeat(np.eye(4), 4, axis=0) + np.random.default_rng(0).normal(0, 0.15, (16, 4))
    base = crp.SphericalCovariance(mean=0.25, kappa=0.01, df=4, scale=0.1)
    return crp.MixtureModel(x, partition=crp.DirichletProcess(7e-6), base=base, resolution=0)


def measure_calibration(sample, expected, seeds, expected_mcse=0.0):
    """For each k in `expected`: the mean P(K = k) over runs, its z-score, and the coverage of ± 2 MCSE."""
    runs = [crp.compare_k({"run": sample(random_seed=seed, cores=1, progressbar=False)}) for seed in seeds]
    p, mcse = (
        pd.DataFrame([getattr(run, name)["run"].reindex(expected.index, fill_value=0) for run in runs])
        for name in ("p_k", "p_k_mcse")
    )
    z_score = (p.mean() - expected) / np.hypot(p.sem(), expected_mcse)
    coverage = ((p - expected).abs() <= 2 * mcse).mean()
    return pd.DataFrame({"expected": expected, "mean": p.mean(), "z_score": z_score, "coverage": coverage})


def create_isolated_modes_model():
    """Like `create_slow_mode_model`, with modes of equal mass that split-merge almost never connects."""
    x = np.repeat(np.eye(4), 4, axis=0) + np.random.default_rng(0).normal(0, 0.1, (16, 4))
    base = crp.SphericalCovariance(mean=0.25, kappa=0.01, df=4, scale=0.03)
    return crp.MixtureModel(x, partition=crp.DirichletProcess(2e-9), base=base, resolution=0)
