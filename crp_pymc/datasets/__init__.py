"""Three classic data sets. README.md, beside the files, credits their sources."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

MEASUREMENTS = {
    "galaxies": ["velocity"],
    "faithful": ["eruptions", "waiting"],
    "penguins": ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"],
}
NAMES = tuple(MEASUREMENTS)


def load(name: str, *, all_columns: bool = False) -> pd.DataFrame:
    """Load a bundled data set, ready for `MixtureModel`.

    Parameters
    ----------
    name : {"galaxies", "faithful", "penguins"}
        - "galaxies": the velocities of 82 galaxies, in km/s (Roeder 1990).
        - "faithful": 272 eruptions of Old Faithful and the waits after them, in minutes (Härdle 1991).
        - "penguins": four measurements of 344 penguins, missing for two of them (Gorman, Williams &
          Fraser 2014; Palmer Station LTER).
    all_columns : bool, default False
        Also return the columns that are not measurements: the penguins' species, island, sex and year.

    Returns
    -------
    pandas.DataFrame
    """
    # Imported here so that the command line can list NAMES at once.
    import pandas as pd

    return pd.read_csv(get_path(name), usecols=None if all_columns else MEASUREMENTS[name])


def get_path(name: str) -> Path:
    """Return the CSV file that holds the bundled data set `name`."""
    if name not in NAMES:
        raise ValueError(f"There is no data set named {name!r}. Choose from {', '.join(NAMES)}.")
    return Path(__file__).with_name(f"{name}.csv")
