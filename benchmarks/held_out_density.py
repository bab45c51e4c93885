"""Compare held-out log density with scikit-learn's `BayesianGaussianMixture`, by cross-validation.

python benchmarks/held_out_density.py [CSV ...] [--drop label year] [--draws 500]

Text columns and incomplete rows are left out, because scikit-learn takes neither. Its columns are
standardised and it runs to convergence. It is scored both by `score_samples`, which is not a normalised
density, and by the mixture of its fitted weights, means and covariances, which is.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.mixture import BayesianGaussianMixture
from sklearn.model_selection import KFold

import crp_pymc as crp


def compute_peer_scores(train: np.ndarray, test: np.ndarray, components: int) -> dict[str, np.ndarray]:
    """Return scikit-learn's two log densities of each test row, in the data's units."""
    center, spread = train.mean(axis=0), train.std(axis=0)
    fit = BayesianGaussianMixture(n_components=min(components, len(train)), max_iter=3000, random_state=0)
    fit.fit((train - center) / spread)
    x, log_units = (test - center) / spread, np.log(spread).sum()
    terms = [
        multivariate_normal.logpdf(x, *moments) for moments in zip(fit.means_, fit.covariances_, strict=True)
    ]
    return {
        "score_samples": fit.score_samples(x) - log_units,
        "fitted mixture": logsumexp(terms, axis=0, b=fit.weights_[:, None]) - log_units,
    }


def cross_validate(x: np.ndarray, options: argparse.Namespace) -> dict[str, object]:
    """Return the mean log densities, and our lead over the better rival with its standard error."""
    folds = []
    for train, test in KFold(options.folds, shuffle=True, random_state=0).split(x):
        idata = crp.MixtureModel(x[train]).sample_crp(
            options.draws, random_seed=0, cores=1, progressbar=False
        )
        peer_scores = compute_peer_scores(x[train], x[test], options.components)
        folds.append(pd.DataFrame({"crp_pymc": crp.log_density(idata, x[test])} | peer_scores))
    scores = pd.concat(folds)
    lead = scores["crp_pymc"] - scores[scores.mean().drop("crp_pymc").idxmax()]
    return {"n": len(x), "d": x.shape[1], **scores.mean(), "lead": lead.mean(), "se": lead.sem()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    bundled = sorted(Path(crp.datasets.__file__).parent.glob("*.csv"))
    parser.add_argument("paths", nargs="*", type=Path, default=bundled, help="by default, the bundled data")
    parser.add_argument("--drop", nargs="*", default=["label", "year"], help="columns to leave out")
    parser.add_argument("--draws", type=int, help="per chain; by default, until K has converged")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--components", type=int, default=40, help="scikit-learn's cap on clusters")
    options, rows = parser.parse_args(), {}
    for path in options.paths:
        frame = pd.read_csv(path).drop(columns=options.drop, errors="ignore").select_dtypes("number")
        rows[path.stem] = cross_validate(frame.dropna().to_numpy(float), options)
    print(pd.DataFrame.from_dict(rows, orient="index").to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
