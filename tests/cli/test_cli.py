import csv
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import crp_pymc as crp
from crp_pymc.cli import main
from crp_pymc.cli.arguments import build_parser
from crp_pymc.cli.inputs import read_source
from crp_pymc.cli.outputs import write_atomically
from tests.support.cases import make_two_clusters

SHORT_RUN_OPTIONS = ["--draws", "200", "--chains", "2", "--cores", "1", "--seed", "1"]


@pytest.fixture(autouse=True)
def data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{i % 7:03};NA;{x:.4f}".replace(".", ",") for i, x in enumerate(make_two_clusters()[60:130])]
    Path("data.csv").write_text("\n".join(["code;cluster;x", *rows]))


def test_help_loads_no_heavy_library():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from crp_pymc.cli import main; main(['compare', '-h'])",
    ]
    completed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--nuts" in completed.stdout and "numpy" not in completed.stderr


@pytest.mark.parametrize(
    "command, message",
    [
        ("compare galaxy", "neither a file nor a bundled data set (galaxies, "),
        ("compare .", "directory"),
        ("compare data.csv --columns y", "no column 'y'"),
        ("compare penguins --columns species --column-types count", "not numeric: row 2 holds 'Adelie'"),
        ("compare data.csv --column-types x=normal", "must be one of 'continuous'"),
        ("compare data.csv --weights y", "--weights must name a numeric column"),
        ("compare data.csv --encoding nonesuch", "no text encoding"),
        ("compare galaxies --figure k.txt", "must end in"),
        ("compare galaxies --figure absent/k.png", "no directory"),
        ("compare galaxies --netcdf data.csv", "takes a directory"),
        ("cluster data.csv -o data.csv", "is the input file"),
        ("cluster data.csv -o link.csv", "is the input file"),
        ("cluster data.csv -o out.xls", "only spreadsheet format"),
        ("cluster data.csv -o out.csv --profiles out.csv", "two different files"),
        ("cluster data.csv -o .", "is a directory"),
    ],
)
def test_errors_come_before_sampling(command, message, capsys, monkeypatch):
    Path("link.csv").symlink_to("data.csv")
    monkeypatch.setattr(
        crp.MixtureModel, "sample_crp", lambda *_, **__: pytest.fail("sampled"), raising=False
    )
    assert main(command.split()) == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("crp-pymc: error: ") and message in last_line


def test_a_failed_write_leaves_the_old_file():
    before = Path("data.csv").read_text()
    with pytest.raises(OSError, match="disk full"), write_atomically(Path("data.csv")) as temporary_path:
        temporary_path.write_text("half")
        raise OSError("disk full")
    assert Path("data.csv").read_text() == before
    assert [path.name for path in Path().iterdir()] == ["data.csv"]


def test_cluster_writes_the_rows_back(capsys):
    assert main(["cluster", "data.csv", "--columns", "x", "-o", "out.csv", *SHORT_RUN_OPTIONS]) == 0
    assert "continuous: 'x'\n  not used: 'code', 'cluster'" in capsys.readouterr().err
    input_rows, (header, *rows) = (
        list(csv.reader(Path(name).read_text().splitlines(), delimiter=";"))
        for name in ("data.csv", "out.csv")
    )
    assert header == [*input_rows[0], "cluster_2", "cluster_probability_2"]
    assert [row[:3] for row in rows] == input_rows[1:]
    assert [row[3] for row in rows] == ["0"] * 40 + ["1"] * 30
    assert all(0.5 < float(row[4].replace(",", ".")) <= 1 for row in rows)

    assert main(["cluster", "data.csv", "--columns", "x", *SHORT_RUN_OPTIONS]) == 0
    assert capsys.readouterr().out == Path("out.csv").read_text()


@pytest.mark.parametrize(("options", "expected"), [(["--n-clusters", "1"], [70]), (["--no-merge"], [40, 30])])
def test_cluster_takes_the_merging_options_and_writes_profiles(options, expected):
    outputs = ["-o", "out.parquet", "--profiles", "profiles.csv"]
    assert main(["cluster", "data.csv", "--columns", "x", *outputs, *options, *SHORT_RUN_OPTIONS]) == 0
    assert pd.read_parquet("out.parquet")["cluster_2"].value_counts().tolist() == expected
    assert pd.read_csv("profiles.csv").sort_values("cluster")["count"].tolist() == expected


def test_a_mixed_table_needs_no_options(capsys):
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], [70, 50])
    frame = pd.DataFrame({"id": rng.choice(10_000, 120, replace=False), "x": rng.normal(size=120)})
    for name in "abcdef":
        frame[name] = np.where((rng.random(120) < 0.03) ^ (groups == 1), "yes", "None")
    frame.assign(comment=[f"visit {i}" for i in range(120)]).to_excel("mixed.xlsx", index=False)
    assert main(["cluster", "mixed.xlsx", "-o", "out.csv", *SHORT_RUN_OPTIONS]) == 0
    diagnostics = capsys.readouterr().err
    assert "'id' (an identifier), 'comment' (an identifier or free text)" in diagnostics
    assert "continuous: 'x'\n  categorical: 'a', 'b', 'c', 'd', 'e', 'f'\n" in diagnostics
    assert pd.read_csv("out.csv")["cluster"].tolist() == groups.tolist()


def test_column_types_and_weights_reach_the_model():
    Path("counts.csv").write_text("visits,zip,n\n0,02139,5\n1,02139,3\n4,10001,2\n")
    options = ["--column-types", "visits=count, zip=categorical", "--weights", "n"]
    model = read_source(build_parser().parse_args(["cluster", "counts.csv", *options])).model
    assert model.column_types == {"visits": "count", "zip": "categorical"}
    assert model.problem.n == 10


@pytest.mark.parametrize("command", ["cluster", "compare"])
def test_an_unconverged_run_is_marked(command, capsys):
    assert main([command, "galaxies", "--draws", "10", "--chains", "2", "--cores", "1", "--seed", "1"]) == 0
    diagnostics = capsys.readouterr().err
    assert "Warning: The run has not converged" in diagnostics and "set a larger --draws" in diagnostics


def test_an_interrupted_run_writes_nothing(monkeypatch):
    monkeypatch.setattr(
        crp.MixtureModel, "sample_crp", lambda *_, **__: warnings.warn("Any text", crp.InterruptedWarning, 1)
    )
    assert main(["cluster", "galaxies", "-o", "out.csv"]) == 130
    assert not Path("out.csv").exists()


def test_compare_prints_and_saves(capsys):
    assert main(["compare", "galaxies", "--figure", "k.png", "--netcdf", "runs", *SHORT_RUN_OPTIONS]) == 0
    runs = {name: xr.load_datatree(f"runs/{name.lower()}.nc") for name in ("CRP", "stick-breaking")}
    assert runs["CRP"]["posterior"]["K"].shape == (2, 200)
    assert capsys.readouterr().out == f"{crp.compare_k(runs)}\n"
    assert Path("k.png").read_bytes().startswith(b"\x89PNG")


def test_a_failed_netcdf_write_is_one_message(capsys):
    resource = pytest.importorskip("resource")
    arguments = ["compare", "galaxies", *SHORT_RUN_OPTIONS]
    # The first run compiles, so that only the result is written under the limit.
    assert main(arguments) == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        status = main([*arguments, "--netcdf", "runs"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and not list(Path("runs").iterdir())
    assert capsys.readouterr().err.splitlines()[-1] == "crp-pymc: error: runs/crp.nc: File too large"


@pytest.mark.slow
def test_nuts_can_join_the_comparison(capsys):
    assert main(["compare", "galaxies", "--nuts", "--draws", "20", "--chains", "1", "--seed", "1"]) == 0
    printed = capsys.readouterr().out
    assert "CRP vs NUTS" in printed and "Verdict: inconclusive." in printed


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_samplers_agree_on_galaxies(capsys):
    assert main(["compare", "galaxies", "--nuts", "--seed", "1"]) == 0
    printed = capsys.readouterr().out
    assert "CRP vs NUTS" in printed and "Verdict: agree." in printed
