"""The discrete likelihoods, alone and beside Gaussian columns, against an independent enumeration."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import gammaln, logsumexp

import crp_pymc as crp
from crp_pymc.sampling.chains.blocked import BlockedChain
from tests.support.analysis_cases import build_labeled_result, compute_z_scores
from tests.support.cases import MAX_Z_SCORE, assert_matches_p_k
from tests.support.chains import CHAINS, create_overrelaxed_chain, sample
from tests.support.tables import FRAME, TABLE_CASES, compute_exact_p_k

LABELS = np.array([3, 3, 0, 0, 7, 0])
NEW_ROWS = pd.DataFrame(
    [["blue", True, 30, 1, 12, 0, 3, 0.3, 0.0], [None, False, 0, None, None, 1, 1, None, 1.7]],
    columns=FRAME.columns,
)
each_case = pytest.mark.parametrize("name", TABLE_CASES)


def create_result(name, draw_count=1):
    """A result that repeats LABELS. Its imputed values are arbitrary."""
    model = TABLE_CASES[name].create_model()
    cell_count = model.problem.missing[0].size
    stored = {"imputed": np.zeros((draw_count, cell_count))} if cell_count else {}
    return build_labeled_result(model, [LABELS] * draw_count, **stored)


@each_case
def test_exact_k_matches_enumeration(name):
    (p_k, log_evidence), exact = compute_exact_p_k(name), TABLE_CASES[name].create_model().exact_k()
    np.testing.assert_allclose(exact, p_k, rtol=1e-9)
    assert exact.attrs["log_evidence"] == pytest.approx(log_evidence, rel=1e-10)


@pytest.mark.parametrize(
    ("name", "chain"),
    [
        pytest.param(name, chain, marks=[pytest.mark.slow] * (chain != "collapsed"))
        for name in TABLE_CASES
        for chain in CHAINS
    ],
)
def test_every_chain_matches_enumeration(name, chain):
    assert_matches_p_k(
        sample(CHAINS[chain], TABLE_CASES[name].create_model().problem)["K"], compute_exact_p_k(name)[0]
    )


@pytest.mark.slow
def test_overrelaxed_sweeps_match_enumeration_on_a_mixed_table():
    draws = sample(create_overrelaxed_chain, TABLE_CASES["mixed"].create_model().problem, 40_000)
    assert_matches_p_k(draws["K"], compute_exact_p_k("mixed")[0])


@pytest.mark.parametrize("name", ["categorical", "count", "multinomial"])
def test_densities_match_enumeration(name):
    case, idata = TABLE_CASES[name], create_result(name)
    new = NEW_ROWS[list(case.columns)]
    expected = [case.compute_log_predictive(case.frame, LABELS, new[i : i + 1]) for i in range(len(new))]
    np.testing.assert_allclose(crp.log_density(idata, new), expected, atol=1e-9)
    expected = [
        case.compute_log_predictive(case.frame.drop(i), np.delete(LABELS, i), case.frame[i : i + 1])
        for i in range(len(LABELS))
    ]
    np.testing.assert_allclose(
        crp.compute_log_likelihood(idata)["log_likelihood"]["x"][0, 0], expected, atol=1e-9
    )


@pytest.mark.parametrize("name", ["positive", "mixed"])
def test_the_predictive_density_of_a_mixed_row_is_a_ratio_of_evidences(name):
    case = TABLE_CASES[name]
    new, idata = NEW_ROWS[list(case.columns)], case.create_model().sample_crp(2_000, random_seed=0)
    evidences = [
        logsumexp(case.compute_log_joints(pd.concat([case.frame, new[i : i + 1]]))) for i in range(2)
    ]
    batches = [idata.sel(draw=slice(start, start + 199)) for start in range(0, 2_000, 200)]
    densities = np.exp([crp.log_density(batch, new, max_draws=400) for batch in batches])
    assert compute_z_scores(densities, np.exp(np.array(evidences) - compute_exact_p_k(name)[1])) < MAX_Z_SCORE


@pytest.mark.parametrize("concentration", [1e-6, 1e6])
def test_large_counts_and_extreme_concentrations_keep_their_precision(concentration):
    counts = np.array([[2e6, 3, 0], [1e6, 0, 40]])
    model = crp.MixtureModel(counts, column_types="multinomial", concentration=concentration)
    prior = concentration * 3 * model.problem.discrete.blocks[0].center + counts[1]
    expected = (
        gammaln(counts[0].sum() + 1)
        - gammaln(counts[0] + 1).sum()
        + (gammaln(prior + counts[0]) - gammaln(prior)).sum()
    )
    expected -= gammaln(prior.sum() + counts[0].sum()) - gammaln(prior.sum())
    posteriors, scores = model.problem.discrete.create_posteriors(), np.zeros((2, 2))
    posteriors.load(np.ones(2, np.int32), {"concentration": np.array([concentration])})
    posteriors.add_leave_one_out(scores)
    assert scores[1, 0] == pytest.approx(expected, abs=1e-6)


def test_sparse_and_dense_counts_give_the_same_draws():
    counts = np.random.default_rng(0).poisson(0.3, (30, 12))
    dense, stored_sparse = (
        crp.MixtureModel(x, column_types="multinomial").sample_crp(50, tune=50, random_seed=0)
        for x in (counts, sparse.coo_array(counts))
    )
    assert dense["partitions"].equals(stored_sparse["partitions"])
    assert stored_sparse["observed_data"]["x"].size == np.count_nonzero(counts)
    np.testing.assert_allclose(
        crp.log_density(dense, sparse.csr_array(counts)), crp.log_density(stored_sparse, counts)
    )


@pytest.mark.parametrize(
    ("name", "column", "value"),
    [("categorical", "color", "blue"), ("count", "errors", 0), ("mixed", "income", 0.0)],
)
def test_replicates_and_random_measures_agree_with_the_predictive_probability(name, column, value):
    idata = create_result(name, 400)
    bands = crp.density_bands(idata, column, at=[value]).iloc[0]
    assert 0 < bands["lower"] < bands["density"] < bands["upper"] < 1
    replicates = crp.sample_posterior_predictive(idata, max_draws=400, random_seed=0)["posterior_predictive"][
        "x"
    ]
    cell = 0 if column == "color" else value
    assert (
        compute_z_scores((replicates.sel(feature=column)[0] == cell).mean("obs"), bands["density"])
        < MAX_Z_SCORE
    )


def test_multinomial_replicates_have_the_totals_of_the_data():
    replicates = crp.sample_posterior_predictive(create_result("multinomial", 20), random_seed=0)
    assert set(replicates["posterior_predictive"]["x"].sum("feature").to_numpy().ravel()) == {5, 6, 7, 13}


def test_a_new_category_favors_no_cluster_and_has_a_small_probability():
    idata = create_result("categorical")
    new = pd.DataFrame({"color": ["purple", None], "flag": True})
    assert np.diff(crp.log_density(idata, new))[0] == pytest.approx(np.log(7))
    np.testing.assert_allclose(*crp.cluster(idata, merge=False).predict_proba(new).to_numpy())


def test_imputed_probabilities_are_the_conditional_ones():
    case, summary = TABLE_CASES["categorical"], crp.imputations(create_result("categorical"))
    rows, colors = case.frame[LABELS == 0], ["blue", "green", "red"]
    joints = np.exp([case.compute_log_marginal(rows.fillna({"color": color})) for color in colors])
    probabilities = summary.loc[(3, "color"), [f"probability[{color}]" for color in colors]]
    np.testing.assert_allclose(probabilities.astype(float), joints / joints.sum())
    assert case.frame.fillna(summary["mode"].unstack()).loc[3:4].to_numpy().tolist() == [
        ["blue", False],
        ["green", False],
    ]


def test_an_imputed_count_has_the_posterior_mean_of_its_component():
    summary = crp.imputations(create_result("count", 500)).loc[4, "visits"]
    assert abs(summary["mean"] - 25.5 / 5.5) < MAX_Z_SCORE * summary["sd"] / np.sqrt(500)


@pytest.mark.slow
def test_shards_keep_the_statistics_of_a_mixed_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"height": rng.normal(size=300), "color": rng.choice([*"abc"], 300), "visits": rng.poisson(3, 300)}
    )
    model = crp.MixtureModel(frame, base=crp.DiagonalCovariance(), column_types={"visits": "count"})
    chain = BlockedChain(model.problem, rng, shard_count=3)
    labels = rng.integers(5, size=300)
    chain.set_state(labels=labels, **model.problem.likelihood.create_initial_state(labels, rng))
    chain.advance(10)
    discrete, slots = chain.state.likelihood.discrete, chain.state.partition.labels
    membership = np.eye(len(discrete.sizes))[slots]
    expected = np.vstack([matrix.T @ membership for matrix in model.problem.discrete.rows])
    np.testing.assert_array_equal(discrete.statistics[:, :-8], expected[:, :-8])
