"""Convert the shared options to a model and to sampler arguments."""

import csv
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from crp_pymc import datasets
from crp_pymc.cli import print_diagnostic
from crp_pymc.data.files.columns import get_column_names, parse_columns
from crp_pymc.data.files.reader import STANDARD_STREAM, FileTable, ReadOptions, read_file
from crp_pymc.model import MixtureModel

_MAX_LISTED_COLUMNS = 20


class Source(NamedTuple):
    """The input: its file, its unparsed cells, their model, and their decimal mark."""

    path: Path
    table: FileTable
    model: MixtureModel
    decimal: str


def read_source(arguments: Namespace) -> Source:
    """Read the file or the bundled data set, build its model, and report what was inferred."""
    path, selected = Path(arguments.data), None
    options = ReadOptions(**{field.name: getattr(arguments, field.name) for field in fields(ReadOptions)})
    if arguments.data in datasets.NAMES and not path.is_file():
        path, options = datasets.get_path(arguments.data), ReadOptions()
        selected = datasets.MEASUREMENTS[arguments.data]
    elif path != STANDARD_STREAM and not path.exists():
        raise ValueError(f"{path} is neither a file nor a bundled data set ({', '.join(datasets.NAMES)}).")
    if arguments.columns is not None:
        selected = [name.strip() for name in next(csv.reader([arguments.columns], skipinitialspace=True))]
    table = read_file(path, options)
    if selected and arguments.weights and arguments.weights not in selected:
        selected = [*selected, arguments.weights]
    stated = arguments.column_types
    types = stated if isinstance(stated, dict) else dict.fromkeys(get_column_names(table), stated)
    non_numeric = [
        name for name in types if types[name] in ("categorical", "ignore") and name != arguments.weights
    ]
    data, decimal, notes = parse_columns(table, selected, options.decimal, non_numeric)
    for note in table.notes + notes:
        print_diagnostic(note)
    weights = _pop_weights(data, arguments.weights) if arguments.weights else None
    model = MixtureModel(data, column_types=stated, weights=weights)
    _print_columns(model, data, [name for name in get_column_names(table) if name != arguments.weights])
    return Source(path, table, model, decimal)


def _pop_weights(data: pd.DataFrame, name: str) -> pd.Series:
    if name not in data or not pd.api.types.is_numeric_dtype(data[name]):
        raise ValueError(f"--weights must name a numeric column, not {name!r}.")
    return data.pop(name).astype(float)


def _print_columns(model: MixtureModel, data: pd.DataFrame, all_names: list[str]) -> None:
    names_by_type: dict[str, list[str]] = {}
    types = model.column_types
    for name in all_names:
        names_by_type.setdefault(types.get(name, "ignore"), []).append(name)
    ignored = names_by_type.pop("ignore", [])
    print_diagnostic(f"Using {len(data):,} rows. Change the columns with --columns or --column-types.")
    for label, names in (*names_by_type.items(), ("not used", ignored)):
        if names:
            more = f" and {len(names) - _MAX_LISTED_COLUMNS:,} more" * (len(names) > _MAX_LISTED_COLUMNS)
            print_diagnostic(f"  {label}: {', '.join(map(repr, names[:_MAX_LISTED_COLUMNS]))}{more}")
    if missing_count := data.drop(columns=ignored, errors="ignore").isna().to_numpy().sum():
        print_diagnostic(f"Missing cells, which count as missing at random: {missing_count:,}.")


def get_sampler_options(arguments: Namespace) -> dict[str, Any]:
    """Return the keyword arguments that every sampler takes, leaving the rest to its defaults."""
    stated = {name: getattr(arguments, name) for name in ("draws", "chains", "cores")}
    stated |= {"random_seed": arguments.seed, "progressbar": sys.stderr.isatty()}
    return {name: value for name, value in stated.items() if value is not None}
