"""What the benchmarks share: data, the reference model and timing."""

import time

import numpy as np

import crp_pymc as crp

ALPHA, KAPPA, SCALE = 1.0, 0.1, 0.25


def load_standardized(name):
    """Return a bundled data set with each column at mean 0 and standard deviation 1."""
    x = np.asarray(crp.datasets.load(name), dtype=float)
    x = x.reshape(len(x), -1)
    return (x - x.mean(axis=0)) / x.std(axis=0)


def create_reference_model(x):
    """Return a model with nothing learned, which every peer can express."""
    base = crp.FullCovariance(mean=0, kappa=KAPPA, df=x.shape[1] + 2, scale=SCALE)
    return crp.MixtureModel(x, partition=crp.DirichletProcess(ALPHA), base=base, resolution=0)


def make_ten_clusters(n, d, seed):
    """Return rows from ten unit-variance clusters, their labels, and the labels that the truth predicts."""
    rng = np.random.default_rng(seed)
    centers, labels = rng.normal(0, 5, (10, d)), rng.integers(10, size=n)
    x = rng.standard_normal((n, d))
    best = np.empty(n, dtype=int)
    for start in range(0, n, 50_000):
        block = slice(start, start + 50_000)
        x[block] += centers[labels[block]]
        best[block] = (x[block] @ centers.T - 0.5 * (centers**2).sum(axis=1)).argmax(axis=1)
    return x, labels, best


def measure_time(function, *args, clock=time.perf_counter, **kwargs):
    """Return a call's result and its seconds."""
    start = clock()
    result = function(*args, **kwargs)
    return result, clock() - start


def format_markdown(table):
    """Return a DataFrame as a Markdown table, with three significant digits."""

    def format_cell(value):
        if not isinstance(value, float):
            return str(value)
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(map(format_cell, row))} |" for row in rows)
