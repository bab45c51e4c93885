"""Tiny tables of every column type, and their exact posteriors from SciPy's distributions, row by row."""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

import crp_pymc as crp
from tests.support import enumeration
from tests.support.cases import BASES

NAN = np.nan
PARTITION = {"kind": "dp", "alpha": 1.3}
FRAME = pd.DataFrame(
    {
        "color": ["red", "red", "blue", None, "green", "blue"],
        "flag": [True, True, False, False, None, False],
        "visits": [0, 1, 7, 12, NAN, 5],
        "errors": [3, 2, 0, 0, 1, 0],
        "word_a": [6, 3, 0, 1, 0, NAN],
        "word_b": [1, 2, 4, 0, 0, 2],
        "word_c": [0, 0, 9, 5, 0, 1],
        "height": [1.0, 1.4, NAN, -0.8, 0.1, -1.1],
        "income": [2.0, 3.1, 0.0, 0.4, NAN, 0.0],
    }
)
TYPES = {"color": "categorical", "flag": "categorical", "visits": "count", "errors": "count"}
TYPES |= dict.fromkeys(["word_a", "word_b", "word_c"], "multinomial") | {
    "height": "continuous",
    "income": "positive",
}


@dataclass(frozen=True)
class TableCase:
    """Some columns of FRAME under fixed priors."""

    columns: tuple
    concentration: float = 0.8
    base: dict = field(default_factory=dict, hash=False)

    @property
    def frame(self):
        return FRAME[list(self.columns)]

    def create_model(self, **options):
        base = dict(self.base)
        options = {
            "concentration": self.concentration,
            "base": BASES[base.pop("kind")](**base) if base else None,
        } | options
        types = {name: TYPES[name] for name in self.columns}
        partition = crp.DirichletProcess(PARTITION["alpha"])
        return crp.MixtureModel(self.frame, partition=partition, resolution=0, column_types=types, **options)

    def compute_log_marginal(self, rows):
        """The density of the frame `rows` as one component, under priors centered on the case's own frame."""
        total = 0.0
        for (kind, counts), (_, training) in zip(_list_blocks(rows), _list_blocks(self.frame), strict=True):
            total += _compute_block_log_marginal(kind, counts, training, self.concentration)
        if self.base:
            values = rows[[name for name in ("height", "income") if name in rows]].copy()
            if "income" in values:
                values["income"] = np.log(values["income"].where(values["income"] > 0))
                total -= values["income"].sum()
            total += enumeration.log_marginal(values.dropna(how="all").to_numpy(), self.base)
        return total

    def compute_log_joints(self, rows):
        """The log joint density of `rows` and each of `enumeration.enumerate_partitions`."""
        marginal = cache(lambda members: self.compute_log_marginal(rows.iloc[list(members)]))
        return np.array(
            [
                enumeration.log_prior(np.bincount(z), PARTITION)
                + sum(marginal(tuple(np.flatnonzero(z == k))) for k in set(z))
                for z in enumeration.enumerate_partitions(len(rows))
            ]
        )

    def compute_log_predictive(self, rows, z, row):
        """The log density of the one-row frame `row`, given `rows` and their labels `z`."""
        members = [rows[z == k] for k in np.unique(z)] + [rows[:0]]
        weights = np.array([len(part) or PARTITION["alpha"] for part in members])
        ratios = [
            self.compute_log_marginal(pd.concat([part, row])) - self.compute_log_marginal(part)
            for part in members
        ]
        return logsumexp(ratios, b=weights / weights.sum())


def _list_blocks(rows):
    """Each block's kind, and the counts of the rows in which it is observed."""
    blocks = []
    for name in rows:
        cells = rows[name].dropna().to_numpy()
        if TYPES[name] == "categorical":
            blocks.append(
                ("dirichlet", cells[:, None] == np.array(sorted(set(FRAME[name].dropna())), object))
            )
        elif TYPES[name] == "positive":
            blocks.append(("dirichlet", np.column_stack([cells > 0, cells == 0])))
        elif TYPES[name] == "count":
            blocks.append(("gamma", cells))
    if "word_a" in rows:
        blocks.append(("dirichlet", rows[["word_a", "word_b", "word_c"]].dropna().to_numpy()))
    return [(kind, counts.astype(int)) for kind, counts in blocks]


def _compute_block_log_marginal(kind, counts, training, concentration):
    total = 0.0
    if kind == "gamma":
        shape, rate = concentration, concentration * (len(training) + 0.5) / (training.sum() + 0.5)
        for count in counts:
            total += stats.nbinom.logpmf(count, shape, rate / (rate + 1))
            shape, rate = shape + count, rate + 1
        return total
    frequencies = training.sum(axis=0) + 0.5
    prior = concentration * len(frequencies) * frequencies / frequencies.sum()
    for row in counts[counts.any(axis=1)]:
        total += stats.dirichlet_multinomial.logpmf(row, prior, row.sum())
        prior = prior + row
    return total


_BASE = {"mean": 0.2, "kappa": 0.4, "df": 4.0, "scale": 1.5}
TABLE_CASES = {
    "categorical": TableCase(("color", "flag"), 0.3),
    "count": TableCase(("visits", "errors")),
    "multinomial": TableCase(("word_a", "word_b", "word_c")),
    "positive": TableCase(("income",), base={"kind": "full", **_BASE}),
    "mixed": TableCase(tuple(FRAME), 2.0, {"kind": "diagonal", **_BASE}),
}


@cache
def compute_exact_p_k(name):
    """P(K = 1), P(K = 2), ..., and the log evidence."""
    compute_log_joints = TABLE_CASES[name].compute_log_joints(TABLE_CASES[name].frame)
    component_counts, log_evidence = (
        enumeration.enumerate_partitions(len(FRAME)).max(axis=1),
        logsumexp(compute_log_joints),
    )
    return np.bincount(component_counts, np.exp(compute_log_joints - log_evidence)), log_evidence
