"""Run both Gibbs samplers with no options, and report the verdict and each one's CPU time.

A CSV file's numeric columns are modeled, except one named "label". Without files, this runs on iris and on
the bundled data sets.
"""

import argparse
import time
import warnings
from pathlib import Path

import pandas as pd
from common import measure_time
from sklearn.datasets import load_iris

import crp_pymc as crp

SAMPLERS = ("sample_crp", "sample_stick_breaking")


def read_data_sets(paths):
    if not paths:
        return {"iris": load_iris().data} | {name: crp.datasets.load(name) for name in crp.datasets.NAMES}
    frames = {Path(path).stem: pd.read_csv(path).select_dtypes("number") for path in paths}
    return {name: frame.loc[:, ~frame.columns.str.startswith("label")] for name, frame in frames.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments, options = parser.parse_args(), {"cores": 1, "progressbar": False}
    warnings.simplefilter("ignore")
    print("| data | seed | verdict | CRP, CPU-seconds | sticks | CRP, ESS(K) | sticks |\n" + "|---" * 7 + "|")
    for name, data in read_data_sets(arguments.files).items():
        model = crp.MixtureModel(data)
        for sampler in SAMPLERS:
            getattr(model, sampler)(1, tune=0, chains=1, **options)
        for seed in arguments.seeds:
            timings = [
                measure_time(getattr(model, s), clock=time.process_time, random_seed=seed, **options)
                for s in SAMPLERS
            ]
            runs, seconds = zip(*timings, strict=True)
            comparison = crp.compare_k(dict(zip(SAMPLERS, runs, strict=True)))
            figures = [
                *(f"{value:.1f}" for value in seconds),
                *(f"{ess:.0f}" for ess in comparison.table["ess"]),
            ]
            print(f"| {name} | {seed} | {comparison.verdict} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
