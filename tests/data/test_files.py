import datetime
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from crp_pymc.data.files.columns import parse_columns
from crp_pymc.data.files.reader import STANDARD_STREAM, ReadOptions, read_file
from crp_pymc.data.files.writer import check_format_can_hold, write_file

TWO = [[3.6, 79], [-1.85, 54], [1200.5, 74]]
ONE = [[3.6], [-1.85], [1200.5]]
CLEAN = "a,b\n3.6,79\n-1.85,54\n1200.5,74\n"


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None, **options):
        path, options = tmp_path / "data.csv", ReadOptions(**options)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return parse_columns(read_file(path, options), columns, options.decimal).data

    return read


@pytest.mark.parametrize(
    "text, options",
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.replace(",", "\t"), {}),
        (CLEAN.replace(",", " , ").replace("-", "−"), {}),
        (CLEAN.replace(",", ";").replace(".", ","), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        (CLEAN.replace("\n", "\n\n,\n"), {}),
        ("Survey of 2024\n" + CLEAN, {}),
        ("Survey,\n,\n" + CLEAN, {}),
        ("Survey, by hand\n" + CLEAN, {"skip_lines": 1}),
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (',a,b,note\n0,3.6,79,"x; y"\n2,-1.85,54,"two\nlines"\n5,1200.5,74,\n', {}),
        ('a,b\n"3,6",79\n"-1,85",54\n"1.200,5",74\n', {"decimal": ",", "delimiter": ","}),
        ('a,b\n3.6,79\n-1.85,54\n"1,200.5",74\n', {"decimal": "."}),
        ('a,b\n3.6,79\n-1.85,54\n"1,200.5",74\n', {}),
        ("a;b\n3,6;79\n-1,85;54\n1\xa0200,5;74\n", {}),
        ('a,b\n$3.6,79 km/h\n($1.85),54 km/h\n"$1,200.5",74 km/h\n', {}),
        ("a,b\n３.６,79%\n1.85-,54%\n1.2005e3,74%\n", {}),
        ("a,b,tags\n3.6,79,red;blue\n-1.85,54,red;green\n1200.5,74,blue;red\n", {}),
        ("a,b,tags\n3.6,79,a|b\n-1.85,54,a|c\n1200.5,74,b|c\n", {}),
        ('a, b, note\n3.6, 79, "x, y"\n-1.85, 54, z\n1200.5, 74, z\n', {}),
        (CLEAN.replace(",", "   "), {"delimiter": " "}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_forms_of_two_columns(read, text, options):
    data = read(text, **options).select_dtypes("number")
    assert (list(data), data.to_numpy().tolist()) == (["a", "b"], TWO)


@pytest.mark.parametrize(
    "text, options, expected",
    [
        ("a\n3.6\n-1.85\n1200.5", {}, ONE),
        ("3.6\n-1.85\n1200.5", {}, ONE),
        ("Survey\n\na\n3.6\n\n-1.85\n1200.5", {}, ONE),
        ("a\n3,6\n-1,85\n1200,5", {"decimal": ","}, ONE),
        ('a\n"3,6"\n"-1,85"\n"1200,5"', {}, ONE),
        ("0\n3.6\n-1.85\n1200.5", {"header": True}, ONE),
        ("3.6,79\n-1.85,54\n1200.5,74", {}, TWO),
        ("3,6\n1,8", {"delimiter": ","}, [[3, 6], [1, 8]]),
        ("x,3.6\ny,-1.85\nz,1200.5", {"header": False}, ONE),
        ("3.6,79,a;b\n-1.85,54,c;d\n1200.5,74,e;f", {"header": False}, TWO),
        ("3,6;79\n-1,85;54\n1200,5;74", {}, TWO),
        ("a,b\nNA,NA\n,2\n1.5,n/a", {}, [[np.nan, np.nan], [np.nan, 2], [1.5, np.nan]]),
        ("name,a\nx,\ny,2", {}, [[np.nan], [2]]),
    ],
)
def test_other_shapes(read, text, options, expected):
    np.testing.assert_array_equal(read(text, **options).select_dtypes("number"), expected)


def test_columns_are_in_the_requested_order(read):
    assert read(CLEAN, ["b", "a"]).iloc[0].tolist() == [79, 3.6]


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "holds no data"),
        ("a,b\n", "a header but no rows"),
        ("a\n3,6\n1,85\n4\n2,5", "Line 2 could be one number or two"),
        ("3,6\n1,85", "one number or two"),
        ("a;b\n1,200;3\n9,172;4", "may group thousands"),
        ("a;b\n1.200;3\n9.172;4", "may group thousands"),
        ("a;b\n1,5;3\n9.1;4", "marks are mixed"),
        ("a b\n1 2\n3 4", "--delimiter space"),
        ("Survey\na\n1.5\n2.5", "--skip-lines 1"),
        ("a,b\ncm,kg\n1.5,2", "holds units"),
        ("a,b\n-,-\n1.5,2", "holds units"),
        ("0,1\n1.5,2.5", "--header or --no-header"),
        ("2019,2020\n1.5,2.5", "--header or --no-header"),
        ("name,2019\nx,2.5", "--header or --no-header"),
        (CLEAN + "1,2,3", "Line 5 has 3 cell"),
        (CLEAN + "Source: a survey", "Line 5 has 1 cell"),
        (CLEAN + "a,b", "Line 5 holds 'a'"),
        (CLEAN + "inf,1", "Line 5 holds 'inf'"),
        (CLEAN + "1e999,1", "Line 5 holds '1e999'"),
        (CLEAN + '"1,2\n3,4', "Line 5 cannot be read"),
        ("a,b\n3.5 kg,1\n4.5 g,2", "Line 2 holds '3.5 kg' in column 'a'"),
        ("a,b\n<3.5,1\n<4.5,2", "Line 2 holds '<3.5'"),
        ("a,b\n10³,1\n4.5,2", "Line 2 holds '10³'"),
        ("a;b\n1,52;3\n1.234;4", "Line 3 holds '1.234'"),
        ("2010,2020\n1.5,2.5", "--header or --no-header"),
        ("2010,2020\n15,25\n17,22", "--header or --no-header"),
        ("400,550\n1.5,2.5", "--header or --no-header"),
        ("y,n\nn,n\ny,y", "--header or --no-header"),
        ("name,a\nx,1\ny,2\nTotal,3", "summary of the rows above"),
        ("größe\n1.5".encode("cp1252"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
    ],
)
def test_ambiguity_is_an_error_that_names_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_text_columns_become_categories(read):
    data = read("Poll\n\nexercise,vote\nNone, yes\nNA,no \nSome,?\nNone,ｙｅｓ")
    assert data.astype(object).fillna("").to_dict("list") == {
        "exercise": ["None", "", "Some", "None"],
        "vote": ["yes", "no", "", "yes"],
    }


def test_row_labels_are_dropped_from_a_table_of_text(read):
    assert list(read(",a,b\n0,x,y\n1,y,y")) == ["a", "b"]


def test_a_scale_with_an_open_end_is_categorical(read):
    assert read("rooms\n" + "1\n2\n3+\n" * 4)["rooms"].cat.categories.tolist() == ["1", "2", "3+"]


def test_repeated_names_are_numbered(read):
    assert list(read("a,a,a\n1.5,2,3")) == ["a", "a_2", "a_3"]


def test_categories_that_differ_in_case_are_reported(tmp_path):
    (tmp_path / "data.csv").write_text("x,sex\n" + "1,male\n2,female\n" * 3 + "3,Male")
    notes = parse_columns(read_file(tmp_path / "data.csv", ReadOptions())).notes
    assert notes == ["Column 'sex' holds both 'Male' and 'male', which count as different categories."]


def copy_file(source, target, **options):
    table = read_file(source, ReadOptions(**options))
    check_format_can_hold(table, target)
    added = pd.DataFrame({"q" if "p" in table.cells else "p": np.full(len(table.cells), 0.5)})
    return write_file(table, added, target, parse_columns(table).decimal, keep_formulas=False)


SUFFIXES = [".csv", ".tsv", ".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip", ".xlsx", ".parquet"]


@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.parametrize("second", [".csv", ".XLSX", ".parquet"])
def test_each_format_converts_to_the_others(tmp_path, first, second):
    paths = [tmp_path / name for name in ("a.csv", f"b{first}", f"c{second}")]
    paths[0].write_text("code;x;n;town\n007;1,5;3;Łódź\n010;NA;;\n011;-2,25;4;Köln\n", encoding="utf-8")
    copy_file(*paths[:2])
    copy_file(*paths[1:])
    expected, actual = (read_file(path, ReadOptions()) for path in paths[::2])
    assert actual.cells["code"].tolist() == ["007", "010", "011"]
    np.testing.assert_array_equal(
        *(parse_columns(t).data[["x", "n"]].astype(float) for t in (expected, actual))
    )
    assert parse_columns(actual).data["town"].cat.codes.tolist() == [1, -1, 0]


def test_cells_are_written_back_unchanged(tmp_path):
    cells = ['"two\r\nlines"', "  padded ", "x" * 131_073, '"a ""b"""']
    (tmp_path / "a.csv").write_text("x,note\n" + "".join(f"1.50,{cell}\n" for cell in cells), newline="")
    copy_file(tmp_path / "a.csv", tmp_path / "b.csv.gz")
    expected = "x,note,p\n" + "".join(f"1.50,{cell},0.5000\n" for cell in cells)
    assert gzip.decompress((tmp_path / "b.csv.gz").read_bytes()).decode() == expected


def test_standard_streams_are_utf8_in_any_locale(monkeypatch):
    stdin, stdout = (io.TextIOWrapper(io.BytesIO(b), "cp1252") for b in ("x,town\n1.5,Łódź\n".encode(), b""))
    monkeypatch.setattr("sys.stdin", stdin)
    monkeypatch.setattr("sys.stdout", stdout)
    copy_file(STANDARD_STREAM, STANDARD_STREAM)
    assert stdout.buffer.getvalue().decode() == "x,town,p\n1.5,Łódź,0.5000\n"


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    formulas, others = ["=1+1", "@SUM(A1)", "-2+3", " +A1"], ["-1.5", "+3e-2", "-", "a=b"]
    (tmp_path / "a.csv").write_text("x,=note\n" + "".join(f"1.5,{cell}\n" for cell in formulas + others))
    assert copy_file(tmp_path / "a.csv", tmp_path / "b.csv")
    written = pd.read_csv(tmp_path / "b.csv")["'=note"].tolist()
    assert written == [f"'{cell}" for cell in formulas] + others
    copy_file(tmp_path / "a.csv", tmp_path / "b.xlsx")
    column = openpyxl.load_workbook(tmp_path / "b.xlsx").active["B"]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (c, "s") for c in ["=note", *formulas, *others]
    ]


def test_a_workbook_keeps_its_types_and_its_largest_sheet_is_read(tmp_path):
    workbook, day = openpyxl.Workbook(), datetime.datetime(2024, 1, 31)
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("data")
    for row in (
        ["Title"],
        [],
        ["x", "day", "flag"],
        [1.234, day, True],
        ["2,5", day, False],
        [None, day, True],
    ):
        sheet.append([None, *row])
    workbook.save(tmp_path / "a.xlsx")
    copy_file(tmp_path / "a.xlsx", tmp_path / "b.xlsx")
    copy_file(tmp_path / "a.xlsx", tmp_path / "b.parquet")
    table = read_file(tmp_path / "b.xlsx", ReadOptions())
    assert table.cells.iloc[0].tolist() == [1.234, day, True, 0.5]
    np.testing.assert_array_equal(parse_columns(table).data["x"], [1.234, 2.5, np.nan])
    with pytest.raises(ValueError, match="no sheet 'other'. Its sheets are 'Sheet', 'data'"):
        read_file(tmp_path / "a.xlsx", ReadOptions(sheet="other"))


def test_a_parquet_index_is_written_back_and_not_modeled(tmp_path):
    columns = {
        "x": [1.5, None],
        "key": [2**62 + 1, 3],
        "tags": [["a"], []],
        "kind": pd.Categorical(["a", None]),
    }
    pd.DataFrame(columns, pd.date_range("2020", periods=2, tz="UTC", name="at")).to_parquet(tmp_path / "a.pq")
    assert list(parse_columns(read_file(tmp_path / "a.pq", ReadOptions())).data) == list(columns)
    for name in ("b.csv", "b.xlsx", "b.pq"):
        copy_file(tmp_path / "a.pq", tmp_path / name)
    written = read_file(tmp_path / "b.pq", ReadOptions()).cells
    assert (list(written), written["key"].tolist()) == (["at", *columns, "p"], columns["key"])


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.zip", "a.csv.xz"])
def test_a_file_of_another_format_is_refused(tmp_path, name):
    (tmp_path / name).write_text(CLEAN)
    with pytest.raises(ValueError, match="(?i)excel|parquet|zip|xz"):
        read_file(tmp_path / name, ReadOptions())


def test_a_cell_that_excel_cannot_hold_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,note\n1.5,a\n2.5,\x1b[0m")
    with pytest.raises(ValueError, match="column 'note' of line 3"):
        copy_file(tmp_path / "a.csv", tmp_path / "b.xlsx")
