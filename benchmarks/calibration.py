"""Simulation-based calibration (Talts et al. 2018) of K and alpha, with a learned base.

Each replicate draws everything from the stated priors, fits it, and ranks the truth among nearly
independent posterior draws. A correct sampler gives uniform ranks. Exits with 1 if they are not.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
from scipy import stats

import crp_pymc as crp

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import prior_simulation as prior

N, D, DRAWS, THIN, BINS, LEVEL = 40, 2, 99, 30, 10, 0.001


def compute_ranks(seed, algorithm, kind):
    rng, partition = np.random.default_rng(seed), crp.DirichletProcess(prior.ALPHA)
    sizes = {"mean": D, "scale": 1 if kind == "spherical" else D}
    truth = {
        name: distribution.rvs(sizes.get(name), random_state=rng)
        for name, distribution in prior.create_hyperpriors(kind, D).items()
    }
    labels = crp.DirichletProcess(truth["alpha"]).simulate(N, rng)
    x = prior.simulate_rows(kind, labels, *(truth[name] for name in ("mean", "kappa", "df", "scale")), rng)
    x[rng.random(x.shape) < 0.05] = np.nan
    model = crp.MixtureModel(x, partition=partition, base=prior.create_stated_base(kind), resolution=0)
    options = {"tune": 600, "thin": THIN, "chains": 1, "algorithm": algorithm, "progressbar": False}
    posterior = model.sample_crp(DRAWS, random_seed=rng, **options)["posterior"]
    result = {}
    for name, value in (truth | {"K": labels.max() + 1}).items():
        draws, value = posterior[name].to_numpy().reshape(DRAWS, -1)[:, 0], np.ravel(value)[0]
        result[name] = (draws < value).sum() + rng.integers((draws == value).sum() + 1)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--family", default="full", choices=["full", "diagonal", "spherical"])
    arguments, passed = parser.parse_args(), True
    # Each replicate is one short chain, which always warns.
    warnings.simplefilter("ignore", crp.ConvergenceWarning)
    for algorithm in ("collapsed", "blocked"):
        results = [compute_ranks(seed, algorithm, arguments.family) for seed in range(arguments.replicates)]
        for name in results[0]:
            counts = np.bincount([result[name] * BINS // (DRAWS + 1) for result in results], minlength=BINS)
            p = stats.chisquare(counts).pvalue
            passed &= p > LEVEL
            print(f"{algorithm:10}{name:6} p = {p:.3f}  ranks by tenth: {counts}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
