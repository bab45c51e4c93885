"""Over many seeds on iris: is a default run's P(K = k) unbiased, and does ± 2 MCSE cover the truth?

The truth is one long run of fixed length.
"""

import argparse
import sys
from pathlib import Path

from sklearn.datasets import load_iris

import crp_pymc as crp

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.default_runs import measure_calibration


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds, model = range(parser.parse_args().seeds), crp.MixtureModel(load_iris().data)
    truth = crp.compare_k({"long": model.sample_crp(10_000, thin=15, random_seed=10**6, progressbar=False)})
    common = truth.p_k["long"] > 0.01
    for sampler in (model.sample_crp, model.sample_stick_breaking):
        table = measure_calibration(sampler, truth.p_k["long"][common], seeds, truth.p_k_mcse["long"][common])
        print(sampler.__name__, table.round(4), sep="\n", flush=True)


if __name__ == "__main__":
    main()
