"""A mixture given its labels, with each component's parameters integrated out."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pymc.pytensorf import convert_observed_data
from pytensor.graph import ancestors
from scipy.special import logsumexp

from crp_pymc.partitions.priors import PartitionPrior
from crp_pymc.pymc_backend.distributions.inspection import IsFixed, RequireInTrace
from crp_pymc.pymc_backend.distributions.mixture import Block, Grid, MixtureRV
from crp_pymc.pymc_backend.distributions.numpy_rv import get_parameters
from crp_pymc.pymc_backend.distributions.partitions import (
    PartitionRV,
    get_label_count,
    is_partition_variable,
)
from crp_pymc.pymc_backend.distributions.predictive_labels import (
    compute_predictive_weights,
    draw_predictive_labels,
)
from crp_pymc.pymc_backend.distributions.state import (
    State,
    Status,
    append_rows,
    create_state_variable,
    decode_state,
    is_state_variable,
)
from crp_pymc.pymc_backend.graphs import Tensor

# ArviZ cannot fit its Pareto tail to tied values, which a model with no continuous parameter gives.
_TIE_BREAKER = 1e-10
CONSTANT_ROWS = "constant_rows"
_ABSENT_STATE = (
    "The trace lacks the `<name>_state` variable of a CollapsedMixture, or its labels, so its components "
    "could only be drawn from the prior. Sample the model again, and keep both in `var_names` and out of "
    "`sample_vars`. For a result of a MixtureModel's own samplers, use crp.sample_posterior_predictive."
)
_UNUSABLE_STATE = {
    Status.NOISE: (
        "A general sampler was assigned the `<name>_state` variable of a CollapsedMixture, so the trace does "
        "not hold the fitted rows. Use pm.sample, and name the variables of each step that you pass to it."
    ),
    Status.REPLACED: (
        "The observations of this model from `to_pymc` were replaced, and prediction would condition on the "
        "original ones. Create a MixtureModel of the new data."
    ),
    Status.STALE: (
        "In this copy of the model, the `<name>_state` variable of a CollapsedMixture was recorded before "
        "the variables that it depends on were updated. Sample a model that is built in a `with` block."
    ),
}


class CollapsedBlock(Block, Protocol):
    """A conjugate likelihood, whose parameters are the hyperparameters of a component.

    In the NumPy methods, labels are in ``range(count)``, and a component may have no rows.
    """

    def score_rows(
        self, new: np.ndarray | None, observed: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        """Return the log predictive density of the observed cells of `new`, with shape (rows, count).

        Components are conditioned on the rows `x` with labels `z`. If `new` is None, the rows are those
        of `x`, and each is first removed from its own component.
        """

    def draw_rows(
        self, rng: np.random.Generator, new_z: np.ndarray, x: np.ndarray, z: np.ndarray, count: int, *p: Any
    ) -> np.ndarray:
        """Draw the components given the rows `x` with labels `z`, and then rows with labels `new_z`."""

    def get_problem_fields(self, x: np.ndarray, *params: Any) -> dict[str, Any]:
        """Return the fields of a `Problem` that has these rows, and these values as fixed parameters."""


class CollapsedMixtureRV(MixtureRV):
    """Its own parameters are the state, whether `z` is fixed, the parameters of `partition`, and a seed."""

    __props__ = (*MixtureRV.__props__, "partition")
    name = "CollapsedMixture"
    _print_name = ("CollapsedMixture", "\\operatorname{CollapsedMixture}")
    leading_count = 7
    STATE_INDEX, SEED_INDEX = 3, 6

    def __init__(self, partition: type[PartitionRV] | None, **kwargs: Any) -> None:
        self.partition = partition
        super().__init__(**kwargs)

    def _read_state(self, params: Sequence[Any]) -> tuple[State, PartitionPrior | None]:
        """Return the fitted rows, and the prior of the labels unless they are given."""
        _, loc, _, value, is_fixed, partition_params, *_ = params
        state = decode_state(value, sum(block.width for block in self.blocks))
        return state, None if is_fixed or not self.partition else self.partition.get_prior(*partition_params)

    def draw_residuals(self, rng: np.random.Generator, *params: Any) -> np.ndarray:
        (state, prior), z, row_count = self._read_state(params), params[0], len(params[1])
        if state.status in _UNUSABLE_STATE:
            raise ValueError(_UNUSABLE_STATE[state.status])
        if prior and state.status != Status.PRIOR:
            # Mixtures that share `z` share the seed, and so the labels of their new rows.
            label_rng = np.random.default_rng(int(params[self.SEED_INDEX]))
            z = draw_predictive_labels(prior, state.labels, row_count, label_rng)
        _check_label_count(z, row_count)
        fitted_z, z, count = _renumber_labels(state.labels, z)
        rows = [
            block.draw_rows(rng, z, x, fitted_z, count, *block_params)
            for block, x, block_params in self.iter_block_values(state.residuals, params)
        ]
        return np.concatenate(rows, axis=1)

    def select_row_parameters(self, *params: Tensor) -> Sequence[Tensor] | None:
        if params[self.STATE_INDEX].type.shape == (0,):
            return None
        # A log density must not depend on a random variable.
        return [*params[: self.SEED_INDEX], pt.constant(0), *params[self.SEED_INDEX + 1 :]]

    def compute_row_logp(self, x: np.ndarray, observed: np.ndarray, *params: Any) -> np.ndarray:
        """Return leave-one-out densities for the fitted rows, and predictive densities for other rows."""
        (state, prior), z = self._read_state(params), params[0]
        is_fitted = (
            state.status <= Status.STALE or not observed.all() or _has_same_rows(state, x, *params[:2])
        )
        has_labels = prior is None or (is_fitted and state.status != Status.EXCLUSIVE_LABELS)
        if is_fitted or has_labels:
            _check_label_count(z, len(x))
        fitted_z, z, count = _renumber_labels(z if is_fitted else state.labels, z if has_labels else z[:0])
        fitted_x, scores = x if is_fitted else state.residuals, np.zeros((len(x), count + 1))
        for block, columns, block_params in self.iter_blocks(params):
            new = None if is_fitted else x[:, columns]
            fitted = fitted_x[:, columns], fitted_z, count + 1
            scores += block.score_rows(new, observed[:, columns], *fitted, *block_params)
        if has_labels or prior is None:
            logp = scores[np.arange(len(x)), z]
        else:
            logp = logsumexp(scores, b=compute_predictive_weights(prior, fitted_z, is_fitted), axis=1)
        return logp + _TIE_BREAKER * state.jitter


def _renumber_labels(fitted: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    distinct, labels = np.unique(np.concatenate([fitted, new]), return_inverse=True)
    return labels[: len(fitted)], labels[len(fitted) :], len(distinct)


def _check_label_count(z: np.ndarray, row_count: int) -> None:
    if len(z) != row_count:
        raise ValueError(
            f"CollapsedMixture has {row_count} rows, but `z` has {len(z)} labels. Only a posterior "
            "prediction with a CRP variable draws labels for new rows; otherwise, give each row a label."
        )


def _has_same_rows(state: State, x: np.ndarray, z: np.ndarray, loc: np.ndarray) -> bool:
    """Return whether each component has the same values as in the state, up to rounding errors."""
    if state.residuals.shape != x.shape or len(z) != len(x):
        return False
    magnitude = np.abs(x).max()
    actual, expected = (np.sort(v + magnitude * k[:, None], axis=0) for k, v in ((z, x), state[1:3]))
    return bool(np.abs(actual - expected).max() <= 1e-5 * magnitude + 1e-14 * np.abs(loc).max())


def find_parents(model: pm.Model, expressions: Sequence[Tensor]) -> list[Tensor]:
    """Return the free variables of which the expressions are functions."""
    found = set(ancestors(expressions, blockers=model.basic_RVs))
    return [rv for rv in model.free_RVs if rv in found]


def _get_label_seed(model: pm.Model, z: Tensor) -> Tensor:
    for variable in ancestors(model.basic_RVs):
        is_mixture = variable.owner is not None and isinstance(variable.owner.op, CollapsedMixtureRV)
        if is_mixture and (params := get_parameters(variable))[0] is z:
            return params[CollapsedMixtureRV.SEED_INDEX]
    rng = pt.random.shared_rng(seed=None)
    return pt.random.integers(0, 2**62, name="label_seed", rng=rng, return_next_rng=True)[1]


class CollapsedRows(Continuous):
    """Rows from collapsed components. The variable also adds its state to the model."""

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:
        if kwargs.get("total_size") is not None:
            raise ValueError("The rows of a CollapsedMixture are dependent, so it takes no `total_size`.")
        mask = False if observed is None else getattr(convert_observed_data(observed), "mask", False)
        rv = super().__new__(
            cls, name, *args, observed=observed, missing_indices=np.flatnonzero(mask), **kwargs
        )
        model = pm.modelcontext(None)
        (state,) = (v for v in ancestors([rv]) if is_state_variable(v) and v.name is None)
        model.register_rv(state, f"{name}_state")
        # PyMC runs step methods in the order of their first variables, and the recorder must be the last.
        model.root.free_RVs.sort(key=is_state_variable)
        return rv

    @classmethod
    def dist(
        cls,
        z: Tensor,
        loc: Tensor,
        blocks: Sequence[tuple[CollapsedBlock, Sequence[Tensor]]],
        missing_indices: np.ndarray | None,
        grid: Grid = (),
        shape: Any = None,
        constant_rows: np.ndarray | None = None,
    ) -> Tensor:
        """Return a variable of `shape` or of that of `loc`. `missing_indices` is None outside a model.

        If the observed values cannot change, pass them as `constant_rows`, and the trace holds no copies.
        """
        loc = loc if shape is None else pt.broadcast_to(loc, shape)
        params = [pt.as_tensor(param) for _, block_params in blocks for param in block_params]
        partition = type(z.owner.op) if is_partition_variable(z) else None
        partition_params = pt.stack(get_parameters(z)) if partition else pt.constant(np.zeros(0))
        state, is_fixed, seed = pt.constant(np.zeros(0)), IsFixed()(z), 0
        if missing_indices is not None:
            model, width = pm.modelcontext(None).root, sum(block.width for block, _ in blocks)
            row_parents = find_parents(model, [z, loc])
            if constant_rows is None:
                required = [state := create_state_variable(get_label_count(z), width, row_parents)]
            else:
                required = [create_state_variable(0, width, []), *row_parents]
                state = append_rows(required[0], z, pt.constant(constant_rows, name=CONSTANT_ROWS) - loc)
            parents = find_parents(model, [z, loc, partition_params, *params])
            is_fixed += RequireInTrace(len(required), _ABSENT_STATE)(*required, *parents)
            seed = _get_label_seed(model, z) if partition else 0
        missing = np.zeros(0, dtype=np.int64) if missing_indices is None else missing_indices
        return CollapsedMixtureRV.create_variable(
            [z, loc, missing, state, is_fixed, partition_params, seed, *params],
            blocks=tuple(block for block, _ in blocks),
            grid=grid,
            partition=partition,
        )
