"""The stored format's version, and the JSON that describes a model. docs/format.md specifies both."""

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from crp_pymc.data.column_types import Column
from crp_pymc.hyperpriors import deserialize_value, serialize_value
from crp_pymc.partitions.priors import DirichletProcess, FiniteMixture, PartitionPrior, PitmanYor
from crp_pymc.specification.encoder import Encoder, Relation
from crp_pymc.specification.problem import Problem

FORMAT_VERSION = 2
SAMPLE_DIMS = ("chain", "draw")
# The dimension and the labels of the sampled rows, if those are not the input's.
SAMPLED_ROW_DIM, SAMPLED_LABELS = "sampled_row", "sampled_z"

_PARTITION_PRIORS: dict[str, tuple[type, tuple[str, ...]]] = {
    "dirichlet_process": (DirichletProcess, ("alpha",)),
    "pitman_yor": (PitmanYor, ("alpha", "discount")),
    "finite_mixture": (FiniteMixture, ("rate", "gamma")),
}


def serialize_model(problem: Problem) -> dict[str, Any]:
    """Return everything but the rows as JSON values."""
    continuous = None
    if problem.d:
        continuous = {"center": problem.center.tolist(), "spread": problem.spread.tolist()}
        continuous |= {"resolution": problem.resolution.tolist(), "base": problem.base.serialize()}
    return {
        "checksum": compute_checksum(problem.input.cells),
        "named": problem.named,
        "columns": _serialize_columns(problem.encoder),
        "partition": serialize_partition(problem.partition),
        "continuous": continuous,
        "discrete": None if problem.discrete is None else problem.discrete.serialize(),
    }


def compute_checksum(cells: Any) -> int:
    """Return the CRC-32 of the cells as little-endian doubles, row by row, with infinity for NaN."""
    values = cells.data if sparse.issparse(cells) else cells
    return zlib.crc32(np.ascontiguousarray(np.fmin(values, np.inf), "<f8").data)


def serialize_partition(prior: PartitionPrior) -> dict[str, Any]:
    """Return a partition prior as JSON values."""
    name = next(name for name, (cls, _) in _PARTITION_PRIORS.items() if isinstance(prior, cls))
    return {"prior": name} | {key: serialize_value(getattr(prior, key)) for key in _PARTITION_PRIORS[name][1]}


def deserialize_partition(entry: dict[str, Any]) -> PartitionPrior:
    """The inverse of `serialize_partition`."""
    cls, keys = _PARTITION_PRIORS[entry["prior"]]
    return cls(*(deserialize_value(entry[key]) for key in keys))


def _serialize_columns(encoder: Encoder) -> list[dict[str, Any]]:
    relations = {
        r.column: {"sources": r.sources, "coefficients": r.coefficients, "logarithmic": r.is_logarithmic}
        for r in encoder.relations
    }
    entries = []
    for j, column in enumerate(encoder.inputs):
        optional = {"categories": column.categories, "point_masses": column.point_masses}
        optional |= {"reason": column.reason, "relation": relations.get(column.name)}  # type: ignore[dict-item]
        entry = {"name": column.name, "type": column.type} | {key: v for key, v in optional.items() if v}
        entries.append(entry if encoder.labels is None else entry | {"label": encoder.labels[j]})
    return entries


def deserialize_encoder(model: dict[str, Any]) -> Encoder:
    """Return the encoder of a serialized model."""
    inputs, labels, relations = [], [], []
    for entry in model["columns"]:
        categories, masses = tuple(entry.get("categories", ())), tuple(entry.get("point_masses", ()))
        inputs.append(Column(entry["name"], entry["type"], categories, masses, entry.get("reason", "")))
        if "label" in entry:
            labels.append(tuple(entry["label"]) if isinstance(entry["label"], list) else entry["label"])
        if relation := entry.get("relation"):
            sources, coefficients = tuple(relation["sources"]), tuple(relation["coefficients"])
            relations.append(Relation(entry["name"], sources, coefficients, relation["logarithmic"]))
    return Encoder(tuple(inputs), model["named"], tuple(labels) or None, tuple(relations))
