"""Assertions that compare two results."""

import numpy as np
import xarray as xr

from crp_pymc.diagnostics import compute_mcse
from tests.support.cases import MAX_Z_SCORE


def assert_same_draws(first, second):
    assert set(first.children) == set(second.children)
    for group in {"posterior", "sample_stats", "partitions", "sticks"} & set(first.children):
        xr.testing.assert_equal(first[group].to_dataset(), second[group].to_dataset())


def assert_same_k(first, second):
    ks = [idata["posterior"]["K"].to_numpy() for idata in (first, second)]
    for a, b in (ks, [k == np.median(ks[0]) for k in ks]):
        assert abs(a.mean() - b.mean()) <= MAX_Z_SCORE * np.hypot(compute_mcse(a), compute_mcse(b))
