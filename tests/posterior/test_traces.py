"""Finding the labels in the trace of any PyMC model."""

import numpy as np
import pytest
import xarray as xr

import crp_pymc as crp
from crp_pymc.posterior.draws import get_label_draws, select_partitions
from crp_pymc.posterior.traces import get_row_index, read_trace

LABELS = np.array([[[3, 3, 0, 0], [1, 1, 1, 1], [0, 1, 2, 0]]])


def create_trace(**variables):
    coords = {"chain": [0], "draw": [5, 6, 7], "row": list("abcd")}
    variables = {name: (("chain", "draw", "row"), values) for name, values in variables.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, coords)})


def test_the_only_label_variable_is_found_by_its_values():
    tree = read_trace(create_trace(group=LABELS, effect=1.0 * LABELS, count=LABELS + 4, sign=LABELS - 1))
    assert tree["posterior"]["K"].to_numpy().tolist() == [[2, 1, 3]]
    assert np.array_equal(get_label_draws(select_partitions(tree, None)), LABELS[0])
    assert list(get_row_index(tree)) == list("abcd")
    assert read_trace(tree) is read_trace(tree, "group") is tree


def test_var_name_selects_among_several_variables():
    trace = create_trace(first=LABELS, second=0 * LABELS)
    assert (read_trace(trace, "second")["posterior"]["K"] == 1).all()
    with pytest.raises(ValueError, match=r"several label variables, \['first', 'second'\].*var_name"):
        read_trace(trace)


@pytest.mark.parametrize(
    ("trace", "var_name", "message"),
    [
        (create_trace(effect=1.0 * LABELS), None, "no CRP variable"),
        (create_trace(z=LABELS, effect=1.0 * LABELS), "effect", r"label variables are \['z'\]"),
        (create_trace(z=LABELS), "absent", r"label variables are \['z'\]"),
        (create_trace(z=LABELS).isel(chain=0), None, "no chain or draw dimension"),
        (LABELS, None, "must be a sampler's DataTree"),
    ],
)
def test_a_trace_without_the_labels_is_refused(trace, var_name, message):
    with pytest.raises(ValueError, match=message):
        read_trace(trace, var_name)


def test_a_result_is_returned_unchanged():
    result = crp.MixtureModel([0.0, 0.3, 5.0]).sample_crp(5, tune=0, chains=1, progressbar=False)
    assert read_trace(result) is result
    assert list(get_row_index(result)) == [0, 1, 2]
    with pytest.raises(ValueError, match="only the labels 'z'"):
        read_trace(result, "group")
