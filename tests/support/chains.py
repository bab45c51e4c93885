"""Run any of the package's chains directly."""

import numpy as np

from crp_pymc.mcmc.moves.reallocation import MAX_ANCHORS, Templates
from crp_pymc.sampling.chains.base import concatenate_chunks
from crp_pymc.sampling.chains.blocked import BlockedChain
from crp_pymc.sampling.chains.collapsed import CRPChain, ExplicitChain
from crp_pymc.sampling.chains.sticks import StickChain
from crp_pymc.sampling.initialization import create_initial_state

CHAINS = {
    "collapsed": CRPChain,
    "blocked": BlockedChain,
    "algorithm 2": lambda problem, rng: ExplicitChain(problem, rng, 0),
    "algorithm 8": lambda problem, rng: ExplicitChain(problem, rng, 2),
    "sticks": lambda problem, rng: StickChain(problem, rng, 25),
    "sticks without split-merge": lambda problem, rng: StickChain(problem, rng, 25, split_merge=False),
}


def create_overrelaxed_chain(problem, rng, **options):
    chain = BlockedChain(problem, rng, **options)
    chain.set_state(overrelaxation_rate=0.75)
    return chain


def create_started_chain(make_chain, problem, c=0, seed=0):
    chain = make_chain(problem, np.random.default_rng([seed, c]))
    chain.set_state(**create_initial_state(problem, c / 3, chain.rng, truncation=chain.truncation))
    return chain


def sample(make_chain, problem, draws=10_000):
    """Return each recorded quantity of four chains, with leading (chain, draw) axes."""
    runs = []
    for c in range(4):
        chain = create_started_chain(make_chain, problem, c)
        list(chain.tune(200))
        runs.append(concatenate_chunks([chunk for _, chunk in chain.run(draws, thin=1)]))
    return {name: np.stack([run[name] for run in runs]) for name in runs[0]}


def create_random_templates(n, shift_length=0, shift_scale=0.3, count=200):
    """Any templates must keep the posterior. These group four anchors in up to three components."""
    rng = np.random.default_rng(0)
    return Templates(
        references=rng.integers(3, size=(count, 2, n), dtype=np.int16),
        pairs=np.arange(count, dtype=np.int32),
        anchors=np.int32([np.resize(rng.permutation(n)[: 2 + t % 3], MAX_ANCHORS) for t in range(count)]),
        shifts=rng.normal(0, shift_scale, (count, shift_length)),
        rate=1.0,
    )
