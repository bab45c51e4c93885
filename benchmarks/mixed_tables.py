"""Time discrete columns: beside continuous ones in a large table, and as sparse documents.

python benchmarks/mixed_tables.py [--rows 100000]

A time is the CPU time of building the model, sampling and clustering on one thread, after compilation.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from common import format_markdown, make_ten_clusters, measure_time
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp

OPTIONS = {"cores": 1, "random_seed": 0, "progressbar": False}


def make_tables(row_count):
    """Return 10 continuous columns alone, and with 10 categorical ones, each with the true labels."""
    (x, labels, _), rng = make_ten_clusters(row_count, 10, seed=0), np.random.default_rng(1)
    continuous = pd.DataFrame(x).add_prefix("x")
    tables = {"10 continuous": (continuous, labels)}
    for name, concentration in (("informative", 1.0), ("unrelated", 1e9)):
        probabilities = rng.dirichlet(np.full(4, concentration), (10, 10))[labels]
        codes = pd.DataFrame(rng.multinomial(1, probabilities).argmax(axis=2)).add_prefix("c")
        tables[f"and 10 {name} categorical"] = continuous.join(codes.astype("category")), labels
    return tables


def make_documents():
    """Return 2,000 documents of about 50 words from 10 topics over 5,000 words, and their topics."""
    rng = np.random.default_rng(0)
    topics, labels = rng.dirichlet(np.full(5_000, 0.05), 10), rng.integers(10, size=2_000)
    rows = [sparse.csr_array(rng.multinomial(rng.poisson(50), topics[k])[None]) for k in labels]
    return sparse.vstack(rows), labels


def measure_analysis(data, labels, sampling, **model):
    """Return the time, K and the adjusted Rand index of one analysis."""

    def analyze(rows, **lengths):
        return crp.cluster(crp.MixtureModel(rows, **model).sample_crp(**OPTIONS, **lengths))

    analyze(data[:10_000], draws=2, tune=2, chains=1)
    clusters, seconds = measure_time(analyze, data, clock=time.process_time, **sampling)
    mean_k = float(clusters.idata["posterior"]["K"].mean())
    return {"CPU-s": seconds, "mean K": mean_k, "ARI": adjusted_rand_score(labels, clusters.labels)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=200, help="and as many tuning sweeps, in one chain")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sampling = {"draws": options.draws, "tune": options.draws, "chains": 1}
    rows = {name: measure_analysis(*table, sampling) for name, table in make_tables(options.rows).items()}
    rows["documents"] = measure_analysis(*make_documents(), sampling, column_types="multinomial")
    print(format_markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("data")))


if __name__ == "__main__":
    main()
