"""What the collapsed and the explicit Gaussian components share."""

import numpy as np


def has_matrices(kind: str, d: int) -> bool:
    """Return whether a scale is a matrix. Otherwise it has an entry for each column, or one for all."""
    return kind == "full" and d > 1


def compute_mahalanobis(
    residuals: np.ndarray, matrices: np.ndarray, observed: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return squared distances and log determinants in the observed columns. Leading axes broadcast."""
    if observed is not None:
        is_kept = observed[..., :, None] & observed[..., None, :]
        residuals, matrices = residuals * observed, np.where(is_kept, matrices, np.eye(matrices.shape[-1]))
    factors = np.linalg.cholesky(matrices)
    distances = np.sum(np.matvec(np.linalg.inv(factors), residuals) ** 2, axis=-1)
    return distances, 2 * np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(axis=-1)
