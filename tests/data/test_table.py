import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from scipy import sparse

from crp_pymc.data.encoding import MISSING_CODE, encode_categories, split_point_masses
from crp_pymc.data.table import as_table, read_new_rows, read_table

MIXED = {"size": [1.5, None, 3.0], "color": ["red", "blue", None], "flag": [True, None, False]}
NUMBERS = np.array([[1.0, 0.0], [0.0, 4.0], [5.0, 6.0]])


@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pd.DataFrame,
        lambda data: pd.DataFrame(data).convert_dtypes(),
        lambda data: pd.DataFrame(data).convert_dtypes(dtype_backend="pyarrow"),
        lambda data: pd.DataFrame(data).astype({"color": "category"}),
        pl.DataFrame,
        pl.LazyFrame,
        lambda data: pl.DataFrame(data).cast({"color": pl.Enum(["red", "blue"])}),
        pa.table,
    ],
)
def test_every_library_gives_the_same_mixed_table(convert):
    table = read_table(convert(MIXED))
    assert table.columns == ("size", "color", "flag")
    np.testing.assert_array_equal(table.values, [[1.5, 1, 1], [np.nan, 0, np.nan], [3, np.nan, 0]])
    assert {j: factor.levels.tolist() for j, factor in table.factors.items()} == {
        1: ["blue", "red"],
        2: [False, True],
    }


@pytest.mark.parametrize(
    "convert", [list, np.float32, xr.DataArray, sparse.csc_matrix, sparse.coo_array, np.ma.array]
)
def test_unnamed_inputs_give_the_same_numbers(convert):
    table = as_table(convert(NUMBERS))
    assert (table.columns, table.named) == (("x0", "x1"), False)
    np.testing.assert_array_equal(table.values, NUMBERS)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.masked_equal([1, 9, 3], 9),
        [Decimal(1), None, 3.0],
        pl.Series([1, None, 3], dtype=pl.Int128),
        pl.Series([1, None, 3], dtype=pl.Decimal(5, 2)),
        pa.chunked_array([[1, None], [3]]),
        pd.Series([1, pd.NA, 3], dtype="Int64"),
    ],
)
def test_missing_cells_become_nan(data):
    np.testing.assert_array_equal(as_table(data).values, [[1], [np.nan], [3]])


def test_labels_and_index_are_kept():
    frame = pd.DataFrame(NUMBERS, pd.period_range("2020", periods=3, freq="Y"), [10, 20])
    table = read_table(frame).select_columns([1])
    assert (table.columns, table.labels.tolist()) == (("20",), [20])
    assert table.index.equals(frame.index)


def test_a_sparse_matrix_stays_sparse_and_unchanged():
    matrix = sparse.csr_array(([1, 2, 0], [1, 1, 0], [0, 3, 3]), shape=(2, 10**5))
    values = read_table(matrix).values
    assert (values.nnz, values[0, 1], matrix.nnz) == (1, 3, 3)


def test_dates_and_lists_are_factors():
    table = read_table(pl.DataFrame({"day": [datetime.date(2020, 1, 2)] * 2, "tags": [[1], [2, 3]]}))
    assert [factor.kind for factor in table.factors.values()] == ["date", "object"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([1.0, "n/a", 3], r"'x0' is not numeric: row 1 holds 'n/a'"),
        (sparse.csr_array([[0, 1], [0, -np.inf]]), "'x1' is infinite in row 1"),
        (pd.DataFrame(NUMBERS, columns=[1, "1"]), "More than one column is named '1'"),
        ([1j, 2j], "not numeric"),
    ],
)
def test_invalid_cells_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        as_table(data)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.LazyFrame, pa.table])
def test_new_rows_are_matched_by_name(convert):
    new = convert({"b": [2.0], "unused": [np.inf], "a": [1.0]})
    np.testing.assert_array_equal(read_new_rows(new, ["a", "b"], ["a", "b"], True).values, [[1, 2]])
    with pytest.raises(ValueError, match=r"lack the columns \['c'\]"):
        read_new_rows(new, ["a", "c"], ["a", "c"], True)


def test_unnamed_new_rows_have_all_columns_or_the_modeled_ones():
    for new in ([[1, 7, 2]], [[1, 2]], sparse.csr_array([[1, 7, 2]])):
        table = read_new_rows(new, ["a", "b"], ["a", "id", "b"], True).to_dense()
        np.testing.assert_array_equal(table.values, [[1, 2]])
    with pytest.raises(ValueError, match="given 3 columns, but the new rows have 1"):
        read_new_rows([1, 2], ["a", "b"], ["a", "id", "b"], True)


@pytest.mark.parametrize(
    ("cells", "categories"),
    [(["b", None, "z", "a"], ("a", "b")), ([2.0, None, 7, 1], (1, 2)), ([1, None, 2, 0], (False, True))],
)
def test_categories_are_encoded_with_codes_for_missing_and_unseen(cells, categories):
    assert encode_categories(read_table(cells), 0, categories).tolist() == [1, MISSING_CODE, 2, 0]


def test_text_for_numeric_categories_is_refused():
    with pytest.raises(ValueError, match="such as '1', but its categories are values such as 1"):
        encode_categories(read_table(["1", "2"]), 0, (1, 2))


def test_point_masses_are_split_from_the_continuous_part():
    codes, values = split_point_masses(np.array([0, 1.5, np.nan, 9]), (0, 9))
    assert codes.tolist() == [1, 0, MISSING_CODE, 2]
    np.testing.assert_array_equal(values, [np.nan, 1.5, np.nan, np.nan])
