"""The step method for a `CRP` variable."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import Competence

from crp_pymc.pymc_backend.distributions.collapsed_mixture import CollapsedMixtureRV
from crp_pymc.pymc_backend.distributions.numpy_rv import evaluate_lengths, get_parameters
from crp_pymc.pymc_backend.distributions.partitions import PartitionRV
from crp_pymc.pymc_backend.graphs import Tensor, create_interpreted_function
from crp_pymc.pymc_backend.models.dependence import find_collapsed_likelihood, find_dependent_terms
from crp_pymc.pymc_backend.steps.chain_step import ChainStep
from crp_pymc.pymc_backend.steps.collapsed_sweep import CollapsedSweep
from crp_pymc.pymc_backend.steps.logp_sweep import LogpSweep


class CRPGibbs(ChainStep):
    """Gibbs sampling of a `CRP` or `FiniteCRP` variable, which a bare ``pm.sample()`` assigns by itself.

    If nothing but one `CollapsedMixture` depends on the labels, the step runs the compiled moves of
    `sample_crp`; chains that would all start as one component then start from dispersed partitions.
    Otherwise it moves one row at a time through the model's logp, and takes all labelings of a
    partition as equally likely.

    Parameters
    ----------
    vars : TensorVariable or list of them
    sweeps : int, optional
        Sweeps per draw. By default 2 to 20 of the compiled moves, or 1 through the logp. In
        ``pm.sample``, pass ``crp_gibbs={"sweeps": ...}``.
    model, initial_point, compile_kwargs, blocked, rng
        As for PyMC's own step methods. Each variable always gets a step of its own.

    Attributes
    ----------
    collapsed : bool
        Whether the step runs the compiled moves.
    """

    name = "crp_gibbs"
    default_blocked = False
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"partition_lp": (np.float64, [])}

    def __init__(
        self,
        vars: Any,
        *,
        sweeps: int | None = None,
        model: pm.Model | None = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = False,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        super().__init__(vars, model, sweeps, rng)
        z = model.values_to_rvs[self.vars[0]]
        if len(self.vars) > 1 or not isinstance(z.owner.op, PartitionRV) or z.ndim > 1:
            raise ValueError(
                f"CRPGibbs samples one vector of labels from CRP or FiniteCRP, which {self.vars} is not. "
                "Give each partition a variable and a step of its own."
            )
        point = initial_point or model.initial_point()
        _check_row_counts(model, z)
        _check_logp(model, z, point)
        self.sweep: CollapsedSweep | LogpSweep
        if (likelihood := find_collapsed_likelihood(model, z)) is None:
            self.sweep = LogpSweep(model, z, point, self.sweeps or 1, compile_kwargs or {})
        else:
            self.sweep = CollapsedSweep(model, z, likelihood, point, self.sweeps)
        self.collapsed = likelihood is not None

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        """Claim every distribution over partitions."""
        return Competence.IDEAL if isinstance(var.owner.op, PartitionRV) else Competence.INCOMPATIBLE

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Make one draw."""
        name = self.sweep.name
        if self.consume_initial_draw(point[name]) and isinstance(self.sweep, CollapsedSweep):
            point = point | {name: self.sweep.draw_initial_labels(point, self.rng)}
        point, lp = self.sweep(point, self.rng)
        return point, [{"partition_lp": lp}]


def _check_row_counts(model: pm.Model, z: Tensor) -> None:
    for term in find_dependent_terms(model, z):
        is_mixture = isinstance(term.owner.op, CollapsedMixtureRV) and get_parameters(term)[0] is z
        if is_mixture and (row_count := evaluate_lengths(term)[0]) != z.owner.op.n:
            raise ValueError(
                f"{term.name!r} has {row_count} rows, but {z.name!r} has {z.owner.op.n} labels. To fit "
                "another number of rows than before pm.set_data, build the model again."
            )


def _check_logp(model: pm.Model, z: Tensor, point: PointType) -> None:
    logp, n = create_interpreted_function(model.value_vars, model.logp()), z.owner.op.n

    def evaluate_logp(labels: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            return logp(*(labels if v.name == z.name else point[v.name] for v in model.value_vars))

    try:
        evaluate_logp(np.full(n, n - 1))
    except IndexError:
        raise ValueError(
            f"{z.name!r} can take any label from 0 to {n - 1}, but it indexes something shorter. Give that "
            f"variable {n} entries, or use crp.stick_breaking for a fixed number of components."
        ) from None
    if not np.isfinite(evaluate_logp(point[z.name])):
        raise ValueError(
            "The model's logp is not finite at the initial point. Find the cause with model.debug(), or "
            f"pass `initvals`: by default {z.name!r} starts as one component."
        )
