"""Plots of densities, clusters, similarities and sticks, and the manual's examples."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgba
from matplotlib.contour import ContourSet
from matplotlib.path import Path as Outline

import crp_pymc as crp
from tests.support.analysis_cases import (
    QUIET,
    build_labeled_result,
    get_mixed_result,
    get_moons_result,
    get_two_cluster_result,
)
from tests.support.cases import MAX_Z_SCORE


@pytest.fixture(autouse=True)
def use_headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def get_collections(ax, kind):
    return [artist for artist in ax.collections if isinstance(artist, kind)]


@pytest.fixture(scope="module")
def correlated_gaussian():
    """One correlated Gaussian, with so many rows that the posterior is sure of it."""
    x = np.random.default_rng(0).multivariate_normal([5, 100], [[1, -8], [-8, 100]], 20_000)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=crp.FullCovariance(0, 1e-6, 4, 1))
    return x, build_labeled_result(model, np.zeros((20, len(x)), int))


def assert_encloses(outline, x, fraction):
    inside = Outline(outline).contains_points(x).mean()
    assert abs(inside - fraction) < MAX_Z_SCORE * np.sqrt(fraction * (1 - fraction) / len(x))


def test_ellipse_encloses_its_probability_and_rows_are_subsampled(correlated_gaussian):
    x, idata = correlated_gaussian
    ax = crp.plot_clusters(idata, max_rows=500)
    assert_encloses(get_collections(ax, LineCollection)[-1].get_segments()[0], x, 0.9)
    assert sum(len(markers.get_offsets()) for markers in get_collections(ax, PathCollection)) == 500
    assert ax.get_legend().get_texts()[0].get_text() == "500 of 20,000 rows"


def test_a_curved_cluster_gets_a_contour_that_encloses_its_probability():
    idata, _ = get_moons_result()
    clusters, x = crp.cluster(idata), idata["observed_data"]["x"].to_numpy()
    contours = get_collections(crp.plot_clusters(clusters), ContourSet)
    assert len(contours) == 2
    for label, contour in enumerate(contours):
        inside = sum(Outline(line).contains_points(x) for line in contour.allsegs[0]) % 2
        assert 0.85 < inside[clusters.labels == label].mean() < 0.99
        assert not inside[clusters.labels != label].any()


def test_labels_of_coincident_clusters_do_not_overlap():
    x = np.random.default_rng(0).normal(size=(600, 2))
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=crp.FullCovariance(0, 1, 4, 1))
    ax = crp.plot_clusters(crp.cluster(build_labeled_result(model, [np.arange(600) % 30] * 5), merge=False))
    ax.figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == 30
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


def test_merge_tree_joins_the_clusters_last_and_above_the_limit():
    ax = crp.plot_merge_tree(get_moons_result()[0])
    heights = np.sort([branch[1, 1] for branch in get_collections(ax, LineCollection)[0].get_segments()])
    assert len(heights) == len(get_collections(ax, PathCollection)[0].get_offsets()) - 1 > 4
    assert heights[-1] > ax.lines[0].get_ydata()[0] > heights[-2]
    assert sorted(label.get_text() for label in ax.get_xticklabels()) == ["0", "1"]


def test_profiles_show_the_differences_of_describe():
    clusters = crp.cluster(get_mixed_result())
    expected = clusters.describe().pivot(index="column", columns="cluster", values="difference")
    ax = crp.plot_profiles(clusters)
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"cost \$ in \$", "_age", "noise"]
    np.testing.assert_allclose(ax.images[0].get_array(), expected.loc[["cost $ in $", "_age", "noise"]])
    np.testing.assert_allclose(
        crp.plot_profiles(clusters, "noise").images[0].get_array(), expected.loc[["noise"]]
    )


def test_contours_enclose_their_probabilities(correlated_gaussian):
    x, idata = correlated_gaussian
    for contour, fraction in zip(
        get_collections(crp.plot_contours(idata), ContourSet), (0.5, 0.8, 0.95), strict=True
    ):
        assert_encloses(contour.get_paths()[0].vertices, x, fraction)


def test_density_panel_shows_the_bands_over_whole_rounding_cells():
    with plt.rc_context({"axes.prop_cycle": plt.cycler(color=["teal"])}):
        ax = plt.subplots()[1]
        assert crp.plot_density(get_mixed_result(), "_age", ax=ax) is ax
        assert to_rgba(ax.lines[0].get_color()) == to_rgba("teal")
    np.testing.assert_array_equal(
        ax.lines[0].get_ydata(), crp.density_bands(get_mixed_result(), 1)["density"]
    )
    heights, edges, _ = ax.patches[0].get_data()
    np.testing.assert_allclose(edges % 1, 0.5)
    assert heights @ np.diff(edges) == pytest.approx(1)


def test_grids_keep_names_as_text():
    panels, grid = crp.plot_density(get_mixed_result(), max_draws=20), crp.plot_clusters(get_mixed_result())
    assert [ax.get_xlabel() for ax in panels] == [r"cost \$ in \$", "_age", "noise"]
    assert [ax.get_xlabel() for ax in grid[-1]] == [r"cost \$ in \$", "_age"]
    assert [ax.get_ylabel() for ax in grid[:, 0]] == ["_age", "noise"]
    grid[0, 0].figure.canvas.draw()


def test_similarity_is_ordered_by_cluster():
    clusters = crp.cluster(get_two_cluster_result())
    image, size = crp.plot_similarity(clusters).images[0].get_array(), clusters.summary.loc[0, "size"]
    np.testing.assert_array_equal(
        np.sort(image, None), np.sort(crp.similarity_matrix(get_two_cluster_result()), None)
    )
    assert image[:size, size:].max() < 0.5 < image[:size, :size].mean()


def test_sticks_show_the_mean_weights_and_the_truncation():
    idata, weights = get_two_cluster_result().copy(), np.random.default_rng(0).dirichlet([9, 9, 0.1], (2, 30))
    idata["sticks"] = xr.Dataset({"weight": (("chain", "draw", "stick"), weights)})
    ax = crp.plot_sticks(idata)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), weights.mean(axis=(0, 1)))
    assert "truncation at 3" in [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("plot", ["density", "contours", "clusters", "similarity", "merge_tree", "profiles"])
def test_one_row_can_be_drawn(plot):
    getattr(crp, f"plot_{plot}")(crp.MixtureModel([[1.0, 2.0]]).sample_crp(20, tune=20, **QUIET))
    plt.gcf().canvas.draw()
    assert plt.gcf().axes[0].get_xlabel()


def test_requests_that_cannot_be_drawn_name_the_remedy():
    with pytest.raises(ValueError, match="use plot_density"):
        crp.plot_contours(get_two_cluster_result())
    with pytest.raises(ValueError, match="sample_stick_breaking"):
        crp.plot_sticks(get_two_cluster_result())
    for plot in (crp.plot_density, crp.plot_clusters):
        with pytest.raises(ValueError, match="fewer `columns`"):
            plot(get_mixed_result(), ax=plt.subplots()[1])


@pytest.mark.slow
def test_the_manual_runs_as_written():
    manual, names = (Path(__file__).parents[2] / "docs" / "analysis.md").read_text(), {}
    for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(block, names)
    assert names["comparison"].index[0] == "full"
    assert names["filled"].notna().all(axis=None)
