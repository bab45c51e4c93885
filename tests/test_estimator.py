"""DPGaussianMixture through scikit-learn's interface."""

import pickle
import signal

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import crp_pymc as crp
from crp_pymc.posterior.clustering.stability import has_predictive_converged
from crp_pymc.sampling.parallel import run_on_threads
from tests.support.cases import make_two_clusters

X, TRUTH = make_two_clusters()[:, None], np.repeat([0, 1], 100)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks_pass():
    results = check_estimator(
        crp.DPGaussianMixture(),
        expected_failed_checks={"check_sample_weight_equivalence_on_dense_data": "It shuffles the rows."},
    )
    assert sum(result["status"] == "passed" for result in results) > 30


def test_every_method():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(np.arange(200) % 9, X[::-1, 0] ** 2, np.nan)})
    estimator = crp.DPGaussianMixture(random_state=0)
    labels = estimator.fit_predict(frame[["a"]])
    assert estimator.converged_ and adjusted_rand_score(TRUTH, labels) == 1
    np.testing.assert_array_equal(estimator.predict(frame[["a"]]), labels)
    probabilities = estimator.predict_proba(pd.DataFrame({"a": [-4, 4, 1e6]}))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert probabilities.shape == (3, 2) and probabilities[0, labels[0]] > 0.99
    assert estimator.score(frame[["a"]]) == pytest.approx(crp.log_density(estimator.idata_, X).mean())
    rows, sampled_labels = estimator.sample(500)
    assert rows.shape == (500, 1) and rows[sampled_labels == labels[0]].mean() == pytest.approx(-4, abs=0.5)
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(restored.predict(frame[["a"]]), labels)
    assert estimator.fit(frame).sample(3)[0].shape == (3, 2)


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), crp.DPGaussianMixture(random_state=0))
    grid = {"dpgaussianmixture__partition": [crp.FiniteMixture(1e-150), crp.DirichletProcess()]}
    search = GridSearchCV(pipeline, grid, cv=KFold(2, shuffle=True, random_state=0)).fit(X)
    assert search.best_index_ == 1
    assert adjusted_rand_score(TRUTH, search.predict(X)) == 1


def test_fit_predict_equals_predict_and_is_a_copy():
    faithful, estimator = crp.datasets.load("faithful"), crp.DPGaussianMixture(merge=False, random_state=0)
    labels = estimator.fit_predict(faithful)
    np.testing.assert_array_equal(labels, estimator.predict(faithful))
    assert not np.shares_memory(labels, estimator.labels_)


@pytest.mark.filterwarnings("error")
def test_masked_cells_are_missing_and_k_raises_no_warning():
    x = np.c_[X, np.random.default_rng(0).normal(size=200)]
    x[::7, 1] = 1e6
    estimator = crp.DPGaussianMixture(random_state=0).fit(masked := np.ma.masked_equal(x, 1e6))
    np.testing.assert_array_equal(np.isnan(estimator.idata_["observed_data"]["x"]), masked.mask)
    np.testing.assert_array_equal(
        estimator.score_samples(masked), estimator.score_samples(masked.filled(np.nan))
    )


def test_an_interrupt_is_raised_and_leaves_no_result(monkeypatch):
    def interrupt(chains, segments, core_count, on_progress):
        def raise_signal(completed):
            signal.raise_signal(signal.SIGINT)

        return run_on_threads(chains, segments, core_count, raise_signal)

    monkeypatch.setattr("crp_pymc.sampling.driver.run_on_threads", interrupt)
    estimator = crp.DPGaussianMixture(draws=50_000, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        estimator.fit(X)
    assert not hasattr(estimator, "converged_")


def test_components_merge_except_under_binders_loss():
    rng = np.random.default_rng(0)
    x = np.r_[rng.lognormal(0, 0.8, 300), rng.normal(25, 2, 150)][:, None]
    assert crp.DPGaussianMixture(random_state=0).fit(x).n_clusters_ == 2
    assert crp.DPGaussianMixture(loss="binder", random_state=0).fit(x).n_clusters_ > 2
    assert crp.DPGaussianMixture(loss="binder", n_clusters=2, random_state=0).fit(x).n_clusters_ == 2
    with pytest.raises(ValueError, match="`merge`"):
        crp.DPGaussianMixture(merge="no").fit(x)


def test_text_columns_types_and_weights_reach_the_model():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.array(["no", "yes"])[TRUTH], "c": np.arange(200) % 3})
    estimator = crp.DPGaussianMixture(column_types={"c": "count"}, random_state=0)
    assert adjusted_rand_score(TRUTH, estimator.fit_predict(frame, sample_weight=1 + 2 * TRUTH)) == 1
    summary = estimator.clustering_.summary
    assert summary["mode[b]"].tolist() == ["yes", "no"]
    np.testing.assert_allclose(summary["weight"], [0.75, 0.25], atol=0.03)
    assert estimator.predict(pd.DataFrame({"a": np.nan, "b": ["no", "yes"], "c": 1})).tolist() == [1, 0]
    assert set(estimator.sample(50)[0][:, 1]) == {"no", "yes"}


def test_a_run_that_is_too_short_warns():
    with pytest.warns(ConvergenceWarning):
        assert not crp.DPGaussianMixture(draws=5, tune=0, random_state=0).fit(X).converged_


def test_a_chain_with_other_labels_has_not_converged():
    idata = crp.MixtureModel(X).sample_crp(random_seed=0)
    assert has_predictive_converged(idata, TRUTH)
    idata["partitions"]["z"][0] = 0
    assert not has_predictive_converged(idata, TRUTH)


@pytest.mark.slow
def test_a_rare_cluster_among_many_rows_is_found():
    rng = np.random.default_rng(0)
    truth = np.where(np.arange(50_000) < 50, 4, rng.integers(4, size=50_000))
    x = rng.normal(0, 5, (5, 10))[truth] + rng.normal(size=(50_000, 10))
    estimator = crp.DPGaussianMixture(loss="binder", random_state=0).fit(x)
    assert estimator.converged_
    np.testing.assert_array_equal(estimator.labels_ == estimator.labels_[0], truth == 4)
