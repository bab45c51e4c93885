"""Time every interface, in wall seconds, from small to large data. Compilation is timed apart."""

import io
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import format_markdown, make_ten_clusters, measure_time

import crp_pymc as crp

SHAPES = [(500, 3), (200_000, 5), (300, 1_000)]
SWEEPS = {"draws": 100, "tune": 100, "chains": 2, "random_seed": 0, "progressbar": False}
FAMILIES = {
    "full": crp.FullCovariance(),
    "diagonal": crp.DiagonalCovariance(),
    "spherical": crp.SphericalCovariance(),
    "known": crp.KnownVariance(1),
}


def draw(plot, *args):
    plot(*args)
    plt.gcf().savefig(io.BytesIO())
    plt.close("all")


def run_pymc_step(x):
    import pymc as pm

    with pm.Model():
        z = crp.CRP("z", 1.0, n=len(x))
        crp.CollapsedMixture("x", z, "diagonal", kappa=0.05, df=4, scale=4, observed=x)
        pm.sample(20, tune=20, chains=2, quiet=True, compute_convergence_checks=False)


def iter_calls(n, d):
    """Yield the name of each interface, and a call of it."""
    x, rng = make_ten_clusters(n, d, seed=41)[0], np.random.default_rng(0)
    incomplete = np.where(rng.random(x.shape) < 0.05, np.nan, x)
    yield "`MixtureModel`", lambda: crp.MixtureModel(x)
    models = {
        name: crp.MixtureModel(x, base=base) for name, base in FAMILIES.items() if d < 100 or name != "full"
    }
    models |= {"5% missing": crp.MixtureModel(incomplete), "rounded": crp.MixtureModel(x.round())}
    for name, model in models.items():
        yield f"`sample_crp`, {name}", lambda model=model: model.sample_crp(**SWEEPS)
    for name, model in models.items():
        yield (
            f"`sample_stick_breaking`, {name}",
            lambda model=model: model.sample_stick_breaking(**SWEEPS, thin=1),
        )
    yield "`CRPGibbs` in `pm.sample`, 40 draws", lambda: run_pymc_step(x)
    yield "`DPGaussianMixture.fit`", lambda: crp.DPGaussianMixture(random_state=0).fit(x)

    model = crp.MixtureModel(x)
    idata, sticks = model.sample_crp(**SWEEPS), model.sample_stick_breaking(**SWEEPS, thin=1)
    clusters, runs = crp.cluster(idata), {"CRP": idata, "sticks": sticks}
    yield "`compare_k`", lambda: crp.compare_k(runs)
    yield "`cluster`", lambda: crp.cluster(idata)
    yield "`.summary`", lambda: clusters.summary
    yield "`.predict`, all rows", lambda: clusters.predict(x)
    yield "`log_density`, all rows", lambda: crp.log_density(idata, x)
    yield "`log_density`, 100 rows, 5% missing", lambda: crp.log_density(idata, incomplete[:100])
    yield "`density_bands`", lambda: crp.density_bands(idata, 0)
    yield "`compute_log_likelihood`", lambda: crp.compute_log_likelihood(idata)
    yield "`sample_posterior_predictive`", lambda: crp.sample_posterior_predictive(idata)
    plots = {"k": runs, "k_trace": runs, "density": idata, "contours": idata, "sticks": sticks}
    for name, shown in (plots | {"clusters": clusters, "similarity": clusters}).items():
        yield f"`plot_{name}`", lambda name=name, shown=shown: draw(getattr(crp, f"plot_{name}"), shown)


def measure_command_seconds():
    command = [Path(sys.executable).with_name("crp-pymc"), "compare", "galaxies", "--seed", "1"]
    with tempfile.TemporaryDirectory() as cache:
        cold = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        runs = {
            "`import crp_pymc`, with Python's start": [sys.executable, "-c", "import crp_pymc"],
            "`crp-pymc compare galaxies`, first time": command,
            "`crp-pymc compare galaxies`, again": command,
        }
        options = {"env": cold, "check": True, "capture_output": True}
        return {name: measure_time(subprocess.run, run, **options)[1] for name, run in runs.items()}


def main():
    plt.switch_backend("agg")
    logging.basicConfig(level=logging.ERROR)
    warnings.simplefilter("ignore")
    for d in (3, 1_000):
        for _, call in iter_calls(30, d):
            call()
    for base in FAMILIES.values():
        crp.MixtureModel(make_ten_clusters(40_000, 2, 0)[0], base=base).sample_crp(
            1, tune=0, chains=1, progressbar=False
        )
    table = {
        f"{n:,} × {d:,}": {name: measure_time(call)[1] for name, call in iter_calls(n, d)} for n, d in SHAPES
    }
    print(format_markdown(pd.DataFrame(table).rename_axis("call")), end="\n\n")
    print(
        format_markdown(
            pd.Series(measure_command_seconds(), name="seconds").rename_axis("command").to_frame()
        )
    )


if __name__ == "__main__":
    main()
