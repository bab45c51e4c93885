"""PyMC's predictive sampling and pointwise log likelihood, against enumeration and against real refits."""

import subprocess
import sys
from functools import cache
from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from crp_pymc.pymc_backend.graphs import disable_compilation
from tests.support import enumeration
from tests.support.cases import BASES as BASE_CLASSES
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score
from tests.support.pymc_references import (
    compute_log_likelihood,
    create_regression,
    interpreted,  # noqa: F401
    predict,
    sample,
    simulate_regression,
)

# This warning would tell users to resample the fitted labels.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::pymc.exceptions.ImplicitFreezeWarning")]

X = np.array([[-1.0, 0.4], [-0.6, 0.9], [1.8, -1.1]])
MEAN = np.array([0.2, -0.1])
BASES = {
    "full": {"kappa": 0.3, "df": 4.0, "scale": np.array([[0.8, 0.4], [0.4, 0.6]])},
    "diagonal": {"kappa": 0.3, "df": 3.0, "scale": np.array([0.8, 0.5])},
    "spherical": {"kappa": 0.3, "df": 3.0, "scale": 0.6},
    "known": {"sigma": 0.5, "mean_sigma": 1.5},
}
PARTITIONS = {
    "dp": {"kind": "dp", "alpha": 0.8},
    "py": {"kind": "py", "alpha": 0.5, "discount": 0.4},
    "finite": {"kind": "finite", "rate": 2.0, "gamma": 0.7},
}
OTHER_CASES = [("diagonal", "finite"), ("spherical", "dp"), ("known", "py")]
CASES = [("full", "py"), *OTHER_CASES]


def get_oracle(family, partition):
    return PARTITIONS[partition], {"kind": family, "mean": MEAN} | BASES[family]


def add_labels(partition, n):
    params = {name: value for name, value in PARTITIONS[partition].items() if name != "kind"}
    return (crp.FiniteCRP if partition == "finite" else crp.CRP)("z", **params, n=n)


def create_model(family, partition, x=X):
    with pm.Model() as model:
        observed = x if np.isnan(x).any() else pm.Data("data", x)
        z = add_labels(partition, len(x))
        crp.CollapsedMixture("x", z, family, mean=MEAN, observed=observed, **BASES[family])
    return model


@cache
def sample_case(family, partition):
    return sample(create_model(family, partition), 400, tune=5, crp_gibbs={"sweeps": 3})


def integrate(log_density, lower, upper):
    """Return the probability of a box, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(5)
    half = (np.array(upper) - lower) / 2
    return half.prod() * sum(
        weights[[*index]].prod() * np.exp(log_density(lower + half * (1 + nodes[[*index]])))
        for index in product(range(5), repeat=len(half))
    )


def is_inside(values, lower, upper):
    return ((lower < values) & (values < upper)).all(axis=-1)


def assert_matches_predictive(rows, oracle):
    """Compare boxes around both groups of rows, and one that only a new component is likely to reach."""
    for box in ([-1.5, 0], [-0.3, 1.2]), ([0.8, -1.5], [2.2, -0.3]), ([0.5, 0.5], [2.5, 2.5]):
        expected = integrate(lambda row: enumeration.log_predictive(X, row, *oracle), *box)
        for index in (0, -1):
            assert compute_mean_z_score(is_inside(rows[:, :, index], *box), expected) < MAX_Z_SCORE
        assert compute_mean_z_score(is_inside(rows, *box).mean(axis=-1), expected) < MAX_Z_SCORE


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("family", "partition"), CASES)
def test_replicates_and_predictions_match_the_enumerated_predictive(family, partition):
    model, trace = create_model(family, partition), sample_case(family, partition)
    replicates = predict(model, trace)["x"].to_numpy()
    model.set_data("data", np.zeros((40, 2)))
    predictions = predict(model, trace, predictions=True)["x"].to_numpy()
    assert predictions.shape == (2, 400, 40, 2)
    assert_matches_predictive(
        np.concatenate([replicates, predictions], axis=2), get_oracle(family, partition)
    )


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("family", "partition"), [("known", "py"), ("diagonal", "finite")])
def test_two_new_rows_have_the_enumerated_joint_distribution(family, partition):
    model, oracle = create_model(family, partition), get_oracle(family, partition)
    evidence = logsumexp(enumeration.compute_log_joints(X, *oracle))

    def log_density(pair):
        rows = np.vstack([X, np.column_stack([pair, [np.nan, np.nan]])])
        return logsumexp(enumeration.compute_log_joints(rows, *oracle)) - evidence

    model.set_data("data", np.zeros((200, 2)))
    first_column = predict(model, sample_case(family, partition))["x"].to_numpy()[..., 0]
    box = [0.2, 0.2], [1.4, 1.4]
    fractions = is_inside(first_column.reshape(2, 400, -1, 2), *box).mean(axis=-1)
    assert compute_mean_z_score(fractions, integrate(log_density, *box)) < MAX_Z_SCORE


@pytest.mark.parametrize("form", ["crp", "stick_breaking", "marginal"])
def test_each_form_gives_the_enumerated_predictive_and_leave_one_out_densities(form, request):
    if form != "marginal":
        request.getfixturevalue("interpreted")
    oracle, base = get_oracle("full", "dp"), BASE_CLASSES["full"](MEAN, **BASES["full"])
    model = crp.MixtureModel(X, partition=crp.DirichletProcess(0.8), base=base, resolution=0).to_pymc(form)
    trace = sample(model, 3000 if form == "marginal" else 500, tune=500 if form == "marginal" else 5)
    assert_matches_predictive(predict(model, trace)["x"].to_numpy(), oracle)
    log_likelihood = compute_log_likelihood(model, trace)["x"]
    assert log_likelihood.dims == ("chain", "draw", "obs")
    for i in range(len(X)):
        expected = enumeration.log_predictive(np.delete(X, i, axis=0), X[i], *oracle)
        assert compute_mean_z_score(np.exp(expected - log_likelihood[..., i]), 1) < MAX_Z_SCORE


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize(("family", "partition"), CASES)
def test_log_likelihood_is_leave_one_out_for_fitted_rows_and_predictive_for_others(family, partition):
    model, oracle = create_model(family, partition), get_oracle(family, partition)
    trace = sample_case(family, partition).isel(chain=[0], draw=slice(12))
    fitted = compute_log_likelihood(model, trace)["x"].to_numpy()[0]
    model.set_data("data", new := X[::-1] + [0.0, 0.3])
    held_out = compute_log_likelihood(model, trace)["x"].to_numpy()[0]
    for (draw, z), i in product(enumerate(trace["posterior"]["z"].to_numpy()[0]), range(len(X))):
        others = np.delete(X, i, axis=0), np.delete(z, i)
        assert fitted[draw, i] == pytest.approx(
            logsumexp(enumeration.compute_assignment_log_joints(*others, X[i], *oracle))
        )
        assert held_out[draw, i] == pytest.approx(
            logsumexp(enumeration.compute_assignment_log_joints(X, z, new[i], *oracle))
        )


@pytest.mark.usefixtures("interpreted")
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("family", BASES)
def test_log_likelihood_counts_only_observed_cells(family):
    x = np.vstack([X, [np.nan, 0.5], [np.nan, np.nan]])
    model, oracle = create_model(family, "dp", x), get_oracle(family, "dp")
    trace = sample(model, 6, tune=3, chains=1)
    values = compute_log_likelihood(model, trace)["x_observed"].to_numpy()[0]
    assert values.shape == (6, 4)
    for draw, i in product(range(6), range(4)):
        completed, z = (np.delete(trace["posterior"][name][0, draw].to_numpy(), i, 0) for name in "xz")
        assert values[draw, i] == pytest.approx(
            logsumexp(enumeration.compute_assignment_log_joints(completed, z, x[i], *oracle))
        )
    assert predict(model, trace)["x_observed"].shape == (1, 6, 7)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_the_log_likelihood_of_explicit_components_sums_out_labels_and_missing_cells(family):
    x = np.vstack([X, [np.nan, 0.5]])
    base = BASE_CLASSES[family](MEAN, **BASES[family])
    model = crp.MixtureModel(x, base=base, resolution=0).to_pymc("stick_breaking")
    trace = sample(model, 3, tune=2, chains=1)
    draws, values = trace["posterior"], compute_log_likelihood(model, trace)["x_observed"].to_numpy()[0]
    normal = stats.norm(draws["cluster_mean"][0, :, :, 1], draws["cluster_sd"][0, :, :, 1])
    assert values[:, 3] == pytest.approx(logsumexp(draws["log_weights"][0] + normal.logpdf(0.5), axis=1))


def create_two_mixtures():
    with pm.Model() as model:
        z = crp.CRP("z", 1e-3, n=4)
        for name, sign in (("first", 1), ("second", -1)):
            values = sign * np.array([-9.1, -8.9, 9.1, 8.9])
            crp.CollapsedMixture(name, z, "known", sigma=0.2, mean_sigma=9, observed=values)
    return model


@pytest.mark.usefixtures("interpreted")
def test_mixtures_that_share_labels_share_those_of_new_rows_and_leave_out_only_their_own_value():
    model = create_two_mixtures()
    trace = sample(model, 20, tune=2, chains=1, initvals={"z": np.array([0, 0, 1, 1])})
    replicates = predict(model, trace)
    assert np.abs(replicates["first"].to_numpy() + replicates["second"].to_numpy()).max() < 2
    assert 0.2 < np.mean(replicates["first"][..., 0] > 0) < 0.8
    base = {"kind": "known", "mean": 0, "sigma": 0.2, "mean_sigma": 9}
    pair, other = (enumeration.log_marginal(np.array(v), base) for v in ([[-9.1], [-8.9]], [[-8.9]]))
    assert compute_log_likelihood(model, trace)["first"][..., 0].to_numpy() == pytest.approx(pair - other)


@pytest.mark.usefixtures("interpreted")
def test_labels_that_are_data_select_the_components_of_new_rows():
    with pm.Model() as model:
        group, mean = pm.Data("group", [4, 4, 7, 7]), pm.Normal("mean", 0, 1e-3)
        values = np.array([-9.1, -8.9, 9.1, 8.9])
        crp.CollapsedMixture("y", group, "known", mean=mean, sigma=0.2, mean_sigma=9, observed=values)
    trace = sample(model, 150, tune=10, chains=1)
    model.set_data("group", [7, 4, 0])
    y = predict(model, trace, predictions=True)["y"].to_numpy()[0]
    assert y[:, :2].mean(axis=0) == pytest.approx([9, -9], abs=0.1)
    assert 7 < y[:, 2].std() < 11


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("partition", PARTITIONS)
def test_predictive_crp_continues_the_partition(partition):
    z, prior = np.array([2, 2, 0, 2]), PARTITIONS[partition]
    with pm.Model() as model:
        crp.PredictiveCRP("new_z", add_labels(partition, 4), n=2)
    new_z = predict(model, az.from_dict({"posterior": {"z": np.tile(z, (1, 3000, 1))}}), var_names="new_z")
    pairs = [(a, b) for a, b in product([0, 2, 4, 5], repeat=2) if 5 not in (a, b) or {a, b} == {4, 5}]
    drawn = new_z["new_z"].to_numpy()
    assert {*map(tuple, drawn[0].tolist())} <= {*pairs}
    drawn = np.where((drawn == [5, 4]).all(axis=-1, keepdims=True), [4, 5], drawn)
    for pair in set(pairs) - {(5, 4)}:
        sizes = [np.unique(labels, return_counts=True)[1] for labels in (np.append(z, pair), z)]
        expected = np.exp(np.subtract(*(enumeration.log_prior(s, prior) for s in sizes)))
        assert compute_mean_z_score((drawn == pair).all(axis=-1), expected) < MAX_Z_SCORE


@pytest.mark.usefixtures("interpreted")
def test_prior_draws_ignore_the_data_also_after_sampling_and_when_used_as_a_trace():
    model = create_model("known", "dp", X + 100)
    sample(model, 5, tune=0, chains=1)
    prior = pm.sample_prior_predictive(300, model=model, random_seed=1)
    for x in prior["prior_predictive"]["x"], predict(model, prior["prior"].to_dataset())["x"]:
        assert stats.kstest(x[0, :, 0, 0], stats.norm(0.2, np.hypot(0.5, 1.5)).cdf).pvalue > 1e-5


@pytest.mark.usefixtures("interpreted")
def test_a_model_built_for_other_rows_reads_the_trace():
    predictions = predict(create_model("full", "py", np.zeros((30, 2))), sample_case("full", "py"))
    assert_matches_predictive(predictions["x"].to_numpy(), get_oracle("full", "py"))


@pytest.mark.usefixtures("interpreted")
def test_a_trace_that_holds_too_little_is_refused():
    model, draws = create_model("full", "py"), sample_case("full", "py")["posterior"].to_dataset()
    with pytest.raises(ValueError, match="lacks the `<name>_state` variable"):
        predict(model, draws.drop_vars("x_state"))
    with model:
        steps = [crp.CRPGibbs(model["z"]), pm.Metropolis(model["x_state"])]
    with pytest.raises(ValueError, match="general sampler was assigned"):
        predict(model, sample(model, 5, tune=0, chains=1, step=steps))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("form", ["crp", "stick_breaking", "marginal"])
def test_a_result_of_sample_crp_is_refused_as_a_trace(form):
    model = crp.MixtureModel(X)
    result = model.sample_crp(5, tune=0, chains=1, progressbar=False)
    with pytest.raises(ValueError, match="use crp.sample_posterior_predictive"):
        predict(model.to_pymc(form), result)


@pytest.mark.usefixtures("interpreted")
def test_the_crp_form_stores_no_rows_and_refuses_to_predict_from_replaced_ones():
    base = BASE_CLASSES["known"](mean=MEAN, **BASES["known"])
    model = crp.MixtureModel(X, partition=crp.DirichletProcess(0.8), base=base, resolution=0).to_pymc("crp")
    assert sample(model, 3, tune=0, chains=1)["posterior"]["x_state"].shape == (1, 3, 2)
    replaced = pm.observe(model, {"x": X + 1})
    with pytest.raises(ValueError, match="were replaced"):
        predict(replaced, sample(replaced, 3, tune=0, chains=1))


@pytest.fixture(scope="module")
def regression():
    x, y = simulate_regression(100, seed=0)
    return x, y, sample(create_regression(x, y), 1000, tune=500)


def test_regression_predictions_are_calibrated_and_bimodal(regression):
    (x, y, trace), (new_x, new_y) = regression, simulate_regression(1000, seed=1)
    model = create_regression(x, y)
    model.set_data("x", new_x)
    predictions = predict(model, trace, predictions=True)["y"].to_numpy().reshape(-1, 1000)
    lower, upper = np.quantile(predictions, [0.05, 0.95], axis=0)
    coverage, errors = np.mean((lower < new_y) & (new_y < upper)), np.abs(predictions - 2 * new_x)
    print(f"coverage {coverage:.3f}")
    assert 0.87 <= coverage <= 0.93
    assert np.mean(errors < 1) < 0.02 < 0.85 < np.mean(np.abs(errors - 3) < 1)


def test_loo_prefers_the_mixture_to_normal_errors(regression):
    x, y, trace = regression
    with pm.Model() as normal:
        mu = pm.Normal("intercept", 0, 5) + pm.Normal("slope", 0, 5) * x
        pm.Normal("y", mu, pm.HalfNormal("sigma", 5), observed=y)
    traces = {"mixture": (create_regression(x, y), trace.copy()), "normal": (normal, sample(normal, 1000))}
    table = az.compare(
        {name: pm.compute_log_likelihood(t, model=m, progressbar=False) for name, (m, t) in traces.items()}
    )
    print(table)
    assert table.index[0] == "mixture"
    assert abs(table["elpd_diff"]["normal"]) > 4 * table["dse"]["normal"]


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_agrees_with_refits_without_each_of_30_rows():
    x, y = simulate_regression(30, seed=0)
    model = create_regression(x, y)
    trace = pm.compute_log_likelihood(sample(model, 1000), model=model, progressbar=False)
    loo, inverse = az.loo(trace, pointwise=True), np.exp(-trace["log_likelihood"]["y"].to_numpy())
    with create_regression(x[1:], y[1:], mutable_y=True) as model:
        steps = [pm.NUTS([model["slope"], model["alpha"]]), crp.CRPGibbs(model["z"])]
    differences, errors = [], []
    for i in range(30):
        pm.set_data({"x": np.delete(x, i), "y_data": np.delete(y, i)}, model=model)
        with disable_compilation():
            refit = sample(model, 300, tune=100, chains=1, step=list(steps), random_seed=i)
            pm.set_data({"x": x[[i]], "y_data": y[[i]]}, model=model)
            density = np.exp(compute_log_likelihood(model, refit)["y"].to_numpy()[..., 0])
        differences.append(float(loo.elpd_i[i]) - np.log(density.mean()))
        errors.append(np.hypot(*(compute_mcse(v) / v.mean() for v in (density, inverse[..., i]))))
    z_scores = np.abs(differences) / errors
    print(f"LOO {loo.elpd:.2f}, less refits {sum(differences):.2f}, largest z {z_scores.max():.1f}")
    assert z_scores.max() < MAX_Z_SCORE
    assert abs(sum(differences)) < 0.5


PREDICT_IN_A_NEW_PROCESS = """
import sys, numpy as np, xarray as xr
from tests.support.pymc_references import create_regression, predict

trace, model = xr.load_datatree(sys.argv[1]), create_regression(np.arange(3.0), np.zeros(3))
np.save(sys.argv[2], predict(model, trace, predictions=True)["y"])
"""


def test_a_saved_trace_predicts_in_a_new_process(regression, tmp_path):
    x, y, trace = regression
    trace.to_netcdf(tmp_path / "trace.nc")
    arguments = [tmp_path / "trace.nc", tmp_path / "y.npy"]
    subprocess.run([sys.executable, "-c", PREDICT_IN_A_NEW_PROCESS, *arguments], check=True)
    model = create_regression(x, y)
    model.set_data("x", np.arange(3.0))
    assert np.load(tmp_path / "y.npy") == pytest.approx(predict(model, trace)["y"].to_numpy())


@pytest.mark.parametrize("form", ["crp", "stick_breaking", "marginal"])
def test_replicates_of_the_galaxies_agree_with_those_of_the_package(form):
    model = crp.MixtureModel(crp.datasets.load("galaxies"))
    reference = model.sample_crp(500, thin=10, cores=1, random_seed=2, progressbar=False)
    expected = crp.sample_posterior_predictive(reference, max_draws=2000, random_seed=3)
    expected = expected["posterior_predictive"]["x"].to_numpy()[..., 0]
    pymc_model = model.to_pymc(form)
    # The manual's settings. Without them a chain can diverge in most draws, and then its MCSE is invalid.
    nuts = {"target_accept": 0.9, "adaptation": "draw_diag"}
    options = {"nuts_sampler": "nutpie", "nuts": nuts} if form == "marginal" else {}
    actual = predict(pymc_model, sample(pymc_model, 1000, **options))["x"].to_numpy()[..., 0]
    statistics = [lambda x, cut=cut: (x < cut).mean(axis=-1) for cut in (0, 12e3, 19e3, 21e3, 24e3, 30e3)]
    statistics += [lambda x, cut=cut: x.mean(axis=-1) < cut for cut in (20e3, 20.8e3, 21.6e3)]
    z_scores = []
    for statistic in statistics:
        pair = statistic(actual), statistic(expected)
        z_scores.append(abs(pair[0].mean() - pair[1].mean()) / np.hypot(*map(compute_mcse, pair)))
    print(form, f"largest z {max(z_scores):.2f}", np.quantile(actual.mean(axis=-1), [0.025, 0.975]))
    assert max(z_scores) < MAX_Z_SCORE
