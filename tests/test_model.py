"""What MixtureModel accepts, what it refuses, and how it describes itself."""

import copy
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import crp_pymc as crp

VALUES = np.array([[1.0, 5.0], [2.0, np.nan], [4.0, 3.0], [8.0, 1.0]])
CELLS = {"a": [1, 2, 4, 8], "b": [5, None, 3, 1]}


@pytest.mark.parametrize(
    "data",
    [
        VALUES,
        np.asfortranarray(VALUES, dtype=np.float32),
        [[1, 5], [2, None], [4, 3], [8, Decimal(1)]],
        [[1, 5], [2, pd.NA], [4, 3], [8, 1]],
        np.ma.masked_equal([[1, 5], [2, -9], [4, 3], [8, 1]], -9),
        pd.DataFrame(CELLS),
        pd.DataFrame(CELLS, dtype="Int64"),
        pd.DataFrame(CELLS, dtype=object),
        pl.DataFrame(CELLS),
        xr.DataArray(VALUES, dims=("row", "name"), coords={"name": ["a", "b"]}),
    ],
)
def test_every_container_gives_the_same_values_and_is_left_unchanged(data):
    before = repr(copy.deepcopy(data))
    model = crp.MixtureModel(data)
    np.testing.assert_array_equal(model.problem.values, VALUES)
    model.sample_crp(5, tune=5, chains=1)
    assert repr(data) == before


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["w", "x", "x", "z"]),
        pd.date_range("2020-01-01", periods=4),
        pd.date_range("2020-01-01", periods=4, tz="UTC"),
        pd.MultiIndex.from_product([["p", "q"], [1, 2]]),
    ],
)
def test_any_index_survives_a_round_trip(index, tmp_path):
    idata = crp.MixtureModel(pd.DataFrame(CELLS, index=index)).sample_crp(20, tune=5)
    idata.to_netcdf(tmp_path / "run.nc")
    stored = xr.load_datatree(tmp_path / "run.nc")
    assert list(stored["posterior"]["feature"]) == ["a", "b"]
    pd.testing.assert_index_equal(crp.cluster(idata).membership.index, index, exact=False, check_freq=False)
    pd.testing.assert_index_equal(crp.cluster(stored).membership.index, index, exact=False, check_freq=False)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"day": pd.date_range("2020-01-01", periods=2)}), r"No column is left.*'day' \(dates"),
        ([1.0, "2", 3.0], "holds numbers as text"),
        (pd.Series([1, np.inf], index=["p", "q"], name="a"), "'a' is infinite in row q"),
        ([1 + 2j, 3], "neither numbers nor text"),
        ([], "no rows"),
        (np.empty((3, 0)), "no columns"),
        ([None, None], "Every cell"),
        ([[1, 2], [3]], "differ in length"),
        (np.zeros((2, 2, 2)), "3 dimensions"),
        ("data.csv", "a single str"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "named 'a'"),
        ([*range(20), 9.97e36], "row 20.*NaN"),
    ],
)
def test_bad_data_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"partition": crp.DirichletProcess(0)}, "`alpha`"),
        (lambda: {"partition": crp.DirichletProcess(crp.Normal(0, 1))}, "crp.Gamma"),
        (lambda: {"partition": crp.DirichletProcess(crp.Gamma(1, -1))}, "beta"),
        (lambda: {"partition": crp.PitmanYor(1, 1)}, "`discount`"),
        (lambda: {"partition": crp.FiniteMixture(gamma=np.nan)}, "`gamma`"),
        (lambda: {"partition": crp.DirichletProcess}, "`partition`"),
        (lambda: {"base": "full"}, "`base`"),
        (lambda: {"base": crp.FullCovariance(kappa=[1, 2])}, "`kappa`"),
        (lambda: {"base": crp.FullCovariance(df=1)}, "`df` must exceed 1"),
        (lambda: {"base": crp.FullCovariance(mean=[1, 2, 3])}, "`mean` has 3 values"),
        (lambda: {"base": crp.FullCovariance(scale=[[1, 2], [2, 1]])}, "positive definite"),
        (lambda: {"base": crp.FullCovariance(scale=np.eye(3))}, "2 × 2"),
        (lambda: {"base": crp.DiagonalCovariance(scale=np.eye(2))}, "`scale`"),
        (lambda: {"base": crp.KnownVariance(-1)}, "`sigma`"),
        (lambda: {"partition": crp.FiniteMixture(rate=1e6)}, "`rate` must be at most"),
        (lambda: {"concentration": 1}, "`concentration` applies to discrete columns"),
        (lambda: {"column_types": "categorical", "concentration": [1, 2, 3]}, "each of the 2 discrete"),
        (lambda: {"column_types": "categorical", "base": crp.FullCovariance()}, "no column is continuous"),
        (lambda: {"resolution": -1}, "`resolution`"),
        (lambda: {"resolution": "exact"}, "`resolution`"),
    ],
)
def test_bad_priors_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        crp.MixtureModel(VALUES, **options())


def test_the_description_is_in_the_datas_units():
    frame = pd.DataFrame(VALUES * 1000, columns=["mass", "<b>$x_1$</b>"])
    base = crp.FullCovariance(mean=[2500, 7], scale=crp.Gamma(3, 0.002))
    model = crp.MixtureModel(frame, partition=crp.DirichletProcess(1.5), base=base, resolution=[250, 0])
    text = " ".join(str(model).split())
    assert "4 rows" in text and "1 missing" in text and "alpha = 1.5" in text
    assert "mass continuous 2500 Gamma(3, 0.002) 250" in text
    latex = model._repr_latex_()
    assert "InvWishart" in latex and "<b>" not in latex and "x_1" not in latex


@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame])
def test_text_is_categorical_and_stays_text_in_the_description(frame_class):
    frame = frame_class({"size": [1.5, 2, 4, 3], "kind": ["<b>$x$", "y", "y", None]})
    model = crp.MixtureModel(frame)
    assert model.column_types == {"size": "continuous", "kind": "categorical"}
    assert "categorical (<b>$x$, y)" in repr(model) and "<b>" not in model._repr_latex_()
    with pytest.raises(ValueError, match="'kind' is not numeric: row 0"):
        crp.MixtureModel(frame, column_types="continuous")


def test_the_description_names_the_family_that_was_chosen():
    model = crp.MixtureModel(np.random.default_rng(0).normal(size=(20, 500)))
    assert "FactorCovariance" in str(model)
    assert len(str(model).splitlines()) < 40
