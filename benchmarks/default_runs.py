"""Run with no options, and report the time, the convergence and the accuracy of `cluster`.

A CSV file's true labels, if it has any, are in a column named "label". Without files, this runs on the
penguins and on synthetic data.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import format_markdown, measure_time
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp
from crp_pymc.diagnostics import check_convergence


def iter_builtin_data():
    rng = np.random.default_rng(7)
    yield (
        "penguins",
        crp.datasets.load("penguins"),
        crp.datasets.load("penguins", all_columns=True)["species"],
    )
    truth = np.repeat(np.arange(36), 40)
    yield "grid of 36", 6 * np.column_stack(np.divmod(truth, 6)) + rng.normal(size=(1440, 2)), truth
    for n, d, informative in [(400, 40, 40), (200, 2_000, 200)]:
        truth, centers = rng.integers(5, size=n), rng.normal(0, 1.5, (5, d)) * (np.arange(d) < informative)
        yield (
            f"five clusters, {n} × {d:,}",
            (centers[truth] + rng.normal(size=(n, d))) * 10 ** rng.uniform(-3, 3, d),
            truth,
        )


def read_labeled_file(path):
    frame = pd.read_csv(path)
    return Path(path).stem, frame.drop(columns="label", errors="ignore"), frame.get("label")


def measure_run(x, truth, **options):
    options |= {"cores": 1, "progressbar": False}
    idata, seconds = measure_time(crp.MixtureModel(x).sample_crp, clock=time.process_time, **options)
    run = check_convergence(idata["posterior"]["K"].to_numpy(), idata["sample_stats"]["lp"].to_numpy())
    ari = np.nan if truth is None else adjusted_rand_score(truth, crp.cluster(idata).labels)
    figures = {"ARI": f"{ari:.3f}", "CPU-seconds": f"{seconds:.1f}", "R-hat(K)": f"{run.rhat_k:.3f}"}
    return figures | {
        "ESS(K)": f"{run.ess_k:.0f}",
        "R-hat(lp)": f"{run.rhat_lp:.3f}",
        "ESS(lp)": f"{run.ess_lp:.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--algorithm", default="auto")
    parser.add_argument("--draws", type=int, help="per chain; by default, until K has converged")
    arguments, table = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for name, x, truth in [*map(read_labeled_file, arguments.files)] or iter_builtin_data():
        crp.MixtureModel(x).sample_crp(1, tune=0, algorithm=arguments.algorithm, progressbar=False)
        options = {"algorithm": arguments.algorithm, "draws": arguments.draws}
        runs = [measure_run(x, truth, random_seed=seed, **options) for seed in range(arguments.seeds)]
        table[name] = pd.DataFrame(runs).agg(", ".join)
    print(format_markdown(pd.DataFrame(table).T.rename_axis("data")))


if __name__ == "__main__":
    main()
