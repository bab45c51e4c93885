"""PyMC's model transforms and its other public functions, on the building blocks and on `to_pymc`."""

import cloudpickle
import numpy as np
import pymc as pm
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pymc.model.transform.optimization import freeze_dims_and_data, freeze_model
from pymc.sampling.forward import vectorize_over_posterior
from scipy import optimize

import crp_pymc as crp
from crp_pymc.pymc_backend.distributions.state import Status, decode_state
from crp_pymc.pymc_backend.graphs import disable_compilation
from tests.support.pymc_references import (
    compute_collapsed_logpdf,
    compute_log_likelihood,
    evaluate,
    interpreted,  # noqa: F401
    predict,
    sample,
)

pytestmark = pytest.mark.usefixtures("interpreted")

COVARIATE = np.array([1.0, 2.0, 3.0, 1.0, 2.0, 3.0])
LABELS = np.array([0, 0, 0, 1, 1, 1])
Y = 2 * COVARIATE + np.array([-9.1, -8.9, -9.0, 9.1, 8.9, 9.0])
BASE = {"sigma": 0.2, "mean_sigma": 9.0}


def create_regression(observed=Y):
    with pm.Model(coords={"row": list("abcdef")}) as model:
        z = crp.CRP("z", 0.01, dims="row")
        loc = pm.Normal("slope", 2, 0.1) * pm.Data("x", COVARIATE, dims="row")
        crp.CollapsedMixture("y", z, "known", loc=loc, observed=observed, dims="row", **BASE)
    return model


def sample_briefly(model, **options):
    return sample(model, 15, tune=5, chains=1, **options)


def assert_state_is_current(trace, name="y", slope="slope"):
    draws = trace["posterior"]
    for value, drawn_slope in zip(
        draws[f"{name}_state"][0].to_numpy(), draws[slope][0].to_numpy(), strict=True
    ):
        state = decode_state(value, 1)
        assert state.status >= Status.SHARED_LABELS
        assert np.sort(state.residuals[:, 0]) == pytest.approx(np.sort(Y - drawn_slope * COVARIATE))


def assert_follows_the_data(y, loc=2 * COVARIATE):
    assert np.median(np.abs(np.abs(np.asarray(y) - loc) - 9)) < 0.5


@pytest.fixture(scope="module")
def trace():
    with disable_compilation():
        return sample_briefly(create_regression())


@pytest.mark.parametrize(
    "transform",
    [
        pm.Model.copy,
        freeze_dims_and_data,
        freeze_model,
        remove_value_transforms,
        lambda model: cloudpickle.loads(cloudpickle.dumps(model)),
        lambda model: pm.observe(create_regression(None), {"y": Y}),
        lambda model: pm.observe(create_regression(0 * Y), {"y": Y}),
    ],
    ids=["copy", "freeze_data", "freeze_model", "untransformed", "pickle", "observe", "observe_again"],
)
def test_a_transformed_model_samples_and_predicts(transform):
    model = transform(create_regression())
    trace = sample_briefly(model)
    assert_state_is_current(trace)
    assert_follows_the_data(predict(model, trace)["y"])
    assert compute_log_likelihood(model, trace)["y"].dims == ("chain", "draw", "row")


def test_an_intervention_on_a_parameter_keeps_the_fitted_error_distribution(trace):
    model = pm.do(create_regression(), {"slope": -50.0})
    assert_follows_the_data(predict(model, trace, freeze_vars="y_state")["y"], -50 * COVARIATE)


def test_an_intervention_on_the_labels_is_used_for_sampling_and_for_replicates():
    model = pm.do(create_regression(), {"z": LABELS})
    trace = sample_briefly(model)
    assert_state_is_current(trace)
    assert np.abs(predict(model, trace, freeze_vars="y_state")["y"].to_numpy() - Y).max() < 2


def test_new_coordinates_label_the_predictions(trace):
    model = create_regression()
    pm.set_data({"x": [0.0, 10.0]}, model=model, coords={"row": ["p", "q"]})
    y = predict(model, trace, predictions=True)["y"]
    assert list(y["row"]) == ["p", "q"]
    assert_follows_the_data(y, [0, 20])
    with pytest.raises(ValueError, match="has 2 rows, but 'z' has 6 labels"):
        sample_briefly(model)
    with pytest.raises(ValueError, match="has 2 rows, but `z` has 6 labels"):
        pm.sample_prior_predictive(2, model=model)


def test_resampling_the_labels_does_not_discard_the_fitted_components(trace):
    with pytest.warns(pm.exceptions.ImplicitFreezeWarning):
        assert_follows_the_data(predict(create_regression(), trace, sample_vars=["z", "y"])["y"])


def test_new_random_effects_come_from_the_fitted_components():
    with pm.Model(coords={"group": range(6)}) as model:
        effect = crp.CollapsedMixture("effect", crp.CRP("z", 0.01, n=6), "known", dims="group", **BASE)
        pm.Normal("y", effect, 0.1, observed=Y - 2 * COVARIATE)
    trace = sample_briefly(model, initvals={"effect": Y - 2 * COVARIATE})
    assert (
        pm.stats.compute_log_prior(trace.copy(), model=model, progressbar=False)["log_prior"]["effect"].ndim
        == 2
    )
    model.set_dim("group", 9, range(9))
    effects = predict(model, trace, sample_vars="effect", predictions=True)["effect"]
    assert effects.shape == (1, 15, 9)
    assert_follows_the_data(effects, 0)


def test_the_state_is_recorded_last_or_prediction_is_refused():
    with pm.Model() as model:
        crp.CollapsedMixture("first", crp.CRP("z", 0.01, n=6), "known", observed=Y, **BASE)
        with pm.Model("inner"):
            loc = pm.Normal("slope", 2, 0.1) * COVARIATE
            crp.CollapsedMixture("y", crp.CRP("z", 0.01, n=6), "known", loc=loc, observed=Y, **BASE)
    assert_state_is_current(sample_briefly(model), "inner::y", "inner::slope")
    model.free_RVs.sort(key=lambda rv: rv.name == "inner::slope")
    with pytest.raises(ValueError, match="was recorded before"):
        predict(model, sample_briefly(model))


def test_vectorize_over_posterior_conditions_on_the_data(trace):
    model = create_regression()
    (y,) = vectorize_over_posterior([model["y"]], trace["posterior"].to_dataset(), model.free_RVs)
    y = pm.draw(y, random_seed=1)
    assert y.shape == (1, 15, 6)
    assert_follows_the_data(y)
    assert 0.1 < np.mean(y[..., 0] > 0) < 0.9


def test_every_sum_of_the_terms_is_the_joint_density():
    model = create_regression()
    point = model.initial_point() | {"z": LABELS}
    expected = compute_collapsed_logpdf((Y - 2 * COVARIATE)[:, None], LABELS, "known", 0, **BASE)
    assert model.compile_logp(model.observed_RVs)(point) == pytest.approx(expected)
    assert model.point_logps(point, round_vals=8)["y"] == pytest.approx(expected)
    dist = crp.CollapsedMixture.dist(LABELS, "known", loc=2 * COVARIATE, **BASE)
    assert evaluate(pm.logp(dist, Y)) == pytest.approx(expected)


def test_deterministics_and_descriptions_of_the_model(trace, capsys):
    with create_regression() as model:
        pm.Deterministic("K", crp.count_clusters(model["z"]))
    k = pm.compute_deterministics(trace["posterior"], model=model, progressbar=False)["K"][0]
    assert k.to_numpy().tolist() == [len(set(z)) for z in trace["posterior"]["z"][0].to_numpy()]
    model.debug()
    assert "No problems found" in capsys.readouterr().out
    assert "y ~ CollapsedMixture(z, f(" in model.str_repr()
    assert "y_state -> y" in pm.model_to_graphviz(model).source
    assert "y_state --> y" in pm.model_to_mermaid(model)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_find_map_optimizes_given_the_labels():
    model = pm.do(create_regression(), {"z": LABELS})
    expected = optimize.minimize_scalar(
        lambda slope: (
            (slope - 2) ** 2 / 0.02
            - compute_collapsed_logpdf((Y - slope * COVARIATE)[:, None], LABELS, "known", 0, **BASE)
        )
    ).x
    assert pm.find_MAP(model=model, progressbar=False)["slope"] == pytest.approx(expected, abs=1e-4)


def test_the_progress_bar_and_the_log_density_statistic_are_kept():
    options = {"tune": 2, "chains": 1, "compute_convergence_checks": False}
    assert (pm.sample(3, model=create_regression(), **options)["sample_stats"]["lp"] < 0).all()


def test_minibatches_are_refused():
    with pm.Model(), pytest.raises(ValueError, match="takes no `total_size`"):
        crp.CollapsedMixture("y", LABELS, "known", observed=Y, total_size=60, **BASE)


MIXTURE = crp.MixtureModel(np.column_stack([Y, COVARIATE**2 + Y % 1]), resolution=0)
INTERVENTIONS = {
    "df": 500.0,
    "scale": np.ones(2),
    "log_weights": np.log(np.full(5, 0.2)),
    "alpha": 1.0,
    "z": LABELS,
}


@pytest.mark.parametrize("name", INTERVENTIONS)
def test_blocked_gibbs_refuses_an_intervention(name):
    model = pm.do(MIXTURE.to_pymc("stick_breaking", truncation=5), {name: INTERVENTIONS[name]})
    with pytest.raises(ValueError, match='use to_pymc\\("crp"\\)'):
        sample_briefly(model)


def test_blocked_gibbs_samples_a_copy_like_the_original():
    model = MIXTURE.to_pymc("stick_breaking", truncation=5)
    assert sample_briefly(model.copy())["posterior"]["z"].equals(sample_briefly(model)["posterior"]["z"])


@pytest.mark.parametrize(
    ("form", "name"),
    [("crp", "df"), ("crp", "scale"), ("marginal", "df"), ("marginal", "scale"), ("marginal", "log_weights")],
)
def test_the_other_forms_honor_an_intervention(form, name):
    model = MIXTURE.to_pymc(form, truncation=None if form == "crp" else 5)
    point = {
        key: value + np.arange(value.size).reshape(value.shape) % 2
        for key, value in model.initial_point().items()
    }
    intervened = pm.do(model, {name: INTERVENTIONS[name]})
    before, after = (m.compile_logp(m.observed_RVs)(point) for m in (model, intervened))
    assert 1e-3 < abs(before - after) < np.inf


@pytest.mark.parametrize("name", ["cluster_mean", "cluster_sd"])
def test_an_intervention_on_a_summary_is_refused(name):
    model = pm.do(MIXTURE.to_pymc("marginal", truncation=5), {name: np.ones((5, 2))})
    for call in (lambda: sample_briefly(model), lambda: pm.draw(model["x"])):
        with pytest.raises(ValueError, match="only summarize the components"):
            call()
