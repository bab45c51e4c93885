"""A result that an earlier release stored opens, whole."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import crp_pymc as crp
from crp_pymc.results.reader import read_problem
from crp_pymc.results.schema import FORMAT_VERSION

# Every tenth penguin, with two cells blanked and the flippers rounded to 1 mm. Never write it again.
STORED = Path(__file__).with_name("format_1.nc")
DENSITIES = [-4.0848464, -5.9678656]


def test_format_1_opens_with_its_data_priors_and_draws():
    idata, penguins = xr.load_datatree(STORED), crp.datasets.load("penguins", all_columns=True)[::10]
    problem = read_problem(idata)
    assert problem.columns == ("bill_depth_mm", "flipper_length_mm") and list(problem.resolution) == [0, 1]
    assert problem.partition == crp.DirichletProcess(crp.Gamma(2, 4))
    assert problem.base.learned == ["mean", "kappa", "df", "scale"]
    seen = ~np.isnan(problem.values)
    np.testing.assert_array_equal(problem.values[seen], penguins[list(problem.columns)].to_numpy()[seen])

    clusters = crp.cluster(idata)
    assert clusters.membership.index.equals(penguins.index)
    np.testing.assert_array_equal(clusters.labels == 1, penguins["species"] == "Gentoo")
    np.testing.assert_allclose(crp.log_density(idata, [[18, 190], [15, 215]]), DENSITIES, rtol=1e-6)
    assert len(crp.imputations(idata)) == 2


def test_a_newer_format_is_refused():
    idata = xr.load_datatree(STORED)
    idata.attrs["crp_pymc_format"] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="Upgrade"):
        crp.cluster(idata)


def test_format_1_keeps_giving_copied_rows_no_weight():
    # 30 distinct rows, repeated 4 times in one cluster and twice in the other. Never write it again.
    idata = xr.load_datatree(STORED.with_name("format_1_copies.nc"))
    assert read_problem(idata).n == 30
    np.testing.assert_array_equal(crp.cluster(idata, merge=False).labels, np.repeat([0, 1], [60, 30]))
    densities = crp.log_density(idata, [[-4, 0, 0], [4, np.nan, 1]])
    np.testing.assert_allclose(densities, [-4.558498232139703, -3.3570509618360633], rtol=1e-9)
    np.testing.assert_allclose(crp.imputations(idata)["mean"], np.repeat([2.28733085, 1.18380911], [4, 2]))
