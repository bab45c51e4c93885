"""The package's warnings."""

import warnings
from pathlib import Path


class ConvergenceWarning(UserWarning):
    """A run has not been shown to converge, or NUTS diverged."""


class DataWarning(UserWarning):
    """The model treats some of the data differently from what the input suggests."""


class TruncationWarning(UserWarning):
    """A stick-breaking model has too few sticks."""


class InterruptedWarning(UserWarning):
    """Sampling was interrupted, and the result holds the draws made until then."""


def warn(message: str, category: type[UserWarning]) -> None:
    """Issue a warning that is attributed to the first caller outside the package."""
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parents[1]),))
