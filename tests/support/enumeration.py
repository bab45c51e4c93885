"""Exact posteriors of tiny data, by summing over partitions. It shares no code with the package."""

from functools import cache

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp, multigammaln, softmax


@cache
def enumerate_partitions(n):
    partitions = [[0]]
    for _ in range(n - 1):
        partitions = [[*labels, new] for labels in partitions for new in range(max(labels) + 2)]
    return np.array(partitions)


def log_prior(sizes, partition):
    """The probability of a partition whose clusters have these sizes."""
    n, k = sizes.sum(), len(sizes)
    if partition["kind"] == "finite":
        m, gamma = np.arange(k, k + 60), partition["gamma"]
        terms = gammaln(m + 1) - gammaln(m - k + 1) + gammaln(gamma * m) - gammaln(gamma * m + n)
        log_v = logsumexp(terms + stats.poisson.logpmf(m - 1, partition["rate"]))
        return log_v + (gammaln(sizes + gamma) - gammaln(gamma)).sum()
    alpha, discount = partition["alpha"], partition.get("discount", 0)
    log_v = np.log(alpha + discount * np.arange(1, k)).sum() + gammaln(alpha + 1) - gammaln(alpha + n)
    return log_v + (gammaln(sizes - discount) - gammaln(1 - discount)).sum()


def log_marginal(x, base):
    """The density of rows as one cluster. With full covariances, only the last may have missing cells."""
    (n, d), seen = x.shape, ~np.isnan(x)
    if not seen.any():
        return 0.0
    gaps = x - base["mean"]
    if base["kind"] == "full":
        scale = np.eye(d) * base["scale"] if np.ndim(base["scale"]) < 2 else np.array(base["scale"])
        if seen.all():
            return _log_matrix_t(gaps, base["kappa"], base["df"], scale)
        # The last row's observed columns, given the same columns of the other rows.
        kept = seen[-1]
        model = base["kappa"], base["df"] - d + kept.sum(), scale[np.ix_(kept, kept)]
        last = _log_matrix_t(gaps[:, kept], *model) - _log_matrix_t(gaps[:-1, kept], *model)
        return log_marginal(x[:-1], base) + last
    same_column = np.kron(np.ones((n, n)), np.eye(d))[np.ix_(seen.ravel(), seen.ravel())]
    cells, identity = gaps[seen], np.eye(seen.sum())
    if base["kind"] == "known":
        covariance = base["sigma"] ** 2 * identity + base["mean_sigma"] ** 2 * same_column
        return stats.multivariate_normal.logpdf(cells, cov=covariance)
    shape = identity + same_column / base["kappa"]
    groups = np.nonzero(seen)[1] * (base["kind"] == "diagonal")
    scales = np.broadcast_to(base["scale"], d) / base["df"]
    return sum(
        stats.multivariate_t.logpdf(
            cells[groups == j], shape=scales[j] * shape[np.ix_(groups == j, groups == j)], df=base["df"]
        )
        for j in np.unique(groups)
    )


def _log_matrix_t(gaps, kappa, df, scale):
    n, d = gaps.shape
    if gaps.size == 0:
        return 0.0
    rows = np.eye(n) + 1 / kappa
    updated = scale + gaps.T @ np.linalg.solve(rows, gaps)
    log_dets = [np.linalg.slogdet(matrix)[1] for matrix in (rows, scale, updated)]
    gammas = multigammaln((df + n) / 2, d) - multigammaln(df / 2, d) - n * d / 2 * np.log(np.pi)
    return gammas + np.dot([-d, df, -(df + n)], log_dets) / 2


def compute_log_joints(x, partition, base):
    """The log joint density of the rows and each of `enumerate_partitions`."""
    cluster = cache(lambda rows: log_marginal(x[list(rows)], base))
    prior = cache(lambda sizes: log_prior(np.array(sizes), partition))
    return np.array(
        [
            prior(tuple(np.bincount(z))) + sum(cluster(tuple(np.flatnonzero(z == k))) for k in set(z))
            for z in enumerate_partitions(len(x))
        ]
    )


def compute_posterior(x, partition, base):
    return softmax(compute_log_joints(x, partition, base))


def log_predictive(x, row, partition, base):
    """The ratio of the evidence with and without one more row."""
    return logsumexp(compute_log_joints(np.vstack([x, row]), partition, base)) - logsumexp(
        compute_log_joints(x, partition, base)
    )


def compute_assignment_log_joints(x, z, row, partition, base):
    """Given labels z, the log joint density of one more row and each cluster, with a new one last."""
    z = np.unique(z, return_inverse=True)[1]
    return np.array(
        [
            log_prior(np.bincount(np.append(z, k)), partition)
            - log_prior(np.bincount(z), partition)
            + log_marginal(np.vstack([x[z == k], row]), base)
            - log_marginal(x[z == k], base)
            for k in range(z.max() + 2)
        ]
    )
