"""The PyMC distributions, the models made of them, and the step methods that sample them."""

from pymc.step_methods import STEP_METHODS

from crp_pymc.pymc_backend.steps.blocked_gibbs import BlockedGibbs
from crp_pymc.pymc_backend.steps.crp_gibbs import CRPGibbs
from crp_pymc.pymc_backend.steps.state_recorder import StateRecorder

# PyMC gives a variable to the first of the most competent steps.
STEP_METHODS[:0] = [BlockedGibbs, CRPGibbs, StateRecorder]
