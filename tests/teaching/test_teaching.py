import base64
import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from PIL import Image
from scipy import stats
from scipy.special import softmax

import crp_pymc as crp
from crp_pymc.teaching.seating import compute_seating_probabilities
from crp_pymc.teaching.sweeps import align_labels
from tests.support.cases import MAX_Z_SCORE

X = np.random.default_rng(0).normal(size=(30, 2)) * [1, 3] + [5, -2]
MEAN, KAPPA, DF, SCALE = np.array([4.0, -1.0]), 0.3, 4.5, np.array([[2.0, 0.5], [0.5, 6.0]])
FULL, KNOWN = crp.FullCovariance(MEAN, KAPPA, DF, SCALE), crp.KnownVariance(1.5, MEAN, 4.0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def make_fixed_model(base=KNOWN, partition=None, x=X):
    return crp.MixtureModel(x, partition=partition or crp.DirichletProcess(0.7), base=base, resolution=0)


def compute_known_predictive(others):
    variance = 1 / (1 / 4.0**2 + len(others) / 1.5**2)
    center = variance * (MEAN / 4.0**2 + others.sum(axis=0) / 1.5**2)
    return stats.multivariate_normal(center, variance + 1.5**2)


def compute_full_predictive(others, mean=MEAN, kappa=KAPPA, df=DF, scale=SCALE):
    residuals, kappa, df = others - mean, kappa + len(others), df + len(others) - 1
    total = residuals.sum(axis=0)
    scale = scale + residuals.T @ residuals - np.outer(total, total) / kappa
    return stats.multivariate_t(mean + total / kappa, scale * (kappa + 1) / (kappa * df), df)


def assert_decision(table, x, labels, row, compute_predictive, discount, alpha):
    others, other_labels = np.delete(x, row, axis=0), np.delete(labels, row)
    names, sizes = np.unique(other_labels, return_counts=True)
    log_likelihood = [
        compute_predictive(others[other_labels == name]).logpdf(x[row]) for name in [*names, -1]
    ]
    prior = np.append(sizes - discount, alpha + discount * len(names))
    assert list(table.index) == [*names, "new"]
    np.testing.assert_array_equal(table["size"], [*sizes, 0])
    np.testing.assert_allclose(table["prior_weight"], prior)
    np.testing.assert_allclose(table["likelihood"], np.exp(log_likelihood), rtol=1e-8)
    np.testing.assert_allclose(table["probability"], softmax(np.log(prior) + log_likelihood), rtol=1e-8)


@pytest.mark.parametrize(
    "base, compute_predictive", [(KNOWN, compute_known_predictive), (FULL, compute_full_predictive)]
)
@pytest.mark.parametrize("discount", [0, 0.4])
@pytest.mark.parametrize("n_tables", [3, 20])
@pytest.mark.parametrize("row", [0, 29])
def test_decision_matches_scipy(base, compute_predictive, discount, n_tables, row):
    # The labels have gaps, and the last row is a singleton.
    labels = np.append(2 * (np.arange(29) % n_tables), 1)
    decision = crp.gibbs_decision(make_fixed_model(base, crp.PitmanYor(0.7, discount)), row, labels)
    assert_decision(decision.table, X, labels, row, compute_predictive, discount, 0.7)
    assert decision.table.index[decision.tables[row]] == ("new" if row == 29 else 0)


def test_decision_from_a_result_uses_its_last_draw():
    x = X.copy()
    x[3, 1] = np.nan
    model = crp.MixtureModel(x, base=crp.FullCovariance(mean=MEAN))
    idata = model.sample_crp(5, tune=20, chains=2, random_seed=1, progressbar=False)
    last = {name: value.to_numpy()[-1, -1] for name, value in idata["posterior"].items()}
    x[3, 1] = idata["partitions"]["imputed"][-1, -1, 0]

    def compute_predictive(others):
        return compute_full_predictive(others, MEAN, last["kappa"], last["df"], np.diag(last["scale"]))

    labels = idata["partitions"]["z"].to_numpy()[-1, -1]
    assert_decision(crp.gibbs_decision(idata, 3).table, x, labels, 3, compute_predictive, 0, last["alpha"])


@pytest.mark.parametrize("d", [1, 2])
def test_decision_plot_shows_the_probabilities(d):
    model = make_fixed_model(crp.KnownVariance(1.0), crp.FiniteMixture(), X[:, :d])
    decision = crp.gibbs_decision(model, 4, ["a", "b", "$c"] * 10)
    axes = decision.plot()
    axes[0].figure.draw_without_rendering()
    product = decision.table["prior_weight"] * decision.table["likelihood"]
    np.testing.assert_allclose([bar.get_width() for bar in axes[3].patches], product / product.sum())


def test_decision_on_categorical_columns_matches_the_dirichlet_predictive():
    x = np.array([["a", "a", "b", "b"], ["a", "a", "a", "b"], ["b", "b", "a", "a"], ["b", "b", "b", "a"]])
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1), concentration=1)
    decision = crp.gibbs_decision(model, 0, [0, 0, 1, 1])
    expected = [(2 / 3) ** 3 / 3, (1 / 4) ** 3 / 2, (1 / 2) ** 4]
    np.testing.assert_allclose(decision.table["likelihood"], expected)
    assert decision.plot()[0].get_xlabel() == "row"


@pytest.mark.parametrize("prior", [crp.DirichletProcess(2), crp.PitmanYor(crp.Gamma(2, 2), 0.3)])
def test_sticks_give_the_prior_of_k(prior):
    rng, n, simulation_count = np.random.default_rng(1), 12, 3000
    k = [crp.simulate_sticks(prior, n, rng).n_clusters for _ in range(simulation_count)]
    exact = prior.prior_k(n)
    z_scores = (np.bincount(k, minlength=n + 1)[1:] / simulation_count - exact) / np.sqrt(
        exact * (1 - exact) / simulation_count
    )
    assert z_scores[exact > 0.01].abs().max() < MAX_Z_SCORE


def test_customers_lie_on_their_pieces():
    stick = crp.simulate_sticks(20, 200, random_seed=1)
    ends = np.cumsum(stick.weights)
    assert np.all((ends - stick.weights)[stick.labels] <= stick.positions)
    assert np.all(stick.positions < ends[stick.labels])
    assert sum(bar.get_width() for bar in stick.plot().patches) == pytest.approx(1)


@pytest.mark.parametrize("prior", [crp.PitmanYor(1.5, 0.2), crp.FiniteMixture(3, 0.5)])
def test_seating_probabilities_multiply_to_the_prior(prior):
    singletons_probability = np.prod(
        [compute_seating_probabilities(prior, np.arange(i))[-1] for i in range(4)]
    )
    one_table_probability = np.prod(
        [compute_seating_probabilities(prior, np.zeros(i, int))[0] for i in range(4)]
    )
    np.testing.assert_allclose([one_table_probability, singletons_probability], prior.prior_k(4)[[1, 4]])


def test_seating_plot_has_every_table_and_customer():
    ax = crp.plot_seating([7, 7, 2, 7, 9])
    assert [text.get_text() for text in ax.texts] == ["1", "3", "1"]
    assert len(ax.patches) == 3 + 5


def test_labels_are_aligned_with_the_reference():
    after = align_labels(np.array([2, 2, 2, 0, 0, 1]), np.array([0, 0, 5, 1, 1, 1]))
    assert list(after) == [2, 2, 1, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "animate",
    [
        lambda **options: crp.animate_arrivals(crp.DirichletProcess(), 3, **options),
        lambda **options: crp.animate_gibbs(make_fixed_model(), 2, **options),
    ],
)
def test_animations_play_in_jupyter(animate):
    html = animate(random_seed=1)._repr_html_()
    assert Image.open(io.BytesIO(base64.b64decode(re.search('base64,([^"]+)', html)[1]))).n_frames == 3
    assert animate(random_seed=1, controls=True)._repr_html_().count("data:image/png") == 3
    assert not plt.get_fignums()


@pytest.mark.parametrize("labels", [None, np.arange(120) // 60])
def test_repeated_rows_are_animated(labels):
    x = np.repeat(np.random.default_rng(0).normal(size=(40, 2)), 3, axis=0)
    with pytest.warns(crp.DataWarning, match="exact copies"):
        model = crp.MixtureModel(x)
    animation = crp.animate_gibbs(model, 2, labels=labels, random_seed=1)
    assert "3 frames" in animation._repr_html_()
    points = np.vstack([collection.get_offsets() for collection in animation.axes[0].collections])
    np.testing.assert_array_equal(np.unique(points, axis=0), np.unique(x, axis=0))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: crp.gibbs_decision(crp.MixtureModel(X), 0, [0] * 30), "leaves open: alpha"),
        (lambda: crp.gibbs_decision(make_fixed_model(), 30, [0] * 30), "less than 30"),
        (lambda: crp.gibbs_decision(make_fixed_model(), 0, [0, 1]), "each of the 30 rows"),
        (lambda: crp.gibbs_decision(make_fixed_model(), 0), "one table for each customer"),
        (lambda: crp.plot_seating([[0, 1]]), "select one draw"),
        (lambda: crp.plot_seating(range(500)), "at most 200"),
        (lambda: crp.simulate_sticks(crp.FiniteMixture(), 5), "no stick-breaking form"),
        (lambda: crp.simulate_sticks(crp.PitmanYor(1, 0.95), 100, 1), "Lower alpha or the discount"),
        (lambda: crp.animate_arrivals(1, fps=0), "`fps` must be a positive"),
        (lambda: crp.animate_gibbs(X), "must be a MixtureModel"),
        (lambda: crp.animate_gibbs(crp.MixtureModel(X[:, 0])), "two continuous columns, not 1"),
    ],
)
def test_invalid_input_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
