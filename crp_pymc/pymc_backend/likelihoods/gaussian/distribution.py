"""The collapsed Gaussian mixture as a building block for users' models."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from crp_pymc.likelihoods.gaussian.bases import FullCovariance
from crp_pymc.pymc_backend.distributions.collapsed_mixture import CollapsedRows
from crp_pymc.pymc_backend.distributions.numpy_rv import as_parameter, evaluate_lengths, evaluate_shape
from crp_pymc.pymc_backend.distributions.partitions import get_label_count, is_partition_variable
from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.likelihoods.gaussian.collapsed import CollapsedGaussian

_SCALE_NDIM = {"full": 2, "diagonal": 1, "spherical": 0, "known": 0}


class CollapsedMixture(CollapsedRows):
    """Gaussian components given their labels, with each one's mean and covariance integrated out.

    Row i is ``loc[i]`` plus a draw from component ``z[i]``. The variable has shape (n,) or (n, d), taken
    from `observed`, `dims` or `shape`, or else from the parameters. It can be observed, with NaN for
    missing cells, or unobserved. Every parameter can be a PyMC variable.

    The model also gains the variable ``f"{name}_state"``, in which the trace holds the fitted rows.
    ``pm.sample_posterior_predictive`` conditions on them, also after ``pm.set_data``, and draws new labels
    if `z` is a `CRP` variable. ``pm.compute_log_likelihood`` gives each row's leave-one-out density.

    Parameters
    ----------
    name : str
    z : tensor_like of shape (n,)
        Non-negative integer labels, usually a `CRP` variable.
    family : {"full", "diagonal", "spherical", "known"}, default "full"
        The base measure of `FullCovariance`, `DiagonalCovariance`, `SphericalCovariance` or
        `KnownVariance`, which define the parameters below.
    mean : tensor_like, scalar or of shape (d,), default 0
    kappa, df : tensor_like, scalar
        Needed by every family but "known".
    scale : tensor_like
        Needed by every family but "known". A scalar; or of shape (d,) for "diagonal" and "full"; or of
        shape (d, d) for "full".
    sigma, mean_sigma : tensor_like, scalar
        Needed by "known".
    loc : tensor_like, default 0
        An offset that broadcasts to the variable's shape, such as ``X @ beta``.
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        z: Any,
        family: str = "full",
        *,
        mean: Any = 0.0,
        kappa: Any = None,
        df: Any = None,
        scale: Any = None,
        sigma: Any = None,
        mean_sigma: Any = None,
        loc: Any = 0.0,
        shape: Any = None,
        size: None = None,
        missing_indices: np.ndarray | None = None,
    ) -> Tensor:
        """Return the distribution as a variable that belongs to no model. Omit `missing_indices`."""
        if size is not None:
            raise ValueError("CollapsedMixture has no batches. Pass `shape=(n, d)` instead of `size`.")
        z = pt.as_tensor(z)
        if z.ndim != 1 or "int" not in z.dtype or (isinstance(z, Constant) and z.data.min() < 0):
            raise ValueError("`z` must be a vector of non-negative integer labels, such as a CRP variable.")
        given = {"kappa": kappa, "df": df, "scale": scale, "sigma": sigma, "mean_sigma": mean_sigma}
        kappa, df, scale = _read_base_parameters(family, {k: v for k, v in given.items() if v is not None})
        mean = as_parameter("mean", mean, max_ndim=1, positive=False)
        loc = as_parameter("loc", loc, max_ndim=2, positive=False)

        n, widths = get_label_count(z), (*evaluate_lengths(loc)[1:], *evaluate_lengths(mean))
        widths += evaluate_lengths(scale)
        lengths = evaluate_shape(shape) if shape is not None else (n, max(widths)) if widths else (n,)
        if len(lengths) not in (1, 2) or lengths[0] != n:
            raise ValueError(
                f"The values must have shape (n,) or (n, d), with one row for each of the {n} labels in "
                f"`z`, but have shape {lengths}."
            )
        d = lengths[1] if len(lengths) == 2 else 1
        if family == "full" and isinstance(df, Constant) and df.data <= d - 1:
            raise ValueError(f"`df` must exceed {d - 1}, the number of columns less one, but is {df.data}.")
        if family == "full" and scale.ndim < 2:
            scale = np.eye(d) * _broadcast("scale", scale, (d,))
        scale = _broadcast("scale", scale, {"full": (d, d), "diagonal": (d,)}.get(family, (1,)))
        block = CollapsedGaussian(family, d), (_broadcast("mean", mean, (d,)), kappa, df, scale)
        return super().dist(z, _broadcast_loc(loc, z, shape, lengths), [block], missing_indices)


def _read_base_parameters(family: str, given: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor]:
    """Return kappa, df and scale."""
    if family not in _SCALE_NDIM:
        raise ValueError(f"`family` must be one of {list(_SCALE_NDIM)}, not {family!r}.")
    required = ["sigma", "mean_sigma"] if family == "known" else ["kappa", "df", "scale"]
    if set(given) != set(required):
        raise ValueError(f"The {family!r} family takes exactly {required}, but was given {list(given)}.")
    if family == "known":
        sigma, mean_sigma = (as_parameter(name, given[name]) for name in required)
        return (sigma / mean_sigma) ** 2, as_parameter("df", 1.0), sigma**2
    max_ndim = _SCALE_NDIM[family]
    scale = as_parameter("scale", given["scale"], max_ndim=max_ndim, positive=max_ndim < 2)
    if family == "full" and isinstance(scale, Constant):
        FullCovariance(scale=scale.data)
    return as_parameter("kappa", given["kappa"]), as_parameter("df", given["df"]), scale


def _broadcast_loc(loc: Tensor, z: Tensor, shape: Any, lengths: tuple[int, ...]) -> Tensor:
    """Broadcast `loc` to the first row count that ``pm.set_data`` can change: its own, `shape`'s or `z`'s."""
    loc_lengths = _check_broadcast("loc", loc, lengths)
    has_rows = loc.ndim == len(lengths) and loc_lengths[0] == lengths[0] and loc.type.shape[0] != 1
    row_counts = [loc.shape[0]] if has_rows else []
    if shape is not None:
        row_counts.append(shape[0] if isinstance(shape, tuple | list) or np.ndim(shape) else shape)
    if not is_partition_variable(z):
        row_counts.append(z.shape[0])
    for row_count in resolve_shapes([n for n in row_counts if isinstance(n, Variable)]):
        if any(isinstance(v, SharedVariable) for v in ancestors([row_count])):
            static = (None, *loc_lengths[1:]) if has_rows else loc_lengths
            return pt.broadcast_to(
                pt.specify_shape(loc, static) if static else loc, (row_count, *lengths[1:])
            )
    return _broadcast("loc", loc, lengths)


def _check_broadcast(name: str, tensor: Tensor, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the tensor's shape, if it broadcasts to `shape`."""
    lengths = evaluate_lengths(tensor)
    pairs = zip(lengths[::-1], shape[::-1], strict=False)
    if len(lengths) > len(shape) or any(actual not in (1, expected) for actual, expected in pairs):
        raise ValueError(f"`{name}` has shape {lengths}, which does not broadcast to {shape}. Reshape it.")
    return lengths


def _broadcast(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    lengths = _check_broadcast(name, tensor, shape)
    tensor = pt.specify_shape(tensor, lengths) if None in tensor.type.shape else tensor
    return tensor if lengths == shape else pt.broadcast_to(tensor, shape)
