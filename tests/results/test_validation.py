"""A result keeps any index, and one that has been cut apart is refused before compiled code reads it."""

from datetime import timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dateutil.tz import gettz, tzutc

import crp_pymc as crp
from tests.support.analysis_cases import ROWS, build_labeled_result, create_small_model, get_mixed_result

DAYS = pd.date_range("2020-03-27", periods=6)
INDEXES = {
    "date": pd.Index(DAYS.date),
    "period": DAYS.to_period("D"),
    "interval": pd.interval_range(0, 6, closed="left"),
    "interval of times": pd.interval_range(DAYS[0], periods=6),
    "categorical": pd.CategoricalIndex(range(6)),
    "levels": pd.MultiIndex.from_product([[False, True], DAYS[:3].to_period("D")], names=["is_new", "day"]),
    "dateutil UTC": DAYS.tz_localize(tzutc()),
    "dateutil zone": DAYS.tz_localize(gettz("Europe/Paris")),
    "named offset": DAYS.tz_localize(timezone(timedelta(hours=5, minutes=30), "IST")),
    "zone": DAYS.tz_localize("Europe/Paris"),
}
SUMMARIES = [
    crp.compute_log_likelihood,
    crp.imputations,
    crp.cluster,
    lambda idata: crp.log_density(idata, [[1e4, 0, 0]]),
]


@pytest.mark.parametrize("columns", [[0, 1, 2], [2010, 2020, "total"]])
@pytest.mark.parametrize("name", INDEXES)
def test_imputations_fill_a_frame_with_any_labels(name, columns, tmp_path):
    frame = pd.DataFrame(ROWS, INDEXES[name], columns).mask(np.eye(6, 3, dtype=bool))
    build_labeled_result(
        create_small_model("dp", "full", frame), [[0] * 6], imputed=np.zeros((1, 3))
    ).to_netcdf(tmp_path / "result.nc")
    idata = xr.load_datatree(tmp_path / "result.nc")
    assert frame.fillna(crp.imputations(idata)["median"].unstack()).notna().all(axis=None)
    assert list(crp.cluster(idata, merge=False).membership.index) == list(frame.index)


@pytest.mark.parametrize("summarize", SUMMARIES)
@pytest.mark.parametrize(
    "selection",
    [{"obs": slice(None, None, -1)}, {"obs": slice(50)}, {"feature": [0, 1]}, {"feature": [2, 1, 0]}],
)
def test_selecting_rows_or_columns_is_refused(summarize, selection):
    with pytest.raises(ValueError, match="Select only chains and draws"):
        summarize(get_mixed_result().isel(selection))


@pytest.mark.parametrize("summarize", SUMMARIES)
@pytest.mark.parametrize("selection", [{"obs": slice(50)}, {"cell": slice(3)}])
def test_partitions_that_do_not_match_the_data_are_refused(summarize, selection):
    idata = get_mixed_result().copy()
    idata["partitions"] = idata["partitions"].to_dataset().isel(selection)
    with pytest.raises(ValueError, match="Select only chains and draws"):
        summarize(idata).summary  # noqa: B018


@pytest.mark.parametrize(
    "change",
    [
        lambda group: group.drop_vars("scale"),
        lambda group: group.isel(feature=[0]),
        lambda group: group.where(group["K"] > 2),
    ],
)
def test_incomplete_hyperparameters_are_refused(change):
    idata = get_mixed_result().copy()
    idata["posterior"] = change(idata["posterior"].to_dataset())
    with pytest.raises(ValueError, match="`(mean|scale)`"):
        crp.log_density(idata, [[1e4, 0, 0]])
