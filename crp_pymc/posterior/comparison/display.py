"""Show a comparison of runs as text and as HTML."""

import textwrap
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from crp_pymc.posterior.comparison.compare import KComparison

_MIN_SHOWN_PROBABILITY = 0.0005
_MAX_ROWS = 30
_MEASURES = {
    "r_hat": ("R-hat(K)", ".3f"),
    "ess": ("ESS(K)", ",.0f"),
    "ess_per_second": ("ESS(K) per second", ",.1f"),
    "r_hat_lp": ("R-hat(lp)", ".3f"),
    "ess_lp": ("ESS(lp)", ",.0f"),
    "divergences": ("divergences", ",.0f"),
}
_PAIR_MEASURES = {
    "tv": ("total variation", ".3f"),
    "tv_noise": ("expected by chance", ".3f"),
    "p_value": ("p-value", ".2g"),
}


def format_text(comparison: KComparison) -> str:
    """Return the tables and the verdict for a terminal."""
    verdict = textwrap.fill(f"Verdict: {comparison.verdict}. {comparison.reason}", width=80)
    return "\n\n".join([*(table.to_string() for table in _build_tables(comparison)), verdict])


def format_html(comparison: KComparison) -> str:
    """Return the tables and the verdict for Jupyter, with the runs' names as plain text."""
    tables = "".join(table.to_html(border=0, escape=True) for table in _build_tables(comparison))
    verdict = f"<p><strong>Verdict: {comparison.verdict}.</strong> {escape(comparison.reason)}</p>"
    # These classes keep MathJax from reading dollar signs in a name as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{tables}{verdict}</div>'


def _build_tables(comparison: KComparison) -> list[pd.DataFrame]:
    table, p_k = comparison.table, comparison.p_k
    largest = p_k.max(axis=1)
    shown = largest[largest >= _MIN_SHOWN_PROBABILITY].nlargest(_MAX_ROWS).index.sort_values()
    rows = {f"P(K = {k})": _format_with_error(p_k.loc[k], comparison.p_k_mcse.loc[k]) for k in shown}
    if len(shown) < len(p_k):
        rows["P(any other K)"] = _format_values(p_k.drop(shown).sum(), ".3f")
    rows["mean K"] = _format_with_error(table["mean_K"], table["mcse_mean_K"])
    rows |= {label: _format_values(table[name], spec) for name, (label, spec) in _MEASURES.items()}
    by_run = pd.DataFrame.from_dict(rows, orient="index", columns=list(table.index))
    if comparison.pairs.empty:
        return [by_run]
    pairs = {
        label: _format_values(comparison.pairs[name], spec) for name, (label, spec) in _PAIR_MEASURES.items()
    }
    return [by_run, pd.DataFrame(pairs, index=[f"{a} vs {b}" for a, b in comparison.pairs.index])]


def _format_values(values: pd.Series, spec: str) -> list[str]:
    return ["-" if np.isnan(value) else format(value, spec) for value in values]


def _format_with_error(values: pd.Series, errors: pd.Series) -> list[str]:
    return [
        f"{value:.3f}" + ("" if np.isnan(error) else f" ± {error:.3f}")
        for value, error in zip(values, errors, strict=True)
    ]
