"""`crp-pymc cluster`: write the rows back with their clusters."""

import sys
from argparse import Namespace
from collections.abc import Collection
from contextlib import nullcontext, redirect_stdout
from itertools import chain, count
from pathlib import Path

import numpy as np
import pandas as pd

from crp_pymc._numba.compile_notice import show_compile_notice
from crp_pymc.cli import print_diagnostic
from crp_pymc.cli.inputs import get_sampler_options, read_source
from crp_pymc.cli.outputs import check_output_path, write_atomically
from crp_pymc.data.files.reader import STANDARD_STREAM, FileTable
from crp_pymc.data.files.writer import check_format_can_hold, write_file
from crp_pymc.posterior.clustering.estimate import cluster


def run_command(arguments: Namespace) -> None:
    """Cluster the rows, and write them to the output file or to standard output."""
    source, output = read_source(arguments), arguments.output
    if output != STANDARD_STREAM:
        check_output_path(output, source.path)
        check_format_can_hold(source.table, output)
    if arguments.profiles:
        if arguments.profiles.resolve() == output.resolve():
            raise ValueError(f"--profiles and --output both name {output}. Choose two different files.")
        if arguments.profiles != STANDARD_STREAM:
            check_output_path(arguments.profiles, source.path)
            check_format_can_hold(FileTable(pd.DataFrame()), arguments.profiles)
    with redirect_stdout(sys.stderr), show_compile_notice(True):
        idata = source.model.sample_crp(**get_sampler_options(arguments))
        clustering = cluster(idata, arguments.loss, merge=arguments.merge, n_clusters=arguments.n_clusters)
    print_diagnostic(repr(clustering))

    label_name, probability_name = _name_result_columns(source.table.cells.columns)
    added = pd.DataFrame(
        {label_name: clustering.labels, probability_name: np.asarray(clustering.probability)}
    )
    _write_output(source.table, added, output, source.decimal, arguments.keep_formulas)
    if arguments.profiles:
        profiles = clustering.describe()
        _write_output(FileTable(profiles), profiles[[]], arguments.profiles, ".", arguments.keep_formulas)


def _write_output(
    table: FileTable, added: pd.DataFrame, output: Path, decimal: str, keep_formulas: bool
) -> None:
    with nullcontext(output) if output == STANDARD_STREAM else write_atomically(output) as path:
        if write_file(table, added, path, decimal, keep_formulas=keep_formulas):
            print_diagnostic(
                "Text that a spreadsheet would run as a formula now starts with '. See --keep-formulas."
            )
    sys.stdout.flush()


def _name_result_columns(existing: Collection[str]) -> tuple[str, str]:
    suffixes = chain([""], (f"_{i}" for i in count(2)))
    candidates = ((f"cluster{suffix}", f"cluster_probability{suffix}") for suffix in suffixes)
    return next(names for names in candidates if set(names).isdisjoint(existing))
