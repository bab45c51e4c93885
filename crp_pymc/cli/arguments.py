"""The command's options."""

import csv
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from pathlib import Path

from crp_pymc.datasets import NAMES


def build_parser() -> ArgumentParser:
    """Return the parser of every subcommand."""
    parser = ArgumentParser(prog="crp-pymc", description="Fit a Dirichlet-process mixture.")
    commands = parser.add_subparsers(dest="command", required=True)

    summary = "compare the CRP and stick-breaking samplers on the number of components"
    compare = commands.add_parser("compare", help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    compare.add_argument("--nuts", action="store_true", help="add a run of NUTS, which is much slower")
    compare.add_argument("--figure", type=Path, metavar="FILE", help="save the plot of K (.png, .pdf, .svg)")
    compare.add_argument("--netcdf", type=Path, metavar="DIRECTORY", help="save each run there, as netCDF")
    _add_shared_arguments(compare)

    summary = "write the rows back, each with its cluster and the probability that it belongs there"
    cluster = commands.add_parser("cluster", help=summary, description=f"{summary.capitalize()}.")
    cluster.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("-"),
        metavar="FILE",
        help="its suffix selects the format (default: CSV on standard output)",
    )
    cluster.add_argument(
        "--loss", choices=["vi", "binder"], default="vi", help="binder keeps overlapping clusters apart"
    )
    cluster.add_argument(
        "--profiles", type=Path, metavar="FILE", help="also write each cluster's statistics for each column"
    )
    merging = cluster.add_mutually_exclusive_group()
    merging.add_argument(
        "--no-merge", dest="merge", action="store_false", help="report each component as a cluster"
    )
    merging.add_argument(
        "--n-clusters", type=_create_integer_parser(1), metavar="N", help="cut the merge tree at N clusters"
    )
    cluster.add_argument(
        "--keep-formulas",
        action="store_true",
        help="write text such as =A1 as it is, without the apostrophe that stops a spreadsheet running it",
    )
    _add_shared_arguments(cluster)
    return parser


def _add_shared_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        help=f"a CSV, Excel or Parquet file, - for standard input, or a bundled data set: {', '.join(NAMES)}",
    )
    parser.add_argument("--columns", metavar="A,B", help="the columns to model (default: all)")
    parser.add_argument(
        "--column-types",
        type=_parse_column_types,
        metavar="A=TYPE,B=TYPE",
        help="types by column, or one for all: continuous, positive, categorical, count, multinomial, ignore",
    )
    parser.add_argument("--weights", metavar="COLUMN", help="the column that holds each row's frequency")
    parser.add_argument("--traceback", action="store_true", help="show where an error arose")

    sampling = parser.add_argument_group("sampling")
    sampling.add_argument(
        "--seed", type=_create_integer_parser(0), metavar="N", help="makes the result repeatable"
    )
    sampling.add_argument("--draws", type=_create_integer_parser(1), metavar="N", help="draws in each chain")
    sampling.add_argument("--chains", type=_create_integer_parser(1), metavar="N", help="default: 4")
    sampling.add_argument(
        "--cores", type=_create_integer_parser(1), metavar="N", help="default: all that are available"
    )

    layout = parser.add_argument_group("file layout (inferred where it is unambiguous)")
    layout.add_argument(
        "--delimiter", type=_parse_delimiter, metavar="CHAR", help="a character, tab or space"
    )
    layout.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    layout.add_argument("--header", action=BooleanOptionalAction, help="whether the first row holds names")
    layout.add_argument(
        "--skip-lines",
        type=_create_integer_parser(0),
        default=0,
        metavar="N",
        help="lines to ignore at the top",
    )
    layout.add_argument("--encoding", default="utf-8", metavar="NAME", help="default: utf-8")
    layout.add_argument("--sheet", metavar="NAME", help="a workbook's sheet (default: the largest)")


def _create_integer_parser(minimum: int) -> Callable[[str], int]:
    def parse_integer(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise ArgumentTypeError(f"must be an integer of at least {minimum}, not {text!r}")
        return int(text)

    return parse_integer


def _parse_column_types(text: str) -> str | dict[str, str]:
    if "=" not in text:
        return text
    pairs = [item.rpartition("=") for item in next(csv.reader([text], skipinitialspace=True))]
    if not all(separator for _, separator, _ in pairs):
        raise ArgumentTypeError(f"must be one type, or NAME=TYPE pairs separated by commas, not {text!r}")
    return {name.strip(): column_type.strip() for name, _, column_type in pairs}


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1:
        raise ArgumentTypeError(f"must be one character, tab or space, not {text!r}")
    return delimiter
