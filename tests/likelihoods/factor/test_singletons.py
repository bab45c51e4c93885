"""The singleton move, with its Gibbs updates of the labels, against a sum over every partition."""

from itertools import product

import numpy as np
import pytest
from scipy.special import poch

import crp_pymc as crp
from crp_pymc.likelihoods.factor.singletons import sample_singletons
from tests.support.cases import MAX_Z_SCORE, compute_p_k_z_score

# The likelihood of each of 4 rows under each of the base measure's 3 equally probable atoms.
LIKELIHOODS = np.array([[4.0, 3.0, 0.5, 0.2], [0.3, 1.0, 3.0, 1.0], [1.0, 0.2, 1.0, 5.0]])


def compute_exact_p_k(prior):
    p_k, log_v = np.zeros(4), prior.compute_log_v(4, 4)
    for labels in map(np.array, product(range(4), repeat=4)):
        if all(labels[i] <= labels[:i].max(initial=-1) + 1 for i in range(4)):
            marginals = [LIKELIHOODS[:, labels == k].prod(axis=1).mean() for k in range(labels.max() + 1)]
            cohesions = poch(1 + prior.size_offset, np.bincount(labels) - 1)
            p_k[labels.max()] += np.exp(log_v[labels.max()]) * np.prod(cohesions * marginals)
    return p_k / p_k.sum()


@pytest.mark.parametrize("prior", [crp.PitmanYor(0.7, 0.3), crp.FiniteMixture(2, 1.5)], ids=repr)
def test_the_move_alone_keeps_the_posterior(prior):
    rng, labels, atoms, k = np.random.default_rng(0), np.zeros(4, int), np.zeros(1, int), []
    weights = prior.compute_new_component_weight(4, np.arange(1, 4))
    for _ in range(8_000):
        atoms = np.append(atoms, rng.integers(3, size=3))
        labels = sample_singletons(np.log(LIKELIHOODS[atoms]), labels, prior.size_offset, weights, rng)
        occupied, labels = np.unique(labels, return_inverse=True)
        atoms = atoms[occupied]
        k.append(len(atoms))
    assert compute_p_k_z_score([k], compute_exact_p_k(prior)) < MAX_Z_SCORE
