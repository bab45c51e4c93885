"""The step method that writes a collapsed mixture's rows into the trace."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import PointType, StatsType
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import get_random_generator, get_value_vars_from_user_vars
from pytensor.graph import Constant, ancestors

from crp_pymc.pymc_backend.distributions.collapsed_mixture import (
    CONSTANT_ROWS,
    CollapsedMixtureRV,
    find_parents,
)
from crp_pymc.pymc_backend.distributions.mixture import subtract_loc
from crp_pymc.pymc_backend.distributions.numpy_rv import get_parameters
from crp_pymc.pymc_backend.distributions.partitions import is_partition_variable
from crp_pymc.pymc_backend.distributions.state import HEADER_SIZE, Status, encode_state, is_state_variable
from crp_pymc.pymc_backend.graphs import Tensor, create_interpreted_function
from crp_pymc.pymc_backend.models.dependence import (
    find_collapsed_likelihood,
    get_distribution_and_value,
)


class StateRecorder(BlockedStep):
    """Set the state variable of each `CollapsedMixture` to its current labels and rows."""

    name = "state_recorder"
    _state_class = StepMethodState

    def __init__(self, vars: Any, *, model: pm.Model | None = None, rng: Any = None, **kwargs: Any) -> None:
        model = pm.modelcontext(model)
        self.vars, self.rng = get_value_vars_from_user_vars(vars, model), get_random_generator(rng)
        # PyMC keeps `lp` only from the last step that has statistics, so this one has not even an empty set.
        self.stats_dtypes: list[dict[str, type]] = []
        self.statuses: dict[str, Status] = {}
        outputs = []
        for value_var in self.vars:
            state = model.values_to_rvs[value_var]
            if (rv := _find_mixture(model, state)) is not None:
                distribution, value = get_distribution_and_value(model, rv)
                z, loc, _, state_param, *_ = get_parameters(distribution)
                if state_param is state:
                    outputs += [z, subtract_loc(value, loc)]
                    status = Status.STALE if _is_recorded_early(model, [z, loc], value) else None
                else:
                    outputs += [pt.constant(np.zeros(0)), pt.constant(np.zeros((0, 0)))]
                    status = None if _has_constant_rows(state_param, value) else Status.REPLACED
                self.statuses[value_var.name] = status or _classify_labels(model, z)
        self.value_names = [v.name for v in model.value_vars]
        self.evaluate = create_interpreted_function(model.value_vars, model.replace_rvs_by_values(outputs))

    @staticmethod
    def competence(var: Tensor, has_grad: bool) -> Competence:
        """Claim every state variable."""
        return Competence.IDEAL if is_state_variable(var) else Competence.INCOMPATIBLE

    @staticmethod
    def _make_progressbar_update_functions() -> tuple[()]:
        return ()

    def step(self, point: PointType) -> tuple[PointType, StatsType]:
        """Record the point."""
        outputs, point = self.evaluate(*(point[name] for name in self.value_names)), dict(point)
        for (name, status), z, x in zip(self.statuses.items(), outputs[::2], outputs[1::2], strict=True):
            if x.size + len(z) + HEADER_SIZE != point[name].size:
                raise ValueError(
                    f"The mixture of {name!r} now has {len(x)} rows, which is not the number it was built "
                    "with. To fit other rows than before pm.set_data, build the model again."
                )
            point[name] = np.asarray(encode_state(status, z, x, self.rng), dtype=point[name].dtype)
        return point, []


def _find_mixture(model: pm.Model, state: Tensor) -> Tensor | None:
    """Return the variable that has this state, unless ``pm.do`` has removed it."""
    for rv in model.basic_RVs:
        distribution, _ = get_distribution_and_value(model, rv)
        if isinstance(op := distribution.owner.op, CollapsedMixtureRV):
            state_param = get_parameters(distribution)[op.STATE_INDEX]
            if state in find_parents(model, [state_param]):
                return rv
    return None


def _classify_labels(model: pm.Model, z: Tensor) -> Status:
    if z in model.free_RVs and is_partition_variable(z) and find_collapsed_likelihood(model, z) is not None:
        return Status.EXCLUSIVE_LABELS
    return Status.SHARED_LABELS


def _has_constant_rows(state_param: Tensor, value: Tensor) -> bool:
    (rows,) = (v for v in ancestors([state_param]) if isinstance(v, Constant) and v.name == CONSTANT_ROWS)
    return isinstance(value, Constant) and np.array_equal(value.data, rows.data.astype(value.dtype))


def _is_recorded_early(model: pm.Model, params: list[Tensor], value: Tensor) -> bool:
    later = set(_find_later_variables(model))
    # Latent rows from before their update are still a valid draw, jointly with what has not changed since.
    return bool(
        later & {*find_parents(model, params)} or (later & {*find_parents(model, [value])} and len(later) > 1)
    )


def _find_later_variables(model: pm.Model) -> list[Tensor]:
    """Return the variables whose step method, if PyMC assigns it, runs after this one."""

    def get_kind(rv: Tensor) -> Any:
        return "partition" if is_partition_variable(rv) else "float" in rv.dtype or type(rv.owner.op)

    first = [*map(is_state_variable, model.free_RVs)].index(True)
    earlier = {*map(get_kind, model.free_RVs[:first])}
    return [rv for rv in model.free_RVs if not is_state_variable(rv) and get_kind(rv) not in earlier]
