"""Effective draws of K per CPU-second: the blocked Gibbs step beside a plain marginal model under nutpie.

Run as ``python benchmarks/sticks_vs_nutpie.py``. Everything runs on one core, and compilation is left out
of both timings. The plain model is what a PyMC user would write by hand, and uses nothing from crp_pymc.
"""

import argparse
import time

import arviz_stats as azs
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from common import ALPHA, KAPPA, SCALE, create_reference_model, load_standardized
from threadpoolctl import threadpool_limits

CHAINS = 4
PLAIN_STICKS = 20
REQUIRED_RATIO = 10


def create_plain_model(x):
    """The truncated mixture with its labels summed out, and Bartlett factors written out."""
    d, sticks = x.shape[1], PLAIN_STICKS
    with pm.Model() as model:
        v = pm.Beta("v", 1, ALPHA, shape=sticks - 1)
        log_weights = pt.concatenate([pt.log(v), [0]]) + pt.concatenate([[0], pt.log1p(-v).cumsum()])
        diagonal = pt.sqrt(pm.ChiSquared("squares", d + 2 - np.arange(d)[::-1], shape=(sticks, d)) / SCALE)
        white = -pm.Normal("shift", 0, KAPPA**-0.5, shape=(sticks, d)) + x[:, None] * diagonal
        for i, j in zip(*np.tril_indices(d, -1), strict=True):
            white = white[..., i].inc(x[:, j, None] * pm.Normal(f"below_{i}_{j}", shape=sticks) / SCALE**0.5)
        scores = log_weights + pt.log(diagonal).sum(axis=1) - (white**2).sum(axis=2) / 2
        pm.Potential("likelihood", pt.logsumexp(scores, axis=1).sum())
    return model, scores


def time_nutpie(x, draws, seed):
    model, scores = create_plain_model(x)
    compiled = nutpie.compile_pymc_model(model)
    start = time.process_time()
    idata = nutpie.sample(compiled, draws=draws, chains=CHAINS, cores=1, seed=seed, create_progress_bar=False)
    seconds = time.process_time() - start

    score, rng = pm.compile(model.free_RVs, scores), np.random.default_rng(seed)
    values = [idata["posterior"][v.name].to_numpy() for v in model.free_RVs]
    k = np.empty((CHAINS, draws))
    for at in np.ndindex(k.shape):
        log_p = score(*(value[at] for value in values))
        k[at] = np.unique(np.argmax(log_p + rng.gumbel(size=log_p.shape), axis=1)).size
    return k, seconds


def time_gibbs(x, draws, seed):
    model = create_reference_model(x)
    options = {"chains": CHAINS, "cores": 1, "random_seed": seed, "progressbar": False}
    model.sample_stick_breaking(500, **options)
    start = time.process_time()
    idata = model.sample_stick_breaking(draws, **options)
    return idata["posterior"]["K"].to_numpy().astype(float), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gibbs-draws", type=int, default=5000)
    parser.add_argument("--nutpie-draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    samplers = {"blocked Gibbs": (time_gibbs, args.gibbs_draws), "nutpie": (time_nutpie, args.nutpie_draws)}

    print(f"{'data':10}{'sampler':15}{'mean K':>8}{'MCSE':>7}{'R-hat':>7}{'ESS':>8}{'CPU s':>8}{'ESS/s':>8}")
    for name in ("galaxies", "faithful"):
        rates = []
        for sampler, (run, draws) in samplers.items():
            k, seconds = run(load_standardized(name), draws, args.seed)
            ess = azs.ess(k, method="mean")
            rates.append(ess / seconds)
            print(
                f"{name:10}{sampler:15}{k.mean():8.2f}{azs.mcse(k):7.2f}{azs.rhat(k):7.3f}"
                f"{ess:8.0f}{seconds:8.1f}{rates[-1]:8.0f}"
            )
        print(f"{name:10}ratio {rates[0] / rates[1]:.1f} (the target is {REQUIRED_RATIO})")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
