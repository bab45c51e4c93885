"""Measure `FactorCovariance`: clusters found, cost of a sweep, calibration and held-out density.

`clusters` runs the default analysis on synthetic tables. `scaling` times a sweep in 2,000 and 20,000 columns.
`calibration` is simulation-based calibration (Talts et al. 2018), and exits with 1 if a rank is not uniform.
`labeled CSV ...` runs the default analysis on scikit-learn's digits, and on tables with a column `label`.
`held-out CSV` compares log densities on such a table.
"""

import argparse
import resource
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import format_markdown, measure_time
from scipy import signal, stats
from sklearn.datasets import load_digits
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold

import crp_pymc as crp
from crp_pymc.likelihoods.factor.loadings import sample_column_prior
from crp_pymc.likelihoods.factor.scores import NormalInverseWishart

QUIET = {"cores": 1, "progressbar": False}
# Rows, columns, clusters, relevant columns, shared factors and autoregressive correlation.
TABLES = {
    "independent": (400, 40, 5, 40, 0, 0),
    "independent, wide": (200, 2_000, 5, 200, 0, 0),
    "shared factors": (300, 200, 3, 200, 4, 0),
    "autoregressive": (200, 200, 3, 200, 0, 0.8),
    "one cluster, shared factor": (200, 2_000, 1, 0, 1, 0),
    "one cluster, autoregressive": (50, 20, 1, 0, 0, 0.9),
}


def simulate_table(n, d, cluster_count, relevant_count, factor_count, correlation, rng):
    labels, centers = rng.integers(cluster_count, size=n), rng.normal(0, 1.5, (cluster_count, d))
    noise = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], rng.standard_normal((n, d)))
    shared = rng.standard_normal((n, factor_count)) @ rng.standard_normal((factor_count, d))
    return (noise + shared + centers[labels] * (np.arange(d) < relevant_count)) * 10 ** rng.uniform(
        -3, 3, d
    ), labels


def measure_clusters(seed):
    rows = {}
    for name, design in TABLES.items():
        x, labels = simulate_table(*design, np.random.default_rng(seed))
        rows[name] = run_default_analysis(x, labels, seed)
    print_rows(rows)


def measure_labeled_tables(seed, *paths):
    rows = {}
    for path in paths:
        frame = pd.read_csv(path)
        rows[Path(path).name] = run_default_analysis(frame.drop(columns="label"), frame["label"], seed)
    print_rows(rows | {"digits": run_default_analysis(*load_digits(return_X_y=True), seed)})


def run_default_analysis(x, labels, seed):
    model = crp.MixtureModel(x)
    with warnings.catch_warnings(record=True, action="always", category=crp.ConvergenceWarning) as caught:
        idata, seconds = measure_time(model.sample_crp, random_seed=seed, clock=time.process_time, **QUIET)
    clusters = crp.cluster(idata)
    return {
        "rank": model.problem.base.rank,
        "clusters": clusters.n_clusters,
        "ARI": adjusted_rand_score(labels, clusters.labels),
        "converged": not any(issubclass(entry.category, crp.ConvergenceWarning) for entry in caught),
        "CPU-s": seconds,
    }


def print_rows(rows):
    print(format_markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("table")))


def measure_scaling(seed):
    for d in (2_000, 20_000):
        x, labels = simulate_table(500, d, 5, d // 10, 4, 0, np.random.default_rng(seed))
        idata = crp.MixtureModel(x, base=crp.FactorCovariance()).sample_crp(
            25, tune=25, random_seed=seed, **QUIET
        )
        # Resuming skips the search for the initial partition, and the difference of two runs the set-up.
        seconds = [
            measure_time(crp.resume_sampling, idata, draws, clock=time.process_time, **QUIET)[1]
            for draws in (5, 55)
        ]
        print(
            f"500 x {d:,}: {np.diff(seconds)[0] / 200 * 1e3:.1f} ms per sweep, "
            f"ARI {adjusted_rand_score(labels, crp.cluster(idata).labels):.2f}, "
            f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"
        )


def compute_calibration_ranks(rng, n=12, d=6, rank=2, draws=19):
    """Return the ranks of the true K, kappa and one column's noise and variance among posterior draws."""
    kappa, df, labels = rng.gamma(4, 1 / 8), 8.0, crp.DirichletProcess(1).simulate(n, rng)
    memberships, scale = np.zeros((labels.max() + 1, 0)), df * rng.gamma(2, 1 / 2, rank)
    components = NormalInverseWishart.from_scores(
        np.zeros((0, rank)), memberships, {"kappa": kappa, "df": df}, scale
    ).sample(rng)
    scores = (
        components.means[labels]
        + np.linalg.solve(components.roots[labels].mT, rng.normal(size=(n, rank, 1)))[..., 0]
    )
    columns = sample_column_prior(rank, d, rng)
    x = rng.normal(scores @ columns.loadings, np.sqrt(columns.noise))
    base = crp.FactorCovariance(rank, kappa=crp.Gamma(4, 8), df=df)
    problem = crp.MixtureModel(x, partition=crp.DirichletProcess(1), base=base, resolution=0).problem
    # The priors are on standardized columns, so standardizing by the data would change them.
    model = crp.MixtureModel.from_problem(replace(problem, center=np.zeros(d), spread=np.ones(d)))
    idata = model.sample_crp(draws, tune=60, thin=8, chains=1, random_seed=rng, **QUIET)
    posterior, stored = (idata[group].isel(chain=0) for group in ("posterior", "partitions"))
    pairs = {
        "K": (labels.max() + 1, posterior["K"]),
        "kappa": (kappa, posterior["kappa"]),
        "noise": (columns.noise[0], stored["noise"][:, 0]),
        "signal": (
            np.var(scores @ columns.loadings[:, 0]),
            np.matvec(stored["scores"].to_numpy(), stored["loadings"][..., 0].to_numpy()).var(axis=1),
        ),
    }
    return {
        name: int((values < truth).sum()) + rng.integers(int((values == truth).sum()) + 1)
        for name, (truth, values) in pairs.items()
    }


def measure_calibration(seed, replicate_count=100):
    rng = np.random.default_rng(seed)
    ranks = pd.DataFrame([compute_calibration_ranks(rng) for _ in range(replicate_count)])
    p_values = ranks.apply(lambda values: stats.chisquare(np.bincount(values // 2, minlength=10)).pvalue)
    print(f"p-values of uniform ranks in {replicate_count} replicates:\n{p_values.round(3).to_string()}")
    sys.exit(int(p_values.min() < 0.001))


def measure_held_out_density(seed, path):
    x = pd.read_csv(path).drop(columns="label").drop_duplicates().to_numpy()
    training, test = (x[rows] for rows in next(KFold(5, shuffle=True, random_state=seed).split(x)))
    search = GridSearchCV(FactorAnalysis(random_state=seed), {"n_components": [10, 15, 20, 30, 40]}).fit(
        training
    )
    print(f"FactorAnalysis, {search.best_params_['n_components']} factors: {search.score(test):.1f} per row")
    for base in (crp.DiagonalCovariance(), crp.FactorCovariance()):
        idata = crp.MixtureModel(training, base=base).sample_crp(
            100, tune=100, chains=2, random_seed=seed, **QUIET
        )
        print(f"{type(base).__name__}: {np.mean(crp.log_density(idata, test)):.1f} per row")


if __name__ == "__main__":
    measurements = {
        "clusters": measure_clusters,
        "labeled": measure_labeled_tables,
        "scaling": measure_scaling,
        "calibration": measure_calibration,
        "held-out": measure_held_out_density,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("csv", nargs="*", help="the tables for labeled, or the one for held-out")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    measurements[arguments.measurement](arguments.seed, *arguments.csv)
