"""Time PyMC's workflow on the manual's regression with bimodal errors, and measure its coverage.

Each call runs twice, and the second is timed: the first fills PyTensor's cache.
"""

import logging
import time

import numpy as np
import pymc as pm

import crp_pymc as crp


def simulate(row_count, seed):
    """Return a covariate and a response."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=row_count)
    return x, 2 * x + rng.choice([-3, 3], size=row_count) + rng.normal(0, 0.5, size=row_count)


def report_time(name, function, *args, **kwargs):
    """Print the CPU time of a call, and return its result."""
    function(*args, **kwargs)
    start = time.process_time()
    result = function(*args, **kwargs)
    print(f"{name}: {time.process_time() - start:.1f} CPU-s", flush=True)
    return result


def main():
    """Print the times and the coverage."""
    logging.getLogger("pymc").setLevel(logging.ERROR)
    (x, y), (new_x, new_y) = simulate(100, 0), simulate(1000, 1)
    with pm.Model():
        loc = pm.Normal("slope", 0, 5) * pm.Data("x", x)
        z = crp.CRP("z", pm.LogNormal("alpha", 0, 1), n=100)
        pm.Deterministic("K", crp.count_clusters(z))
        crp.CollapsedMixture("y", z, kappa=0.02, df=4, scale=1, loc=loc, observed=y)
        options = {"random_seed": 1, "progressbar": False}
        trace = report_time("pm.sample", pm.sample, chains=2, cores=1, **options)
        report_time("prior predictive", pm.sample_prior_predictive, random_seed=1)
        report_time("replicates", pm.sample_posterior_predictive, trace, **options)
        report_time("log likelihood", pm.compute_log_likelihood, trace, progressbar=False)
        report_time("cluster", crp.cluster, trace)
        pm.set_data({"x": new_x})
        new = report_time(
            "1,000 new rows", pm.sample_posterior_predictive, trace, predictions=True, **options
        )
    lower, upper = new["predictions"]["y"].quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
    print(f"90% intervals cover {np.mean((lower < new_y) & (new_y < upper)):.1%} of the new rows")


if __name__ == "__main__":
    main()
