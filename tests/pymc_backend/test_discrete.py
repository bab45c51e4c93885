"""Categorical, count and multinomial columns and point masses in the PyMC forms, against enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import crp_pymc as crp
from crp_pymc.diagnostics import compute_mcse
from tests.support import enumeration
from tests.support.cases import MAX_Z_SCORE, assert_matches_p_k, compute_mean_z_score
from tests.support.pymc_references import (
    compute_log_likelihood,
    interpreted,  # noqa: F401
    predict,
    sample,
)
from tests.support.tables import PARTITION, TABLE_CASES, compute_exact_p_k

pytestmark = pytest.mark.slow

DISCRETE_CASES = ["categorical", "count", "multinomial"]


def assert_matches_leave_one_out(case, log_likelihood):
    """The posterior mean of the inverse of a row's value is the inverse of its exact predictive density."""
    evidence = logsumexp(case.compute_log_joints(case.frame))
    for i in (0, 3):
        expected = evidence - logsumexp(compute_log_joints_without(case, i))
        assert compute_mean_z_score(np.exp(expected - log_likelihood[..., i]), 1) < MAX_Z_SCORE


def compute_log_joints_without(case, i):
    return case.compute_log_joints(case.frame.drop(index=i))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", [*DISCRETE_CASES, "mixed"])
def test_the_logp_of_the_crp_form_is_the_enumerated_joint_density(name):
    case = TABLE_CASES[name]
    if name == "mixed":
        case = type(case)(tuple(c for c in case.columns if c not in ("height", "income")), case.concentration)
    model = case.create_model().to_pymc("crp")
    logp, point = model.compile_logp([model["z"], model["x"]]), model.initial_point()
    actual = [logp(point | {"z": z}) for z in enumeration.enumerate_partitions(6)]
    assert actual == pytest.approx(case.compute_log_joints(case.frame))


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("name", DISCRETE_CASES)
def test_the_log_likelihood_of_the_crp_form_is_leave_one_out(name):
    case = TABLE_CASES[name]
    model, frame = case.create_model().to_pymc("crp"), case.frame
    trace = sample(model, 2, tune=2, chains=1)
    for z, actual in zip(
        trace["posterior"]["z"][0], compute_log_likelihood(model, trace)["x"][0], strict=True
    ):
        others = [(frame.drop(index=i), np.delete(z.to_numpy(), i), frame.iloc[[i]]) for i in range(6)]
        expected = [case.compute_log_predictive(*arguments) for arguments in others]
        assert actual.to_numpy() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("form", ["crp", "stick_breaking", "marginal"])
@pytest.mark.parametrize("name", [*DISCRETE_CASES, "mixed"])
def test_a_bare_pm_sample_matches_the_exact_posterior(name, form, request):
    if form == "stick_breaking" or (form == "crp" and name != "mixed"):
        request.getfixturevalue("interpreted")
    model = TABLE_CASES[name].create_model()
    pymc_model = model.to_pymc(form)
    trace = sample(pymc_model, 1000 if form == "marginal" else 500, tune=300 if form == "marginal" else 50)
    assert_matches_p_k(model.from_pymc(trace, random_seed=1)["posterior"]["K"], compute_exact_p_k(name)[0])


@pytest.mark.usefixtures("interpreted")
@pytest.mark.parametrize("form", ["crp", "stick_breaking"])
@pytest.mark.parametrize("name", ["categorical", "count", "multinomial"])
def test_replicates_match_the_enumerated_predictive(name, form):
    case = TABLE_CASES[name]
    rows, cells = {
        "categorical": ({"color": ["red"], "flag": [True]}, [2, 1]),
        "count": ({"visits": [1], "errors": [2]}, [1, 2]),
        # Replicates keep each row's total, which is 5 in the second row.
        "multinomial": ({"word_a": [3], "word_b": [1], "word_c": [1]}, [3, 1, 1]),
    }[name]
    extended = pd.concat([case.frame, pd.DataFrame(rows)], ignore_index=True)
    expected = np.exp(logsumexp(case.compute_log_joints(extended)) - compute_exact_p_k(name)[1])
    model = case.create_model().to_pymc(form)
    trace = sample(model, 400, tune=10)
    matches = (predict(model, trace)["x"].to_numpy() == cells).all(axis=-1)
    assert (
        compute_mean_z_score(matches[..., 1] if name == "multinomial" else matches.mean(-1), expected)
        < MAX_Z_SCORE
    )
    if form == "stick_breaking" and name == "categorical":
        assert_matches_leave_one_out(case, compute_log_likelihood(model, trace)["x"].to_numpy())


def assert_same_mean(actual, expected):
    error = np.hypot(compute_mcse(actual), compute_mcse(expected))
    assert abs(actual.mean() - expected.mean()) < MAX_Z_SCORE * error


@pytest.mark.filterwarnings("ignore::crp_pymc.ConvergenceWarning")
@pytest.mark.parametrize("sampler", ["crp", "stick_breaking", "nuts"])
def test_learned_concentrations_agree_with_sample_crp(sampler):
    frame = TABLE_CASES["mixed"].frame[["color", "visits"]]
    partition = crp.DirichletProcess(PARTITION["alpha"])
    column_types = {"color": "categorical", "visits": "count"}
    model = crp.MixtureModel(frame, partition=partition, column_types=column_types)
    options = {"chains": 2, "cores": 1, "random_seed": 1, "progressbar": False}
    if sampler == "nuts":
        result = model.sample_stick_breaking(1500, method="nuts", initvals={"concentration": 2.0}, **options)
    else:
        result = model.from_pymc(sample(model.to_pymc(sampler), 1000, tune=200))
    actual, expected = result["posterior"], model.sample_crp(5000, thin=5, **options)["posterior"]
    assert_same_mean(actual["K"].to_numpy(), expected["K"].to_numpy())
    assert_same_mean(*(draws["log_concentration_mean"].to_numpy() for draws in (actual, expected)))
    for block in range(2):
        assert_same_mean(
            *(np.log(draws["concentration"].to_numpy()[..., block]) for draws in (actual, expected))
        )


@pytest.mark.usefixtures("interpreted")
def test_the_point_of_blocked_gibbs_holds_the_parameters_of_its_chain():
    with TABLE_CASES["mixed"].create_model(concentration=None).to_pymc("stick_breaking") as model:
        step = crp.BlockedGibbs(rng=1)
        (log_parameters,) = model.replace_rvs_by_values([model["cluster_log_parameter"]])
        evaluate = model.compile_fn(log_parameters, inputs=model.value_vars, on_unused_input="ignore")
    point = step.step(model.initial_point())[0]
    assert evaluate(point) == pytest.approx(step.chain.get_parameters()["log_parameters"], abs=1e-6)
    assert np.isfinite(model.compile_logp()(point))
    assert model.coords["modeled_column"][:4] == ("height", "income", "color", "flag")
