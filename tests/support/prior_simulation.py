"""Simulate from a model whose hyperpriors are all stated, with NumPy alone."""

import numpy as np
from scipy import stats

import crp_pymc as crp
from tests.support.cases import BASES

ALPHA, KAPPA, SCALE = crp.Gamma(3, 3), crp.Gamma(3, 4), crp.Gamma(4, 2)
MEAN, DF = crp.Normal(0.5, 0.7), crp.LogNormal(0.8, 0.6)


def create_stated_base(kind):
    if kind == "known":
        return crp.KnownVariance(1.0, MEAN, 1.5)
    return BASES[kind](mean=MEAN, kappa=KAPPA, df=DF, scale=SCALE)


def get_df_floor(kind, d):
    return d + 1 if kind == "full" else 2


def create_hyperpriors(kind, d):
    """Each hyperparameter's prior, as a SciPy distribution."""
    gammas = {"alpha": ALPHA, "kappa": KAPPA, "scale": SCALE}
    priors = {name: stats.gamma(prior.alpha, scale=1 / prior.beta) for name, prior in gammas.items()}
    priors["mean"] = stats.norm(MEAN.mu, MEAN.sigma)
    priors["df"] = stats.lognorm(DF.sigma, loc=get_df_floor(kind, d), scale=np.exp(DF.mu))
    return priors


def simulate_rows(kind, labels, mean, kappa, df, scale, rng):
    """Draw a component for each label, and then the rows. `scale` is a diagonal."""
    d, size = len(mean), labels.max() + 1
    if kind == "full":
        bartlett = np.tril(rng.standard_normal((size, d, d)), -1)
        bartlett[:, range(d), range(d)] = np.sqrt(rng.chisquare(df - np.arange(d), (size, d)))
        roots = np.sqrt(scale)[:, None] * np.linalg.inv(bartlett).mT
    else:
        variances = scale if kind == "known" else scale / rng.chisquare(df, (size, len(scale)))
        roots = np.sqrt(np.broadcast_to(variances, (size, d)))[..., None] * np.eye(d)
    white = rng.standard_normal((size, d))[labels] / np.sqrt(kappa) + rng.standard_normal((len(labels), d))
    return mean + (roots[labels] @ white[..., None])[..., 0]
