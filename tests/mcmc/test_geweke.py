"""Geweke's (2004) test: a chain that alternates sweeps with fresh data must sample the prior."""

from dataclasses import replace

import numpy as np
import pytest

import crp_pymc as crp
from tests.support import prior_simulation as prior
from tests.support.cases import MAX_Z_SCORE, compute_mean_z_score, compute_p_k_z_score
from tests.support.chains import CHAINS, create_random_templates, create_started_chain
from tests.support.grids import create_grid

pytestmark = pytest.mark.slow

N, D = 5, 2


def compute_geweke_z_scores(
    kind, chain_name, iterations, *, discount=0.0, introduce_bias=None, reallocates=False, **changes
):
    rng = np.random.default_rng(0)
    # Standardised data make the chain's units those of the priors.
    x = rng.standard_normal((N, D))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    partition = crp.PitmanYor(prior.ALPHA, discount)
    problem = crp.MixtureModel(x, partition=partition, base=prior.create_stated_base(kind)).problem
    problem = replace(problem, base=replace(problem.base, **changes))
    chain, points = create_started_chain(CHAINS[chain_name], problem), []
    if reallocates:
        templates = create_random_templates(N, problem.likelihood.record_sizes[0])
        chain.set_state(**templates.get_state(), split_merge_count=16)
    if introduce_bias:
        introduce_bias(chain.state)
    for _ in range(iterations):
        point = chain.get_state()
        hyperparameters = [point[name] for name in ("mean", "kappa", "df", "scale")]
        chain.set_state(x=prior.simulate_rows(kind, point["labels"], *hyperparameters, rng))
        chain.advance(2)
        points.append(point | {"K": len(set(point["labels"]))})

    draws = {
        name: np.array([point[name] for point in points[100:]])
        for name in points[0]
        if "template" not in name
    }
    if problem.base.scale_per_df:
        draws["scale"] /= draws["df"][:, None]
    errors = {"K": compute_p_k_z_score(draws["K"][None], partition.prior_k(N).to_numpy())}
    for name in ["alpha", *problem.base.learned]:
        quantiles = prior.create_hyperpriors(kind, D)[name].cdf(draws[name]).reshape(len(draws[name]), -1).T
        errors[name] = max(
            max(compute_mean_z_score(u[None], 1 / 2), compute_mean_z_score((u[None] - 0.5) ** 2, 1 / 12))
            for u in quantiles
        )
    return errors


@pytest.mark.parametrize(
    ("kind", "chain", "options"),
    [
        ("full", "collapsed", {}),
        ("full", "collapsed", {"scale_per_df": True, "discount": 0.3}),
        ("full", "collapsed", {"scale": np.diag([0.7, 2.0])}),
        ("full", "blocked", {"scale_per_df": True}),
        ("full", "sticks", {}),
        ("full", "collapsed", {"reallocates": True, "scale_per_df": True, "discount": 0.3}),
        ("full", "sticks", {"reallocates": True}),
        ("spherical", "blocked", {"reallocates": True}),
        ("diagonal", "collapsed", {"scale_per_df": True}),
        ("spherical", "collapsed", {}),
        ("known", "collapsed", {}),
    ],
)
def test_hyperparameter_updates_keep_the_prior(kind, chain, options):
    errors = compute_geweke_z_scores(kind, chain, 12_000, **options)
    assert max(errors.values()) < MAX_Z_SCORE, errors


@pytest.mark.parametrize(("kind", "chain"), create_grid(["full", "diagonal", "spherical", "known"], CHAINS))
def test_every_chain_keeps_the_prior_with_every_family(kind, chain):
    # This chain's kappa is 4.8 errors off after 60,000 iterations and 2.2 after 240,000, so that is no bias.
    iterations = 240_000 if (kind, chain) == ("spherical", "algorithm 8") else 60_000
    errors = compute_geweke_z_scores(kind, chain, iterations, discount=0.1)
    assert max(errors.values()) < MAX_Z_SCORE, errors


def test_the_check_catches_a_biased_update():
    def introduce_bias(state):
        state.likelihood.hyperprior.kappa_shape += 0.5

    assert (
        compute_geweke_z_scores("full", "collapsed", 12_000, introduce_bias=introduce_bias)["kappa"]
        > MAX_Z_SCORE
    )
