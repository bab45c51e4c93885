"""Enumeration over whole grids of values or hyperparameters. It shares no code with the package."""

from functools import cache
from itertools import product

import numpy as np
from scipy.special import gammaln, logsumexp, multigammaln

from tests.support.enumeration import enumerate_partitions


def log_evidence(x, mean, kappa, df, scale):
    """The Normal-inverse-Wishart evidence of x, shape (..., n, d). Hyperparameters broadcast with `...`."""
    n, d = x.shape[-2:]
    gaps = x - mean
    total = gaps.sum(axis=-2, keepdims=True)
    updated = scale + gaps.mT @ gaps - total.mT @ total / np.asarray(kappa + n)[..., None, None]
    determinants = df * np.linalg.slogdet(scale)[1] - (df + n) * np.linalg.slogdet(updated)[1]
    gammas = multigammaln((df + n) / 2, d) - multigammaln(df / 2, d)
    return gammas + (determinants + d * np.log(kappa / (kappa + n)) - n * d * np.log(np.pi)) / 2


def compute_log_censored_evidence(x, step, complete_evidence):
    """Integrate `complete_evidence` over the missing cells and the rounding intervals, by quadrature."""
    x = x[~np.isnan(x).all(axis=1)]
    if not len(x):
        return 0.0
    cells, rules = [], []
    for i, j in np.ndindex(x.shape):
        if np.isnan(x[i, j]):
            nodes, weights = np.polynomial.legendre.leggauss(60)
            angles = nodes * np.pi / 2
            rules.append(zip(np.tan(angles), weights * np.pi / 2 / np.cos(angles) ** 2, strict=True))
        elif step[j]:
            nodes, weights = np.polynomial.legendre.leggauss(6)
            rules.append(zip(x[i, j] + nodes * step[j] / 2, weights / 2, strict=True))
        else:
            continue
        cells.append((i, j))
    if not cells:
        return complete_evidence(x)
    grid = np.array(list(product(*rules)))
    filled = np.tile(x, (len(grid), 1, 1))
    filled[:, *np.transpose(cells)] = grid[..., 0]
    return logsumexp(complete_evidence(filled) + np.log(grid[..., 1]).sum(axis=1))


def log_posterior(n, evidence_of_rows, alpha, discount=0.0):
    """The unnormalised log posterior of each of `enumerate_partitions(n)`, under a Pitman-Yor prior."""

    @cache
    def compute_cohesion(rows):
        return evidence_of_rows(list(rows)) + gammaln(len(rows) - discount) - gammaln(1 - discount)

    return np.array(
        [
            np.log(alpha + discount * np.arange(1, z.max() + 1)).sum()
            + sum(compute_cohesion(tuple(np.flatnonzero(z == k))) for k in range(z.max() + 1))
            for z in enumerate_partitions(n)
        ]
    )


def compute_p_k(n, log_weights):
    """Sum partitions' weights into the posterior of K."""
    return np.bincount(enumerate_partitions(n).max(axis=1), np.exp(log_weights - logsumexp(log_weights)))


def find_partition_indices(labels):
    """The position in `enumerate_partitions` of each row of labels."""
    n = labels.shape[1]

    def encode_partition(z):
        return (z[:, :, None] == z[:, None, :]).argmax(axis=2) @ n ** np.arange(n)

    codes = encode_partition(enumerate_partitions(n))
    order = codes.argsort()
    return order[np.searchsorted(codes[order], encode_partition(labels))]
