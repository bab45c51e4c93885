"""Cross-validate `predict_conditional` against a Gaussian process with constant noise.

    python benchmarks/conditional_prediction.py [FILE.csv]

The file's last column is the target. With no file, the data are a curve whose noise grows.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import format_markdown
from scipy.stats import norm
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.model_selection import KFold

import crp_pymc as crp

PROB = 0.9


def predict_with_mixture(train, test):
    target = train.columns[-1]
    idata = crp.MixtureModel(train).sample_crp(
        100, tune=1_000, thin=10, cores=1, random_seed=0, progressbar=False
    )
    table = crp.predict_conditional(idata, test, target, prob=PROB)
    log_score = crp.log_density(idata, test) - crp.log_density(idata, test.assign(**{target: np.nan}))
    return table[["mean", "lower", "upper"]].assign(log_score=log_score)


def predict_with_gaussian_process(train, test):
    x, y = train.iloc[:, :-1], train.iloc[:, -1]
    kernel = ConstantKernel() * RBF(np.ones(x.shape[1])) + WhiteKernel()
    process = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
    process.fit((x - x.mean()) / x.std(), y)
    predictive = norm(*process.predict((test.iloc[:, :-1] - x.mean()) / x.std(), return_std=True))
    columns = dict(zip(["lower", "upper"], predictive.interval(PROB), strict=True))
    return pd.DataFrame(
        columns | {"mean": predictive.mean(), "log_score": predictive.logpdf(test.iloc[:, -1])}, test.index
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?")
    path, rng, table = parser.parse_args().file, np.random.default_rng(0), {}
    warnings.simplefilter("ignore")
    x = rng.uniform(0, 6, 200)
    data = (
        pd.read_csv(path) if path else pd.DataFrame({"x": x, "y": rng.normal(np.sin(2 * x), 0.05 + x / 10)})
    )
    folds, y = list(KFold(10, shuffle=True, random_state=0).split(data)), data.iloc[:, -1]
    for name, predict in [
        ("mixture", predict_with_mixture),
        ("Gaussian process", predict_with_gaussian_process),
    ]:
        predictions = pd.concat(
            [predict(data.iloc[train], data.iloc[test]) for train, test in folds]
        ).sort_index()
        table[name] = {
            f"coverage of {PROB:.0%} intervals": y.between(predictions["lower"], predictions["upper"]).mean(),
            "mean log score": predictions["log_score"].mean(),
            "root mean square error": np.sqrt(((predictions["mean"] - y) ** 2).mean()),
        }
    print(format_markdown(pd.DataFrame(table).T.rename_axis("method")))


if __name__ == "__main__":
    main()
