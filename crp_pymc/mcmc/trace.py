"""Record a chain's draws."""

from dataclasses import dataclass

import numpy as np

from crp_pymc._numba.jit import lazy
from crp_pymc._numba.struct import Struct
from crp_pymc.mcmc.state import State

SCALARS = ("K", "lp", "alpha", "highest_label")


@dataclass(eq=False)
class Trace(Struct):
    """Storage for the draws of one chunk of sweeps.

    Sweeps 0, `thin`, 2 `thin` and so on are draws, and every `stride`-th draw stores its labels, latent
    values and stick weights. `highest_label` is the last occupied stick.
    """

    thin: int
    stride: int
    sweep_count: int
    draw_count: int
    stored_count: int
    scalars: np.ndarray
    hyperparameters: np.ndarray
    labels: np.ndarray
    latent_values: np.ndarray
    log_weights: np.ndarray


@lazy
def end_sweep(state: State, trace: Trace) -> None:
    """Count a sweep, and record the state if a draw is due."""
    sweep, trace.sweep_count = trace.sweep_count, trace.sweep_count + 1
    if sweep % trace.thin or trace.draw_count == len(trace.scalars):
        return
    partition, draw = state.partition, trace.draw_count
    trace.scalars[draw, 0] = partition.component_count
    trace.scalars[draw, 1] = state.compute_log_joint()
    trace.scalars[draw, 2] = partition.prior.alpha
    slot_labels, sticks = state.members, partition.sticks
    for k in range(partition.slot_count):
        slot_labels[k] = k - 1
    for t in range(len(sticks.slots)):
        if sticks.slots[t]:
            trace.scalars[draw, 3] = slot_labels[sticks.slots[t]] = t
    state.likelihood.write_hyperparameters(trace.hyperparameters, draw, 0)
    trace.draw_count += 1
    if sweep // trace.thin % trace.stride == 0:
        for i in range(len(partition.labels)):
            trace.labels[trace.stored_count, i] = slot_labels[partition.labels[i]]
        for t in range(len(sticks.slots)):
            trace.log_weights[trace.stored_count, t] = sticks.log_weights[t]
        state.likelihood.write_latent_values(trace.latent_values, trace.stored_count, 0)
        trace.stored_count += 1
