"""Templates describe where two partitions differ, and how the hyperparameters change with them."""

import numpy as np

from crp_pymc.sampling.templates import History, combine_templates, create_templates

FIRST, SECOND = np.repeat([0, 1, 2], [6, 5, 4]), np.repeat([5, 3, 0], [9, 2, 4])
IS_SECOND = np.arange(40) >= 30


def create_history(second):
    labels = np.where(IS_SECOND[:, None], second, FIRST)
    return History(labels, np.column_stack([2.0 * IS_SECOND, np.ones(40)]), IS_SECOND[:, None] - 0.25)


def test_anchors_cover_the_rearranged_components_only():
    templates = create_templates(create_history(SECOND), np.random.default_rng(0), rate=0.5)
    assert templates.rate == 0.5
    for anchors in templates.anchors:
        assert set(zip(FIRST[anchors], SECOND[anchors], strict=True)) == {(0, 5), (1, 5), (1, 3)}


def test_shifts_point_from_the_first_reference_to_the_second():
    templates = create_templates(create_history(SECOND), np.random.default_rng(0), rate=0.5)
    signs = np.where((templates.references[templates.pairs, 0] == FIRST).all(axis=1), 1, -1)
    shifts = signs[:, None] * templates.shifts
    assert 0.5 <= shifts[:, 0].min() < shifts[:, 0].max() <= 2
    np.testing.assert_allclose(shifts[:, 1], 0, atol=1e-12)


def test_renamed_labels_give_a_rate_of_0_and_the_usual_shapes():
    unused, used = (
        create_templates(create_history(second), np.random.default_rng(0), rate=0.5)
        for second in (2 - FIRST, SECOND)
    )
    assert unused.rate == 0
    assert [*map(np.shape, unused.get_state().values())] == [*map(np.shape, used.get_state().values())]


def test_the_earliest_templates_outlast_every_update():
    earliest, later = (
        create_templates(create_history(second), np.random.default_rng(0), rate=0.5)
        for second in (SECOND, FIRST)
    )
    combined = combine_templates(combine_templates(earliest, later), later)
    assert (combined.rate, len(combined.pairs)) == (0.5, len(combine_templates(earliest, later).pairs))
    for index, source, source_index in ((3, earliest, 3), (-1, later, -1)):
        np.testing.assert_array_equal(combined.anchors[index], source.anchors[source_index])
        np.testing.assert_array_equal(
            combined.references[combined.pairs[index]], source.references[source.pairs[source_index]]
        )
