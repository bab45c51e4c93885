"""Effective draws of K per CPU-second: sample_crp beside bayesm's rDPGibbs, on the same model.

Needs R with bayesm (Debian: r-cran-bayesm).
"""

import subprocess
import tempfile
import time
from pathlib import Path

import arviz_stats as azs
import numpy as np
from common import create_reference_model, load_standardized, measure_time

DRAWS, TUNE, CHAINS, SEEDS = 20_000, 1_000, 4, range(3)


def run_bayesm(x, seed):
    with tempfile.TemporaryDirectory() as directory:
        data, out = Path(directory, "x.csv"), Path(directory, "k.csv")
        np.savetxt(data, x, delimiter=",")
        command = ["Rscript", Path(__file__).with_name("bayesm.R"), data, DRAWS, TUNE, CHAINS, seed, out]
        seconds = float(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)
        return np.loadtxt(out, delimiter=",").T, seconds


def run_ours(x, seed):
    options = {"tune": TUNE, "chains": CHAINS, "cores": 1, "random_seed": seed, "progressbar": False}
    idata, seconds = measure_time(
        create_reference_model(x).sample_crp, DRAWS, clock=time.process_time, **options
    )
    return idata["posterior"]["K"].to_numpy(), seconds


def main():
    print("| data | sampler | mean K | ESS(K) per CPU-second | ratio |\n|---|---|---|---|---|")
    for name in ("galaxies", "faithful"):
        x, reference_rate = load_standardized(name), None
        create_reference_model(x).sample_crp(progressbar=False)
        for sampler, run in (("bayesm", run_bayesm), ("sample_crp", run_ours)):
            ks, seconds = zip(*(run(x, seed) for seed in SEEDS), strict=True)
            rate = sum(azs.ess(k, method="mean") for k in ks) / sum(seconds)
            reference_rate = reference_rate or rate
            print(f"| {name} | {sampler} | {np.mean(ks):.2f} | {rate:,.0f} | {rate / reference_rate:.1f} |")


if __name__ == "__main__":
    main()
