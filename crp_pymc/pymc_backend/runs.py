"""What the two stick-breaking methods take and return."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from crp_pymc.sampling.driver import RunOptions

INTERRUPTED_IN_TUNING = "Sampling was interrupted during tuning, before any draw was made."
_CRP_ARGUMENTS = ("algorithm", "auxiliary")
_RESERVED_ARGUMENTS = ("model", "step", "trace", "var_names", "return_inferencedata")


@dataclass(frozen=True)
class Options(RunOptions):
    """The arguments of `MixtureModel.sample_stick_breaking`, with those for ``pm.sample`` in `extra`."""

    truncation: int | None = None
    split_merge: bool = True
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.extra:
            if name in _CRP_ARGUMENTS:
                raise ValueError(f"`{name}` applies only to sample_crp. Leave it out here.")
            if name in _RESERVED_ARGUMENTS:
                raise ValueError(f"To choose `{name}`, call pm.sample yourself on a model from `to_pymc`.")

    def get_pm_sample_arguments(self, rng: np.random.Generator) -> dict[str, Any]:
        """Return the arguments that both methods pass to ``pm.sample``."""
        if self.executor is not None:
            raise ValueError(
                'pm.sample takes no `executor`. Use method="gibbs" with no further arguments for it.'
            )
        return {
            "chains": self.chains,
            "cores": self.core_count,
            "random_seed": int(rng.integers(2**63)),
            "progressbar": self.progressbar,
            "quiet": not self.progressbar,
            # PyMC would check every stick's variables, which label swaps leave unidentified.
            "compute_convergence_checks": False,
        } | self.extra


class Run(NamedTuple):
    """A result, whether the user interrupted it, and the arguments of a longer run if it cannot resume."""

    result: xr.DataTree
    interrupted: bool
    longer: str | None = None
