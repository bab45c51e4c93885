"""Compare categorical mixtures with StepMix's latent classes, whose number is chosen by BIC.

python benchmarks/categorical_vs_stepmix.py CSV ... [--drop label] [--folds 3]

Every column is categorical. Both score the observed cells of held-out rows. A time is the mean CPU time of a
fold's fit, after compilation: the estimator's default fit, against StepMix's search over 1 to 13 classes.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import format_markdown, measure_time
from sklearn.model_selection import KFold
from stepmix import StepMix

import crp_pymc as crp

MAX_CLASSES, START_COUNT = 13, 2


def search_stepmix(codes, category_count):
    """Return the fit of lowest BIC."""
    options = {
        "measurement": "categorical_nan",
        "measurement_params": {
            "max_n_outcomes": category_count,
            "total_outcomes": int((np.nanmax(codes, axis=0) + 1).sum()),
        },
    }
    fits = [
        StepMix(k, n_init=START_COUNT, random_state=0, progress_bar=0, **options).fit(codes)
        for k in range(1, MAX_CLASSES + 1)
    ]
    return min(fits, key=lambda fit: fit.bic(codes))


def compare_on_table(frame, fold_count):
    """Return both mean log scores, the standard error of their difference, and both times."""
    frame = frame.astype("category")
    codes = frame.apply(lambda column: column.cat.codes).replace(-1, np.nan).to_numpy(float)
    crp.DPGaussianMixture(cores=1, random_state=0).fit(frame)
    scores, seconds = np.empty((2, len(frame))), np.zeros(2)
    for train, test in KFold(fold_count, shuffle=True, random_state=0).split(frame):
        estimator = crp.DPGaussianMixture(cores=1, random_state=0)
        _, own_seconds = measure_time(estimator.fit, frame.iloc[train], clock=time.process_time)
        peer, peer_seconds = measure_time(
            search_stepmix, codes[train], int(np.nanmax(codes)) + 1, clock=time.process_time
        )
        scores[0, test] = estimator.score_samples(frame.iloc[test])
        scores[1, test] = [peer.score(codes[[row]]) for row in test]
        seconds += np.array([own_seconds, peer_seconds]) / fold_count
    differences = scores[0] - scores[1]
    return {
        "log score": scores[0].mean(),
        "StepMix's": scores[1].mean(),
        "se of the difference": differences.std(ddof=1) / np.sqrt(len(frame)),
        "CPU-s": seconds[0],
        "StepMix's CPU-s": seconds[1],
        "speedup": seconds[1] / seconds[0],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--drop", nargs="*", default=["label"], help="columns to leave out")
    parser.add_argument("--folds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    frames = {
        path.stem: pd.read_csv(path).drop(columns=options.drop, errors="ignore") for path in options.paths
    }
    rows = {name: compare_on_table(frame, options.folds) for name, frame in frames.items()}
    print(format_markdown(pd.DataFrame.from_dict(rows, orient="index").rename_axis("data")))


if __name__ == "__main__":
    main()
