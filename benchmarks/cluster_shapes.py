"""Measure the adjusted Rand index (ARI) of `cluster` with merging, without it, and given the true number.

    python benchmarks/cluster_shapes.py [--cache DIRECTORY] [FILE.csv ...]

A file's reference labels are in the columns whose names start with "label". The score is against the one
that matches best, without the rows that it labels 0, which are noise. With no files, the data are synthetic.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from common import format_markdown
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

import crp_pymc as crp


def generate_data_sets():
    rng, labels = np.random.default_rng(0), np.arange(900) % 3
    angles = np.sqrt(rng.uniform(1, 40, 900))
    spirals = angles * np.exp(1j * (angles + labels * 2 * np.pi / 3))
    data_sets = {
        "moons": make_moons(600, noise=0.06, random_state=0),
        "circles": make_circles(600, noise=0.05, factor=0.5, random_state=0),
        "spirals": (rng.normal(np.c_[spirals.real, spirals.imag], 0.08), labels),
        "bars": (rng.random((900, 2)) * [1, 12] + np.outer(labels, [1.4, 0]), labels),
        "skewed": (rng.gamma(2, 1, (900, 2)) + 18 * np.eye(3, 2)[labels], labels),
        "overlapping Gaussians": (rng.normal(2.8 * np.eye(3)[labels]), labels),
    }
    for name, (x, reference) in data_sets.items():
        yield name, x, [reference + 1]


def read_data_set(path):
    frame = pd.read_csv(path)
    references = frame.filter(regex="^label")
    return Path(path).stem, frame.drop(columns=references.columns), list(references.to_numpy().T)


def compute_score(reference, labels):
    return adjusted_rand_score(reference[reference != 0], labels[reference != 0])


def sample_posterior(x, path):
    if path and path.exists():
        return xr.load_datatree(path)
    idata = crp.MixtureModel(x).sample_crp(
        50, tune=600, thin=8, chains=2, cores=1, random_seed=1, progressbar=False
    )
    if path:
        idata.to_netcdf(path)
    return idata


def cut_tree(idata, reference):
    count = min(len(set(reference) - {0}), int(idata["posterior"]["K"].max()))
    return crp.cluster(idata, n_clusters=count).labels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--cache", type=Path, help="an existing directory in which to keep the draws")
    arguments, table = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for name, x, references in [*map(read_data_set, arguments.files)] or generate_data_sets():
        idata = sample_posterior(x, arguments.cache and arguments.cache / f"{name}.nc")
        clusters = crp.cluster(idata)
        estimates = {"merged": clusters.labels, "unmerged": clusters.component_labels}
        estimates["HDBSCAN"] = HDBSCAN().fit_predict(np.asarray(x))
        table[name] = {key: max(compute_score(r, z) for r in references) for key, z in estimates.items()}
        table[name]["true number"] = max(compute_score(r, cut_tree(idata, r)) for r in references)
    table = pd.DataFrame(table).T.rename_axis("data")
    table.loc["mean"] = table.mean()
    print(format_markdown(table.round(3)))


if __name__ == "__main__":
    main()
