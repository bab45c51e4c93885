"""The step method for the stick-breaking form."""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import Competence

from crp_pymc.pymc_backend.graphs import Tensor
from crp_pymc.pymc_backend.models.dependence import summarize_terms
from crp_pymc.pymc_backend.models.stick_point import StickPoint
from crp_pymc.pymc_backend.steps.chain_step import ChainStep, choose_sweep_count, create_random_state
from crp_pymc.sampling.chains.factory import ChainSettings
from crp_pymc.sampling.chains.sticks import StickChain


class BlockedGibbs(ChainStep):
    """Blocked Gibbs with label swaps and split-merge, for all variables of ``to_pymc("stick_breaking")``.

    A bare ``pm.sample()`` on that model assigns it by itself.

    Parameters
    ----------
    vars : list of TensorVariable, optional
        All the model's free variables.
    sweeps : int, optional
        Sweeps per draw: by default about a millisecond's worth, and at most 32. In ``pm.sample``, pass
        ``blocked_gibbs={"sweeps": ...}``.
    split_merge : bool, default True
        Whether to add the moves that integrate the components' parameters out: split-merge, and a
        collapsed update of single rows. Without them, this is the sampler of Ishwaran & James (2001).
    scatter : bool, default True
        Whether chains that would all start as one component start from dispersed partitions instead.
    model, initial_point, compile_kwargs, blocked, rng
        As for PyMC's own step methods.
    """

    name = "blocked_gibbs"
    default_tune_steps = 250
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"lp": (np.float64, [])}

    def __init__(
        self,
        vars: Any = None,
        *,
        sweeps: int | None = None,
        split_merge: bool = True,
        scatter: bool = True,
        model: pm.Model | None = None,
        initial_point: PointType | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model)
        super().__init__(model.value_vars if vars is None else vars, model, sweeps, rng)
        built_from = getattr(model.values_to_rvs[self.vars[0]].tag, "built_from", None)
        if (
            built_from is None
            or built_from.terms != summarize_terms(model)
            or set(model.value_vars) - {*self.vars}
        ):
            raise ValueError(
                'BlockedGibbs samples all the variables of to_pymc("stick_breaking") together, and only as '
                'that model was built. To add, remove or change a term, use to_pymc("crp") or '
                'to_pymc("marginal").'
            )
        self.problem, self.scatter, truncation = built_from.problem, scatter, len(model.coords["stick"])
        self.settings = ChainSettings("sticks", truncation=truncation, split_merge=split_merge)
        self.translator = StickPoint(self.problem)
        self.chain = StickChain(self.problem, np.random.default_rng(0), truncation, split_merge)
        self.sweeps: int = self.sweeps or choose_sweep_count(self.chain, minimum=1, maximum=32)
        if scatter:
            # This compiles, which should happen once, before pm.sample starts its processes.
            self.chain.set_state(**create_random_state(self.problem, self.chain.rng, truncation=1))
            self.chain.advance(1)

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        """Claim every variable of the stick-breaking form."""
        return Competence.IDEAL if hasattr(var.tag, "built_from") else Competence.INCOMPATIBLE

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Make one draw."""
        chain = self.chain
        chain.rng = self.rng
        if self.consume_initial_draw(point["z"]) and self.scatter:
            chain.set_state(**create_random_state(chain.problem, self.rng, chain.truncation))
        else:
            chain.set_state(**self.translator.read_state(point))
        chain.advance(self.sweeps)
        return point | self.translator.write_chain(chain), [{"lp": chain.compute_log_joint()}]
