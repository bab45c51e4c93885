"""Large data beside scikit-learn's BayesianGaussianMixture(n_components=20), on ten Gaussian clusters.

Unset OPENBLAS_CORETYPE and OPENBLAS_L2_SIZE if they are set, so that scikit-learn runs at its best.
Everything runs on one thread, except in the part on cores. Use a quiet machine.
"""

import argparse
import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from common import format_markdown, load_standardized, make_ten_clusters, measure_time
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture
from threadpoolctl import threadpool_limits

import crp_pymc as crp

SEEDS = (101, 102, 103)
QUIET = {"random_seed": 0, "progressbar": False}


def create_estimator():
    return crp.DPGaussianMixture(loss="binder", cores=1, random_state=0)


def measure_added_seconds(run, fewer, more):
    """The time of each further iteration, which leaves out the start."""
    return (measure_time(run, more)[1] - measure_time(run, fewer)[1]) / (more - fewer)


def measure_sweeps():
    for n, d in [(100_000, 2), (100_000, 10), (2_000, 50)]:
        for seed in SEEDS:
            x = make_ten_clusters(n, d, seed)[0]
            model = crp.MixtureModel(x, base=crp.FullCovariance())

            def ours(draws, model=model):
                model.sample_crp(draws, tune=200, chains=1, cores=1, **QUIET)

            def theirs(iterations, x=x):
                BayesianGaussianMixture(n_components=20, max_iter=iterations, tol=0, random_state=0).fit(x)

            ours(1), theirs(1)
            sweep, iteration = measure_added_seconds(ours, 1, 401), measure_added_seconds(theirs, 2, 12)
            per_row = {"sweep, ns per row": 1e9 * sweep / n, "iteration, ns per row": 1e9 * iteration / n}
            yield {"data": f"{n:,} × {d}", "seed": seed} | per_row | {"ratio": iteration / sweep}


def measure_fits():
    for d in (2, 10):
        for seed in SEEDS:
            x, truth, best = make_ten_clusters(100_000, d, seed)
            labels, seconds = measure_time(create_estimator().fit_predict, x)
            theirs, their_seconds = measure_time(
                BayesianGaussianMixture(n_components=20, random_state=0).fit_predict, x
            )
            times = {"seconds": seconds, "scikit-learn's": their_seconds, "ratio": their_seconds / seconds}
            scores = {"ARI": labels, "scikit-learn's ARI": theirs, "best ARI": best}
            scores = {name: adjusted_rand_score(truth, z) for name, z in scores.items()}
            yield {"data": f"100,000 × {d}", "seed": seed} | times | scores


def _fit_with_a_rare_cluster(n):
    warm_up()
    x, truth, best = make_ten_clusters(n, 10, SEEDS[0])
    rng, rare = np.random.default_rng(0), slice(0, n // 1000)
    x[rare], truth[rare], best[rare] = rng.normal(0, 5, 10) + rng.normal(size=(n // 1000, 10)), 10, 10
    labels, seconds = measure_time(create_estimator().fit_predict, x)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "data": f"{n:,} × 10",
        "seconds": seconds,
        "peak GiB": int(status["VmHWM"].split()[0]) / 2**20,
        "ARI": adjusted_rand_score(truth, labels),
        "best ARI": adjusted_rand_score(truth, best),
        "ARI of the rare cluster": adjusted_rand_score(truth == 10, labels == labels[0]),
    }


def measure_scaling():
    for n in (100_000, 1_000_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh_process:
            yield fresh_process.submit(_fit_with_a_rare_cluster, n).result()


def measure_cores():
    for name, x, options in [
        (
            "one chain, 100,000 × 10",
            make_ten_clusters(100_000, 10, SEEDS[0])[0],
            {"draws": 800, "tune": 200, "chains": 1},
        ),
        (
            "one chain, 1,000,000 × 10",
            make_ten_clusters(10**6, 10, SEEDS[0])[0],
            {"draws": 250, "tune": 50, "chains": 1},
        ),
        ("four chains, faithful", load_standardized("faithful"), {"draws": 15_000}),
    ]:
        model = crp.MixtureModel(x)
        model.sample_crp(1, tune=0, chains=1, **QUIET)
        timings = [
            measure_time(model.sample_crp, cores=number, **options, **QUIET)[1] for number in (1, 2) * 3
        ]
        one, two = np.median(timings[::2]), np.median(timings[1::2])
        yield {"run": name, "seconds on one core": one, "on two": two, "ratio": one / two}


def warm_up():
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    create_estimator().fit(make_ten_clusters(40_000, 2, 0)[0])


def main():
    parts = {
        "sweeps": measure_sweeps,
        "fits": measure_fits,
        "scaling": measure_scaling,
        "cores": measure_cores,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {list(parts)}; by default, all")
    chosen = parser.parse_args().parts or parts
    warm_up()
    for name in chosen:
        table = pd.DataFrame(parts[name]())
        print(format_markdown(table.set_index(table.columns[0])), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
