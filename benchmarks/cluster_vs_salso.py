"""Compare `crp.cluster` with R's salso on the same draws, in loss and in CPU time on one core.

python benchmarks/cluster_vs_salso.py [--rscript PATH]
"""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from common import make_ten_clusters

import crp_pymc as crp

COLUMNS = {"overlapping": 2, "separated": 10}
CHAINS = 4

# salso scores both estimates, so that one implementation evaluates both.
SALSO = """
args <- commandArgs(TRUE)
n <- as.integer(args[2])
labels <- matrix(readBin(args[1], "integer", file.size(args[1]) / 4), ncol = n, byrow = TRUE)
ours <- labels[1, ]
draws <- labels[-1, , drop = FALSE]
loss <- if (args[3] == "vi") salso::VI() else salso::binder()
set.seed(1)
runs <- replicate(as.integer(args[4]), {
  used <- system.time(theirs <- suppressWarnings(salso::salso(draws, loss, nRuns = 1, nCores = 1)))
  c(used[["user.self"]] + used[["sys.self"]], salso::partition.loss(draws, theirs, loss))
})
cat(sprintf("%.17g", c(median(runs[1, ]), min(runs[2, ]), salso::partition.loss(draws, ours, loss))))
"""


def compare_with_salso(idata: xr.DataTree, loss: str, rscript: str, repeats: int) -> dict[str, float]:
    """Return both median times, our loss, and the best loss of salso's repeats."""
    seconds = []
    for _ in range(1 + repeats):
        start = time.process_time()
        ours = crp.cluster(idata, loss, merge=False)
        seconds.append(time.process_time() - start)
    our_seconds = float(np.median(seconds[1:]))  # the first call may compile

    n = len(ours.labels)
    draws = ours.partitions["z"].to_numpy().reshape(-1, n)
    with tempfile.TemporaryDirectory() as directory:
        script, labels = Path(directory, "salso.R"), Path(directory, "labels.bin")
        script.write_text(SALSO)
        (np.vstack([ours.labels, draws]) + 1).astype(np.int32).tofile(labels)
        command = [rscript, str(script), str(labels), str(n), loss, str(repeats)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    salso_seconds, salso_loss, our_loss = map(float, output.split())
    return {
        "draws": len(draws),
        "our seconds": our_seconds,
        "salso seconds": salso_seconds,
        "speed-up": salso_seconds / our_seconds,
        "our loss": our_loss,
        "salso loss": salso_loss,
        "no worse": our_loss <= salso_loss + 1e-12,  # equal partitions can differ by rounding
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rscript", default="Rscript", help="an Rscript whose R has salso installed")
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--draws", type=int, default=1_000, help="in all, over four chains")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not shutil.which(options.rscript):
        parser.error(f"{options.rscript} was not found. Install R with salso, and pass --rscript.")

    results = []
    for n in options.rows:
        for name, d in COLUMNS.items():
            model = crp.MixtureModel(make_ten_clusters(n, d, options.seed)[0])
            idata = model.sample_crp(
                options.draws // CHAINS, chains=CHAINS, cores=1, random_seed=options.seed, progressbar=False
            )
            for loss in ("vi", "binder"):
                case = {"rows": n, "clusters": name, "loss": loss}
                results.append(case | compare_with_salso(idata, loss, options.rscript, options.repeats))
    print(pd.DataFrame(results).to_string(index=False, float_format="{:.6g}".format))


if __name__ == "__main__":
    main()
