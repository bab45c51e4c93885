"""`crp-pymc compare`: run the samplers, and compare their posteriors of K."""

import logging
import sys
from argparse import Namespace
from contextlib import redirect_stdout
from pathlib import Path

import xarray as xr

from crp_pymc._numba.compile_notice import show_compile_notice
from crp_pymc.cli import print_diagnostic
from crp_pymc.cli.inputs import get_sampler_options, read_source
from crp_pymc.cli.outputs import check_output_path, write_atomically
from crp_pymc.posterior.comparison.compare import compare_k

_FIGURE_FORMATS = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps")


def run_command(arguments: Namespace) -> None:
    """Print the comparison, and save the requested files."""
    source = read_source(arguments)
    methods = {"stick-breaking": "gibbs"} | ({"NUTS": "nuts"} if arguments.nuts else {})
    if arguments.figure:
        _check_figure_path(arguments.figure, source.path)
    netcdf_paths = (
        _prepare_output_directory(arguments.netcdf, ["CRP", *methods], source.path)
        if arguments.netcdf
        else {}
    )

    options = get_sampler_options(arguments)
    with redirect_stdout(sys.stderr), show_compile_notice(True):
        print_diagnostic("Sampling: CRP")
        runs = {"CRP": source.model.sample_crp(**options)}
        _silence_pymc_logging()
        for name, method in methods.items():
            print_diagnostic(f"Sampling: {name}")
            runs[name] = source.model.sample_stick_breaking(method=method, **options)
    print(compare_k(runs), flush=True)

    for name, path in netcdf_paths.items():
        # Serialized in memory, since HDF5 crashes the process if a write to a file fails.
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(runs[name].to_netcdf(engine="h5netcdf"))
    if arguments.figure:
        _save_figure(runs, arguments.figure)


def _silence_pymc_logging() -> None:
    # Unless logging is configured before it is imported, PyMC reports every step that it takes.
    logging.basicConfig(level=logging.WARNING, format="%(message)s")


def _check_figure_path(path: Path, source: Path) -> None:
    if path.suffix.lower() not in _FIGURE_FORMATS:
        raise ValueError(f"The name of the figure, {path}, must end in one of {', '.join(_FIGURE_FORMATS)}.")
    check_output_path(path, source)


def _prepare_output_directory(directory: Path, run_names: list[str], source: Path) -> dict[str, Path]:
    if directory.exists() and not directory.is_dir():
        raise ValueError(f"{directory} is a file, and --netcdf takes a directory. Choose another name.")
    directory.mkdir(parents=True, exist_ok=True)
    netcdf_paths = {name: directory / f"{name.lower()}.nc" for name in run_names}
    for path in netcdf_paths.values():
        check_output_path(path, source)
    return netcdf_paths


def _save_figure(runs: dict[str, xr.DataTree], path: Path) -> None:
    from matplotlib.figure import Figure

    from crp_pymc.plots.k import plot_k

    figure = Figure(layout="constrained", dpi=150)
    plot_k(runs, ax=figure.subplots())
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)
