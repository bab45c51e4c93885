"""The public PyMC distributions, against SciPy and against their own draws."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import logsumexp

import crp_pymc as crp
from tests.support.cases import MAX_Z_SCORE
from tests.support.pymc_references import (
    INTERPRETED,
    compute_collapsed_logpdf,
    compute_crp_logp,
    evaluate,
    interpreted,  # noqa: F401
)

pytestmark = pytest.mark.usefixtures("interpreted")

LABELS = np.array([5, 0, 5, 5, 2, 0, 5])
SCALE = np.array([[0.8, 0.3, 0.1], [0.3, 0.6, 0.0], [0.1, 0.0, 1.1]])
BASES = {
    "full": {"kappa": 0.4, "df": 6.5, "scale": SCALE},
    "diagonal": {"kappa": 0.4, "df": 6.5, "scale": np.diag(SCALE)},
    "spherical": {"kappa": 0.4, "df": 6.5, "scale": 0.7},
    "known": {"sigma": 0.6, "mean_sigma": 1.7},
}
PARTITIONS = {
    "dp": (lambda n: crp.CRP.dist(1.7, n=n), crp.DirichletProcess(1.7)),
    "py": (lambda n: crp.CRP.dist(0.5, 0.3, n=n), crp.PitmanYor(0.5, 0.3)),
    "finite": (lambda n: crp.FiniteCRP.dist(2.0, 0.7, n=n), crp.FiniteMixture(2.0, 0.7)),
}


def compute_max_z_score(independent_draws, expected):
    standard_error = independent_draws.std(axis=0) / np.sqrt(len(independent_draws))
    return np.max(np.abs(independent_draws.mean(axis=0) - expected) / standard_error)


@pytest.mark.parametrize("discount", [0.0, 0.3])
def test_crp_logp_is_the_product_of_the_predictive_probabilities(discount):
    logp = pm.logp(crp.CRP.dist(1.7, discount, n=7), LABELS)
    assert evaluate(logp) == pytest.approx(compute_crp_logp(LABELS, 1.7, discount))


@pytest.mark.parametrize("kind", PARTITIONS)
def test_logp_sums_to_one_over_partitions_and_draws_follow_it(kind):
    create, prior = PARTITIONS[kind]
    partitions = np.array(
        [z for z in product(range(4), repeat=4) if all(z[i] <= max(z[:i], default=-1) + 1 for i in range(4))]
    )
    p = np.exp(evaluate(pm.logp(create(4), partitions)))
    assert p.sum() == pytest.approx(1)
    assert np.bincount(partitions.max(axis=1), p) == pytest.approx(prior.prior_k(4).to_numpy())
    draws = pm.draw(create(4), 3000, random_seed=1)
    assert compute_max_z_score((draws[:, None] == partitions).all(axis=2), p) < MAX_Z_SCORE


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_is_impossible(label):
    assert evaluate(pm.logp(crp.CRP.dist(1.0, n=3), [0, label, 0])) == -np.inf


def test_crp_takes_its_length_from_dims_and_starts_at_a_possible_point():
    with pm.Model(coords={"row": list("abcde")}) as model:
        z = crp.CRP("z", pm.LogNormal("alpha"), dims="row")
    assert pm.draw(z).shape == (5,)
    assert np.isfinite(model.compile_logp()(model.initial_point()))
    assert pm.draw(crp.CRP.dist(1.0, shape=(2, 5))).shape == (2, 5)


@pytest.mark.parametrize("family", BASES)
@pytest.mark.parametrize("d", [1, 3])
def test_collapsed_logp_matches_scipy(family, d):
    rng = np.random.default_rng(0)
    x, loc, mean = rng.normal(size=(7, d)), rng.normal(size=(7, d)), rng.normal(size=d)
    base = {name: np.asarray(value)[(slice(d),) * np.ndim(value)] for name, value in BASES[family].items()}
    logp = pm.logp(crp.CollapsedMixture.dist(LABELS, family, mean=mean, loc=loc, **base), x)
    assert evaluate(logp) == pytest.approx(compute_collapsed_logpdf(x - loc, LABELS, family, mean, **base))


def test_collapsed_logp_takes_a_vector_and_is_accurate_at_a_large_offset():
    x = np.random.default_rng(0).normal(size=7)
    base = {"kappa": 0.4, "df": 3.0, "scale": 0.5}
    logp = pm.logp(crp.CollapsedMixture.dist(LABELS, mean=1e9, **base), x + 1e9)
    expected = compute_collapsed_logpdf(x[:, None], LABELS, "diagonal", np.zeros(1), **base)
    assert evaluate(logp) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("family", BASES)
def test_collapsed_gradient_matches_finite_differences(family):
    rng = np.random.default_rng(0)
    values = {"x": rng.normal(size=(7, 3)), "mean": rng.normal(size=3)} | BASES[family]
    if family == "full":
        values["scale"] = np.diag(SCALE)
    inputs = {name: pt.tensor(name, shape=np.shape(value)) for name, value in values.items()}
    parameters = {name: tensor for name, tensor in inputs.items() if name != "x"}
    logp = pm.logp(crp.CollapsedMixture.dist(LABELS, family, **parameters), inputs["x"])
    f = pytensor.function([*inputs.values()], [logp, *pt.grad(logp, [*inputs.values()])], mode=INTERPRETED)
    for (name, value), gradient in zip(values.items(), f(**values)[1:], strict=True):
        step = 1e-6 * rng.normal(size=np.shape(value))
        change = f(**values | {name: value + step})[0] - f(**values | {name: value - step})[0]
        assert 2 * np.sum(gradient * step) == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize("family", BASES)
def test_collapsed_draws_have_the_right_moments(family):
    base = BASES[family] | ({} if family == "known" else {"df": 12.0})
    dist = crp.CollapsedMixture.dist([3, 3, 0], family, mean=[1.0, 2, 3], loc=10.0, **base)
    x = pm.draw(dist, 1500, random_seed=1).reshape(-1, 9) - np.tile([11, 12, 13], 3)
    if family == "known":
        within, kappa = 0.6**2 * np.eye(3), (0.6 / 1.7) ** 2
    else:
        within, kappa = SCALE / 8 if family == "full" else np.eye(3) * base["scale"] / 10, 0.4
    together = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    assert compute_max_z_score(x, 0) < MAX_Z_SCORE
    assert (
        compute_max_z_score(x[:, :, None] * x[:, None], np.kron(np.eye(3) + together / kappa, within))
        < MAX_Z_SCORE
    )


@pytest.mark.parametrize(("alpha", "discount"), [(5.0, 0.0), (0.003, 0.0), (0.5, 0.3), (0.01, 0.95)])
def test_stick_weights_are_finite_sum_to_one_and_break_by_beta_fractions(alpha, discount):
    with pm.Model():
        log_weights = crp.stick_breaking("w", alpha, 10, discount=discount)
    draws = pm.draw(log_weights, 1000, random_seed=1)
    assert np.isfinite(draws).all()
    assert logsumexp(draws, axis=1) == pytest.approx(0, abs=1e-12)
    fractions = np.exp(draws - np.logaddexp.accumulate(draws[:, ::-1], axis=1)[:, ::-1])[:, :-1]
    expected = stats.beta(1 - discount, alpha + discount * np.arange(1, 10)).mean()
    assert compute_max_z_score(fractions.mean(axis=1), expected.mean()) < MAX_Z_SCORE


def create_collapsed(z=LABELS, family="full", **changes):
    return crp.CollapsedMixture.dist(z, family, **{"kappa": 1.0, "df": 4.0, "scale": 1.0} | changes)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: crp.CRP("z", 1.0), "number of rows"),
        (lambda: crp.CRP("z", 1.0, n=0), "`n` must be"),
        (lambda: crp.CRP("z", 1.0, n=3, shape=4), "Make them agree"),
        (lambda: crp.CRP("z", -1.0, n=3), "`alpha` must be a positive"),
        (lambda: crp.CRP("z", crp.Gamma(1, 1), n=3), "pass a PyMC variable"),
        (lambda: crp.CRP("z", 1.0, 1.0, n=3), "`discount` must be"),
        (lambda: crp.FiniteCRP("z", rate=0, n=3), "`rate` must be"),
        (lambda: crp.stick_breaking("w", 1.0, 1), "`truncation` must be"),
        (lambda: create_collapsed(family="round"), "`family` must be"),
        (lambda: create_collapsed(family="known"), "takes exactly"),
        (lambda: create_collapsed(z=[0.5, 1.0]), "integer labels"),
        (lambda: create_collapsed(shape=(6,)), "one row for each"),
        (lambda: create_collapsed(shape=(7, 2), mean=np.zeros(3)), "`mean` has shape"),
        (lambda: create_collapsed(shape=(7, 6)), "`df` must exceed 5"),
        (lambda: create_collapsed(scale=np.ones((2, 2))), "positive definite"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        build()
