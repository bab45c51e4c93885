"""Measure what merging adds to the estimator's fit, and how the cost of `cluster` grows with K."""

import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from common import format_markdown, make_ten_clusters, measure_time

import crp_pymc as crp
from crp_pymc.results.writer import build_result


def time_fits(x, repeats):
    """Return the median CPU time of a fit with merging and without. Both sample the same draws."""
    seconds = {merge: [] for merge in (True, False)}
    for seed in range(repeats + 1):
        for merge, times in seconds.items():
            estimator = crp.DPGaussianMixture(merge=merge, cores=1, random_state=seed)
            times.append(measure_time(estimator.fit, x, clock=time.process_time)[1])
    merged, unmerged = (float(np.median(times[1:])) for times in seconds.values())  # the first may compile
    return {"merged": merged, "unmerged": unmerged, "ratio": merged / unmerged}


def make_grid_result(component_count, draw_count=800):
    """Return draws of separated components of 8 rows, in which 2% of the labels are of a neighbor."""
    rng, labels = np.random.default_rng(0), np.arange(8 * component_count) // 8
    x = rng.normal(20 * np.column_stack(np.divmod(labels, 32)))
    base = crp.KnownVariance(1.0)
    model = crp.MixtureModel(x, partition=crp.DirichletProcess(1.0), base=base, resolution=0)
    z = (labels ^ (rng.random((1, draw_count, len(labels))) < 0.02)).astype(np.int16)
    return build_result(
        model.problem,
        posterior={"K": np.full((1, draw_count), component_count)},
        sample_stats={"lp": np.zeros((1, draw_count))},
        partitions={"z": z},
        stride=1,
        attrs={"sampler": "synthetic", "sampling_time": 0.0},
    )


def measure_cluster(idata, merge):
    tracemalloc.start()
    crp.cluster(idata, merge=merge)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "seconds": measure_time(crp.cluster, idata, merge=merge, clock=time.process_time)[1],
        "MiB": peak / 2**20,
    }


def main():
    warnings.simplefilter("ignore")
    shapes = [(500, 2, 7), (500, 10, 7), (100_000, 2, 2), (100_000, 10, 2)]
    fits = {f"{n:,} × {d}": time_fits(make_ten_clusters(n, d, 0)[0], repeats) for n, d, repeats in shapes}
    print(format_markdown(pd.DataFrame(fits).T.rename_axis("CPU-seconds of a fit")), end="\n\n")
    results = {count: make_grid_result(count) for count in (100, 1_000)}
    table = {
        f"{count:,}, merge={merge}": measure_cluster(idata, merge)
        for merge in (True, False)
        for count, idata in results.items()
    }
    print(format_markdown(pd.DataFrame(table).T.rename_axis("components")))


if __name__ == "__main__":
    main()
