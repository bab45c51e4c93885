import pytest

import crp_pymc as crp


@pytest.mark.parametrize(
    "name, shape", [("galaxies", (82, 1)), ("faithful", (272, 2)), ("penguins", (344, 4))]
)
def test_each_set_is_ready_to_model(name, shape):
    assert crp.MixtureModel(crp.datasets.load(name)).problem.values.shape == shape


def test_the_typo_in_galaxies_is_corrected():
    assert crp.datasets.load("galaxies")["velocity"][77] == 26960


def test_penguins_come_with_species_on_request():
    species = crp.datasets.load("penguins", all_columns=True)["species"]
    assert species.value_counts().to_dict() == {"Adelie": 152, "Gentoo": 124, "Chinstrap": 68}


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="galaxies, faithful, penguins"):
        crp.datasets.load("galaxy")
