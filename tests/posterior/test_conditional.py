"""Conditional distributions, against quadrature and enumeration over `log_density`."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_simpson

import crp_pymc as crp
from tests.support.analysis_cases import QUIET, build_labeled_result, create_small_model, each_axis

pytestmark = pytest.mark.filterwarnings("ignore::crp_pymc.ConvergenceWarning", "ignore::crp_pymc.DataWarning")

LABELS = [[0, 0, 1, 1, 0, 2], [0, 1, 1, 1, 0, 0]]
QUANTILES = [0.5, 0.05, 0.95]


def compute_conditional_density(idata, row, target, values):
    rows = pd.DataFrame([row] * len(values)).assign(**{target: values})
    return np.exp(crp.log_density(idata, rows) - crp.log_density(idata, rows[:1].assign(**{target: np.nan})))


def summarize_density(grid, density, atom_mass=0.0):
    """The mean and `QUANTILES` of a density on a fine grid, with an atom at 0 below the grid."""
    cdf = atom_mass + cumulative_simpson(density, x=grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-4)
    return [np.trapezoid(grid * density, grid), *np.interp(QUANTILES, cdf, grid, left=0)]


@cache
def get_typed_result():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 60)
    frame = pd.DataFrame(
        {
            "x": rng.normal(6 * labels),
            "kind": np.where(rng.random(120) < 0.1 + 0.8 * labels, "$b$", "_a"),
            "visits": rng.poisson(3 + 900 * labels),
            "spend": rng.lognormal(2 * labels, 0.4) * (rng.random(120) < 0.7),
        }
    )
    model = crp.MixtureModel(frame, column_types={"visits": "count", "spend": "positive"})
    return model.sample_crp(10, tune=200, chains=2, **QUIET)


@each_axis
@pytest.mark.parametrize("row", [[1.2, 0, 4.5], [np.nan, 0, 7], [np.nan, 0, np.nan], [-9, 0, 20]])
def test_a_continuous_target_equals_quadrature(prior, family, row):
    idata, grid = (
        build_labeled_result(create_small_model(prior, family), LABELS),
        10 + np.sinh(np.linspace(-8, 8, 8001)),
    )
    density = compute_conditional_density(idata, dict(zip(["x0", "x1", "x2"], row, strict=True)), "x1", grid)
    actual = crp.predict_conditional(idata, [row], 1, prob=0.9)
    np.testing.assert_allclose(actual.iloc[0], summarize_density(grid, density), atol=2e-3)


def test_a_conditional_far_narrower_than_the_column_is_found():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    base = crp.FullCovariance(0, 1e-12, 4, 1e-12)
    model = crp.MixtureModel(
        np.c_[x, 3 * x + rng.normal(0, 1e-5, 400)], partition=crp.DirichletProcess(1), base=base, resolution=0
    )
    table = crp.predict_conditional(build_labeled_result(model, [np.zeros(400, int)]), [-1.0, 0.3], 1)
    np.testing.assert_allclose(table["median"], [-3, 0.9], atol=1e-5)
    np.testing.assert_allclose(table["upper"] - table["lower"], 2 * 1.96e-5, rtol=0.15)


def test_a_categorical_target_equals_enumeration():
    row = {"x": 3.0, "visits": np.nan, "spend": 2.5}
    table = crp.predict_conditional(get_typed_result(), pd.DataFrame(row, ["first"]), "kind")
    expected = compute_conditional_density(get_typed_result(), row, "kind", table.columns)
    assert sorted(table.columns) == ["$b$", "_a"]
    np.testing.assert_allclose(table.loc["first"], expected)


@pytest.mark.parametrize("x", [0, 3, 6])
def test_a_count_target_equals_enumeration(x):
    row, counts = {"x": x, "kind": None, "spend": np.nan}, np.arange(60_000)
    probabilities = compute_conditional_density(get_typed_result(), row, "visits", counts)
    actual = crp.predict_conditional(get_typed_result(), pd.DataFrame([row]), "visits", prob=0.9).iloc[0]
    assert actual["mean"] == pytest.approx(counts @ probabilities, rel=2e-3)
    assert actual.tolist()[1:] == np.searchsorted(probabilities.cumsum(), QUANTILES).tolist()


def test_a_positive_target_with_zeros_equals_quadrature():
    row, grid = {"x": 6, "kind": "$b$", "visits": 900}, np.geomspace(1e-4, 1e5, 8001)
    density = compute_conditional_density(get_typed_result(), row, "spend", np.append(0, grid))
    actual = crp.predict_conditional(get_typed_result(), pd.DataFrame([row]), "spend", prob=0.9).iloc[0]
    assert actual["lower"] == 0
    np.testing.assert_allclose(actual, summarize_density(grid, density[1:], density[0]), rtol=2e-3)


def test_the_target_may_be_absent_and_its_values_are_ignored():
    idata = build_labeled_result(create_small_model("dp", "full"), LABELS)
    expected = crp.predict_conditional(idata, [[1, 5], [-1, 7]], 1)
    pd.testing.assert_frame_equal(crp.predict_conditional(idata, [[1, 1e30, 5], [-1, 0, 7]], "x1"), expected)
    np.testing.assert_allclose(crp.predict_conditional(idata, [[-1, 7]], 1), expected[1:])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 5]], "height"), "not in the data"),
        (([[1, 5]], [0, 1]), "one column"),
        (([[1]], 0), "3 columns"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        crp.predict_conditional(build_labeled_result(create_small_model("dp", "full"), LABELS), *arguments)


def test_the_plot_shows_the_prediction():
    idata = get_typed_result()
    unknown = {"kind": None, "visits": np.nan, "spend": np.nan}
    for target, name, line in [("spend", "median", 1), ("kind", "_a", 1)]:
        ax = crp.plot_conditional(idata, target, "x")
        x, y = ax.lines[line].get_data()
        expected = crp.predict_conditional(idata, pd.DataFrame({"x": x} | unknown), target)
        np.testing.assert_allclose(y, expected[name])
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$b\$", "_a"]
    ax = crp.plot_conditional(idata, "x", "kind")
    assert [label.get_text() for label in ax.get_xticklabels()] == [r"\$b\$", "_a"]
    with pytest.raises(ValueError, match="two columns"):
        crp.plot_conditional(idata, "x", 0)
    plt.close("all")
