"""Find columns that are linear functions of others, along which a learned scale would collapse."""

import numpy as np

from crp_pymc.data.scaling import is_outlier

# In standard deviations. It covers the rounding of float32.
_TOLERANCE = 1e-6
_SCREENING_ROW_COUNT = 2_000


def find_linear_dependencies(x: np.ndarray) -> dict[int, np.ndarray]:
    """Map each redundant column of standardized `x` to c such that ``c[0] + x @ c[1:] == 0``."""
    d = x.shape[1]
    if d == 1 or len(x) <= d + 1:
        return {}
    # Columns that are independent on some rows are independent on all of them.
    for rows in (x[:: max(1, len(x) // max(_SCREENING_ROW_COUNT, 2 * d))], x):
        complete = rows[~np.isnan(rows).any(axis=1)]
        inliers = np.unique(complete[~np.apply_along_axis(is_outlier, 0, complete).any(axis=1)], axis=0)
        if len(inliers) > d + 1 and not _compute_dependencies(inliers):
            return {}
    if len(inliers) <= d + 1:
        return {}
    return {
        j: relation for j, relation in _compute_dependencies(inliers).items() if _is_satisfied(relation, x)
    }


def _compute_dependencies(x: np.ndarray) -> dict[int, np.ndarray]:
    r = np.linalg.qr(np.column_stack([np.ones(len(x)), x]), mode="r")
    is_redundant = np.abs(np.diag(r)) < _TOLERANCE * np.sqrt(len(x))
    relations = {}
    for j in np.flatnonzero(is_redundant):
        relation = np.zeros(len(r))
        relation[~is_redundant] = np.linalg.lstsq(r[:, ~is_redundant], r[:, j])[0]
        relation[np.abs(relation) < _TOLERANCE] = 0
        relation[j] = -1
        relations[int(j) - 1] = relation
    return relations


def _is_satisfied(relation: np.ndarray, x: np.ndarray) -> bool:
    """Return whether a relation holds on all rows, including those that were excluded from its fit."""
    involved = np.flatnonzero(relation[1:])
    terms = x[:, involved] * relation[1:][involved]
    return not (np.abs(relation[0] + terms.sum(axis=1)) > 1e-3 * (1 + np.abs(terms).sum(axis=1))).any()


def recover_cells(x: np.ndarray, relation: np.ndarray) -> None:
    """Fill in, in place, each missing cell that `relation` determines."""
    involved = np.flatnonzero(relation[1:])
    terms = x[:, involved] * relation[1:][involved]
    rows = np.flatnonzero(np.isnan(terms).sum(axis=1) == 1)
    columns = involved[np.isnan(terms[rows]).argmax(axis=1)]
    x[rows, columns] = -(relation[0] + np.nansum(terms[rows], axis=1)) / relation[1:][columns]
