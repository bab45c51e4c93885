import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from crp_pymc.data.column_types import Column, infer_columns
from crp_pymc.data.table import read_table

ROW_COUNT = 400
RNG = np.random.default_rng(0)
NORMAL, OTHER, UNIFORM = RNG.normal(size=ROW_COUNT), RNG.normal(size=ROW_COUNT), RNG.random(ROW_COUNT)
SHUFFLED = RNG.permutation(ROW_COUNT)


def infer_column(cells, name="a", column_types=None, **options):
    """Infer the type of `cells` beside a continuous column."""
    return infer_columns(read_table({name: cells, "other": OTHER}), column_types, **options)[0]


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (np.where(NORMAL > 0, "yes", "no"), ("no", "yes")),
        (NORMAL > 0, (False, True)),
        (pd.Categorical.from_codes(SHUFFLED % 2, ["low", "high", "unused"]), ("low", "high")),
        (np.array([2007, 2012, 2020, np.nan])[SHUFFLED % 4], (2007, 2012, 2020)),
        (SHUFFLED % 10, tuple(range(10))),
        (np.where(UNIFORM < 0.5, 0, SHUFFLED % 17), tuple(range(17))),
    ],
)
def test_discrete_columns_are_categorical(cells, categories):
    assert infer_column(cells) == Column("a", "categorical", categories)


@pytest.mark.parametrize(
    "cells",
    [
        NORMAL,
        (2.5 * NORMAL).round(),
        np.where(UNIFORM < 0.6, (4 * NORMAL).round() / 2, (2 * NORMAL).round(1)),
        np.random.default_rng(0).geometric(0.25, ROW_COUNT),
        np.sort(SHUFFLED**2),
        SHUFFLED,
    ],
    ids=["exact", "rounded", "heaped on halves", "decaying counts", "sorted integers", "ranks"],
)
def test_measurements_are_continuous_without_point_masses(cells):
    assert infer_column(cells) == Column("a", "continuous")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (np.where(UNIFORM < 0.25, 0, np.exp(NORMAL)), (0,)),
        (NORMAL.clip(-1, 1), (-1, 1)),
        (np.minimum(NORMAL.round(1), 1), (1,)),
        (np.where(UNIFORM < 0.1, 0.123, NORMAL), (0.123,)),
        (np.where(UNIFORM < 0.3, 0.123, NORMAL.round(1)), (0.123,)),
    ],
    ids=["zeros", "two limits", "rounded limit", "filled", "rounded and filled"],
)
def test_point_masses_are_found(cells, expected):
    assert infer_column(cells) == Column("a", "continuous", point_masses=expected)


def test_smooth_rounded_columns_rarely_get_point_masses():
    rng = np.random.default_rng(0)
    x = (rng.gamma(rng.uniform(1, 9, 500), rng.uniform(3, 30, 500), (200, 500))).round()
    assert sum(bool(column.point_masses) for column in infer_columns(read_table(x))) <= 5


def test_a_repeated_row_is_no_point_mass():
    x = np.column_stack([NORMAL, OTHER])
    x[:100] = x[0]
    assert not any(column.point_masses for column in infer_columns(read_table(x)))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        *[(name, 7 * SHUFFLED, "an identifier") for name in ("id", "Patient ID", "userId", "Unnamed: 0")],
        ("subject_id", SHUFFLED // 4, "an identifier"),
        ("zip_id", (SHUFFLED // 4).astype(str), "an identifier"),
        ("a", np.arange(ROW_COUNT) + 1, "an identifier"),
        ("a", [f"comment {i}" for i in SHUFFLED], "an identifier or free text"),
        ("a", pd.date_range("2020", periods=ROW_COUNT), "dates or times"),
        ("a", [f"{day % 28 + 1} Jan 2024" for day in SHUFFLED], "dates or times"),
        ("order_date", 45_000 + SHUFFLED // 2, "dates or times"),
        ("a", ["same"] * ROW_COUNT, "constant or empty"),
        ("a", 1 + 2e-16 * (SHUFFLED % 3), "constant or empty"),
    ],
)
def test_ignored_columns_have_a_reason(name, cells, reason):
    assert infer_column(cells, name) == Column(name, "ignore", reason=reason)


@pytest.mark.parametrize(("name", "cells"), [("lipid", SHUFFLED), ("ACID", SHUFFLED), ("ID", NORMAL)])
def test_names_alone_make_no_identifier(name, cells):
    assert infer_column(cells, name).type == "continuous"


@pytest.mark.parametrize(
    "x",
    [np.repeat([[1, 2], [7, -1]], 50, axis=0), np.arange(20), [4.0] * 50, [3.0], NORMAL[:9].reshape(3, 3)],
)
def test_numeric_columns_stay_continuous_if_categories_would_not_identify_components(x):
    assert {column.type for column in infer_columns(read_table(x))} == {"continuous"}


def test_three_discrete_columns_are_categorical():
    x = np.column_stack([NORMAL > 0, OTHER > 0, UNIFORM > 0.5]).astype(int)
    assert {column.type for column in infer_columns(read_table(x))} == {"categorical"}


def test_weights_count_as_repeated_rows():
    x = np.column_stack([np.arange(30) % 6, np.maximum(NORMAL[:30], 0), OTHER[:30]])
    weights = SHUFFLED[:30] % 4 * 5
    weighted = infer_columns(read_table(x), weights=weights)
    assert (
        weighted == infer_columns(read_table(np.repeat(x, weights, axis=0))) != infer_columns(read_table(x))
    )


def test_stated_types_override_inference():
    zero_inflated = np.maximum(NORMAL, 0)
    assert infer_column(zero_inflated, column_types="continuous") == Column("a", "continuous")
    assert infer_column(zero_inflated, infer_numeric=False) == Column("a", "continuous")
    assert infer_column(SHUFFLED, column_types={"a": "positive"}) == Column(
        "a", "positive", point_masses=(0,)
    )
    assert len(infer_column(SHUFFLED, "id", {"id": "categorical"}).categories) == ROW_COUNT
    columns = infer_columns(read_table(np.column_stack([SHUFFLED] * 3)), {0: "count", "x2": "ignore"})
    assert [column.type for column in columns] == ["count", "continuous", "ignore"]


def test_a_multinomial_block_is_not_densified():
    matrix = sparse.eye_array(10**6, 10**5)
    assert {column.type for column in infer_columns(read_table(matrix), "multinomial")} == {"multinomial"}


@pytest.mark.parametrize(
    ("data", "column_types", "message"),
    [
        ([1, 2], "normal", "`column_types` must be one of 'continuous'"),
        ([1, 2], ["count"], "one type, or a dict"),
        ({"a": [1, 2]}, {"b": "count"}, "names 'b', which is not a column"),
        ([1, 2.5], "count", "non-negative integers, but row 1 holds 2.5"),
        ([1, -2], "positive", "row 1 holds -2"),
        (sparse.csr_array([[0, 1], [0, -3]]), "multinomial", "'x1' .* row 1 holds -3"),
        ([1, 2], "multinomial", "at least 2 columns"),
        (["a", "b"], "continuous", "not numeric: row 0 holds 'a'"),
        ([*NORMAL, "n/a"], None, "mixes numbers with text such as 'n/a'"),
        (NORMAL.astype(str), None, "holds numbers as text"),
        (["a", "b", "c"], None, r"No column is left to model: 'x0' \(an identifier or free text\)"),
    ],
)
def test_invalid_types_and_cells_are_named(data, column_types, message):
    with pytest.raises(ValueError, match=message):
        infer_columns(read_table(data), column_types)
