"""The chain of the factor model. It alternates a compiled chain on the scores with the other updates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crp_pymc.likelihoods.factor import loadings
from crp_pymc.likelihoods.factor.directions import fill_latent_values
from crp_pymc.likelihoods.factor.likelihood import FactorLikelihood
from crp_pymc.likelihoods.factor.loadings import CenteredRows, ColumnParameters
from crp_pymc.likelihoods.factor.reparameterization import reparameterize
from crp_pymc.likelihoods.factor.scores import (
    NormalInverseWishart,
    ScoreLikelihood,
    ScorePosterior,
)
from crp_pymc.likelihoods.factor.singletons import sample_singletons
from crp_pymc.results.writer import compact_labels
from crp_pymc.sampling.chains.base import Chain, Draws
from crp_pymc.specification.problem import Problem
from crp_pymc.specification.score_problem import condition_on_scores

_SCORE_ENTRIES = {"scores": "x", "score_scale": "scale"}


class FactorChain(Chain):
    """Given the scores, the model is a mixture of full-covariance Gaussians, which `score_chain` samples.

    A sweep runs that chain, and then draws the loadings and the noise, the components' means and the labels
    with the scores integrated out, and the scores. `lp` is the log density of the continuous columns and the
    labels given the sampled parameters and weights. It integrates the scores out, so that it does not depend
    on their basis.
    """

    def __init__(
        self,
        problem: Problem,
        likelihood: FactorLikelihood,
        rng: np.random.Generator,
        create_score_chain: Callable[[Problem], Chain],
    ) -> None:
        super().__init__(problem, rng)
        self.likelihood = likelihood
        self.score_chain = create_score_chain(condition_on_scores(problem))
        # The compiled chain reads this array, and `set_state` writes to it.
        self.scores = self.score_chain.problem.x
        self.rows, self.log_joint = likelihood.initial_rows, np.nan
        self.values = (
            fill_latent_values(likelihood.x, likelihood.step) if likelihood.has_latent_values else None
        )
        self.columns = likelihood.initial_columns

    def get_state(self) -> dict[str, Any]:
        state = self.score_chain.get_state()
        state |= {"scores": self.scores.copy(), "score_scale": state.pop("scale")} | vars(self.columns)
        return state if self.values is None else state | {"x": self.values}

    def _write_state(self, state: dict[str, Any]) -> None:
        others = {
            name: value for name, value in state.items() if name not in (*loadings.COLUMN_VARIABLES, "x")
        }
        self.score_chain.set_state(
            **{_SCORE_ENTRIES.get(name, name): value for name, value in others.items()}
        )
        self.columns = ColumnParameters.from_state(vars(self.columns) | state)
        if self.values is not None and "x" in state:
            self.values, self.rows = state["x"], CenteredRows.from_values(state["x"])

    def move_to_sparse_basis(self) -> None:
        """Map the initial scores to sparse loadings, once `score_chain` has found a partition of them."""
        prior, state = self.likelihood.prior, self.score_chain.get_state()
        if prior.rank > 1:
            transform, columns = self.likelihood.sparse_basis
            # A large df would force covariances that are diagonal in the new basis, and could merge clusters.
            df = min(state["df"], 2.0 * (prior.rank + 1)) if "df" in prior.learned else state["df"]
            scale = state["scale"] @ transform**2 * df / state["df"]
            self.set_state(scores=self.scores @ transform, score_scale=scale, df=df, **vars(columns))

    def _begin_epoch(self) -> None:
        self.score_chain.rng = self.rng

    def _adapt(self, is_final: bool) -> None:
        self.score_chain._adapt(is_final)

    def compute_log_joint(self) -> float:
        return self.log_joint

    def _run_sweeps(self, first_sweep: int, sweep_count: int, thin: int, stride: int) -> Draws:
        records = []
        for sweep in range(first_sweep, first_sweep + sweep_count):
            record = self._run_sweep()
            if thin and sweep % thin == 0:
                records.append(self._complete_record(record, is_stored=sweep % (thin * stride) == 0))
        if not thin:
            return {}
        empty = {name: values[:0] for name, values in self._complete_record(record, is_stored=True).items()}
        return {
            name: np.concatenate([empty[name], *(r[name] for r in records if name in r)]) for name in empty
        }

    def _run_sweep(self) -> Draws:
        """Run a sweep, and return the score chain's record of it, with the final labels."""
        rng, count = self.rng, self.likelihood.score_sweep_count
        *_, (_, record) = self.score_chain.run(count, thin=count, first_sweep=1)
        state = self.score_chain.get_state()
        occupied, labels = _renumber_labels(state["labels"])
        scores = self._sample_columns(state["scale"])

        # From here until they are drawn again, the scores are integrated out. Discrete columns also inform
        # the labels, and only the score chain knows their likelihood.
        moves_labels, is_on_sticks = self.problem.discrete is None, "log_weights" in record
        # With fewer degrees of freedom, a draw from the base measure is often numerically singular.
        moves_singletons = moves_labels and not is_on_sticks and state["df"] >= self.likelihood.prior.rank
        moves_singletons &= len(labels) > 1
        slot_count = len(occupied) + moves_singletons * self.likelihood.singleton_proposal_count
        memberships = (labels == np.arange(slot_count)[:, None]).astype(float)
        likelihood = ScoreLikelihood.from_rows(self.rows, self.columns)
        components = NormalInverseWishart.from_scores(scores, memberships, state, state["scale"]).sample(rng)
        components = components.resample_means(likelihood, memberships, state, rng)
        posterior, prior = ScorePosterior(likelihood, components), self.problem.partition
        if moves_singletons:
            counts = np.arange(1, min(slot_count, len(labels)))
            new_weights = prior.compute_new_component_weight(len(labels), counts, state["alpha"])
            labels = sample_singletons(posterior.log_likelihoods, labels, prior.size_offset, new_weights, rng)
            occupied, labels = _renumber_labels(labels)
            components, posterior = components.select(occupied), posterior.select(occupied)
        if is_on_sticks:
            log_weights = record["log_weights"][0, occupied]
        else:
            log_weights = np.log(
                rng.dirichlet(np.bincount(labels) + prior.size_offset) + np.finfo(float).tiny
            )
        if moves_labels:
            labels = posterior.sample_labels(labels, log_weights, rng)
        self.log_joint = loadings.compute_log_density_at_zero(self.rows, self.columns)
        self.log_joint += (
            log_weights[labels] + posterior.log_likelihoods[labels, np.arange(len(labels))]
        ).sum()

        state |= {"x": posterior.sample_scores(labels, rng), "labels": labels}
        self.columns, changes = reparameterize(
            state, self.columns, components, likelihood, self.likelihood.prior.scores, rng
        )
        labels = occupied[labels] if is_on_sticks else labels
        self.score_chain.set_state(labels=labels, **changes)
        changed = {name: np.array([value]) for name, value in changes.items() if name in record}
        return record | changed | {"z": labels[None], "K": np.array([len(occupied)])}

    def _sample_columns(self, scale: np.ndarray) -> np.ndarray:
        """Draw the column parameters, and then any missing or rounded cells. Return the rotated scores."""
        scores, self.columns = loadings.sample_column_parameters(
            self.rows, self.scores, scale, self.columns, self.rng
        )
        if self.values is not None:
            self.values = loadings.sample_latent_values(
                self.likelihood.x, self.likelihood.step, scores, self.columns, self.rng
            )
            self.rows = CenteredRows.from_values(self.values)
        return scores

    def _complete_record(self, record: Draws, is_stored: bool) -> Draws:
        record = record | {"lp": np.array([self.log_joint])}
        labels, scale = record.pop("z"), record.pop("scale")
        log_weights = {"log_weights": record.pop("log_weights")} if "log_weights" in record else {}
        if not is_stored:
            return record
        stored = vars(self.columns) | {"scores": self.scores.astype(np.float32), "score_scale": scale[0]}
        stored |= {} if self.values is None else self.likelihood.record_latent_values(self.values)
        return (
            record
            | log_weights
            | {"z": compact_labels(labels)}
            | {name: v[None] for name, v in stored.items()}
        )


def _renumber_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return what ``np.unique(labels, return_inverse=True)`` does, without sorting."""
    is_occupied = np.bincount(labels) > 0
    return is_occupied.nonzero()[0], (is_occupied.cumsum() - 1)[labels]
