"""The package's summaries of the trace of a user's own model."""

import numpy as np
import pymc as pm
import pytest

import crp_pymc as crp
from crp_pymc.pymc_backend.graphs import disable_compilation
from tests.support.pymc_references import sample

GROUPS = np.array([0, 0, 0, 0, 1, 1])


@pytest.fixture(scope="module")
def trace():
    with disable_compilation(), pm.Model(coords={"row": list("abcdef")}) as model:
        for name, values in (("split", 18 * GROUPS - 9), ("joined", np.zeros(6))):
            z = crp.CRP(name, 1e-4, dims="row")
            crp.CollapsedMixture(f"{name}_y", z, "known", sigma=0.2, mean_sigma=9, observed=values)
        return sample(model, 20, tune=5)


def test_each_summary_reads_the_variable_that_var_name_selects(trace):
    clusters = crp.cluster(trace, var_name="split")
    assert np.array_equal(clusters.labels, GROUPS)
    assert list(clusters.membership.index) == list("abcdef")
    assert "2 clusters" in repr(clusters)
    assert crp.cluster(trace, var_name="joined").n_clusters == 1
    assert np.array_equal(crp.similarity_matrix(trace, var_name="split"), GROUPS[:, None] == GROUPS)
    assert list(crp.compare_k({"a": trace, "b": trace}, var_name="split").p_k.index) == [2]


@pytest.mark.parametrize("name", ["plot_similarity", "plot_k", "plot_k_trace"])
def test_each_plot_of_labels_needs_only_var_name(trace, name):
    assert np.ravel(getattr(crp, name)(trace, var_name="split"))[0].has_data()
    with pytest.raises(ValueError, match="several label variables"):
        getattr(crp, name)(trace)


def test_what_needs_the_data_names_mixture_model(trace):
    clusters = crp.cluster(trace, var_name="split")
    for call in (
        clusters.predict,
        lambda rows: crp.log_density(trace, rows),
        lambda _: crp.plot_clusters(clusters),
    ):
        with pytest.raises(ValueError, match="MixtureModel"):
            call([0.0])
