"""The printed forms of a `Clustering`."""

import textwrap
from html import escape
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from crp_pymc.diagnostics import compute_rhat_and_ess
from crp_pymc.posterior.clustering.losses import find_loss
from crp_pymc.posterior.comparison.k_runs import KRun
from crp_pymc.results.reader import has_model

if TYPE_CHECKING:
    from crp_pymc.posterior.clustering.estimate import Clustering

LINE_WIDTH = 100
_SUBSTANTIAL_FRACTION = 0.01
_MAX_CLUSTERS = 40
_MAX_COLUMNS = 6
_MAX_CELL_WIDTH = 30
_MAX_LISTED_COUNTS = 4
_FLOAT_FORMAT = "{:.4g}".format


def format_text(clustering: Clustering) -> str:
    """Return the headline, the table and the notes, in lines of at most `LINE_WIDTH` characters."""
    for column_count in range(_MAX_COLUMNS, -1, -1):
        table, omitted_count = _select_table(clustering, column_count)
        with pd.option_context("display.unicode.east_asian_width", True):
            text = table.to_string(max_rows=_MAX_CLUSTERS, float_format=_FLOAT_FORMAT)
        if max(map(len, text.splitlines())) <= LINE_WIDTH:
            break
    notes = [textwrap.fill(note, LINE_WIDTH) for note in _format_notes(clustering, omitted_count)]
    return "\n".join([textwrap.fill(_format_headline(clustering), LINE_WIDTH), "", text, "", *notes])


def format_html(clustering: Clustering) -> str:
    """Return the same for a notebook."""
    table, omitted_count = _select_table(clustering, _MAX_COLUMNS)
    html = table.to_html(max_rows=_MAX_CLUSTERS, float_format=_FLOAT_FORMAT, escape=True)
    notes = "".join(f"<p>{escape(note)}</p>" for note in _format_notes(clustering, omitted_count))
    return f"<div><p><strong>{escape(_format_headline(clustering))}</strong></p>{html}{notes}</div>"


def _select_table(clustering: Clustering, column_count: int) -> tuple[pd.DataFrame, int]:
    """Return the estimates for the data's most discriminative columns, and how many are left out."""
    summary = clustering.summary
    if not has_model(clustering.idata):
        return summary, 0
    columns = clustering.profiles.columns
    shown = [columns[j] for j in clustering.profiles.select_columns(column_count)]
    names = [f"{statistic}[{column}]" for column in shown for statistic in ("mean", "sd", "mode", "p_mode")]
    table = summary[["size", "weight", *(name for name in names if name in summary)]]
    return table.map(shorten_text).rename(columns=shorten_text), len(columns) - len(shown)


def shorten_text[T](value: T) -> T | str:
    """Replace the middle of a long string by an ellipsis. Other values are returned unchanged."""
    if isinstance(value, str) and len(value) > _MAX_CELL_WIDTH:
        return f"{value[: _MAX_CELL_WIDTH - 13]}...{value[-10:]}"
    return value


def _format_headline(clustering: Clustering) -> str:
    clusters, rows = (
        _format_count(clustering.n_clusters, "cluster"),
        _format_count(len(clustering.labels), "row"),
    )
    loss = f"{find_loss(clustering.loss).title} of {clustering.expected_loss:.3g}"
    draws = _format_count(clustering.posterior["K"].size, "draw")
    return f"{clusters} of {rows}, with an expected {loss} over {draws}."


def _format_notes(clustering: Clustering, omitted_count: int) -> list[str]:
    notes = []
    if omitted_count:
        notes.append(f"See .describe() or .summary for {_format_count(omitted_count, 'more column')}.")
    mean_k = float(clustering.posterior["K"].mean())
    if clustering.is_merged:
        probabilities = clustering.n_clusters_posterior.nlargest(_MAX_LISTED_COUNTS).sort_index()
        listed = ", ".join(f"{count}: {p:.2f}" for count, p in probabilities.items() if p >= 0.005)
        rhat, ess = compute_rhat_and_ess(clustering.posterior["n_clusters"].to_numpy())
        is_informative = np.isfinite(ess) and probabilities.max() < 1
        diagnostics = f" (R-hat {rhat:.2f}, ESS {ess:,.0f})" if is_informative else ""
        notes.append(f"Probability of each number of clusters{diagnostics}: {listed}.")
        notes.append(f"The clusters are merged from K components, and K averages {mean_k:.1f}.")
    else:
        min_size = max(2, int(np.ceil(_SUBSTANTIAL_FRACTION * len(clustering.labels))))
        notes.append(
            f"Components are not merged. K counts every occupied one, and averages {mean_k:.1f}. Those of at "
            f"least {min_size:,} rows average {clustering.estimate.count_large_clusters(min_size):.1f}, and "
            f"this estimate has {np.count_nonzero(np.bincount(clustering.labels) >= min_size)}."
        )
    if clustering.estimate.is_at_limit:
        notes.append(f"The estimate is at max_clusters={clustering.max_clusters}; more may lower the loss.")
    k = clustering.idata["posterior"]["K"].transpose("chain", "draw").to_numpy()
    if failed_checks := KRun(clustering.idata, k).convergence.failed_checks:
        remedy = "Continue it with crp.resume_sampling." if has_model(clustering.idata) else "Sample longer."
        notes.append(f"The run has not converged: {'; '.join(failed_checks)}. {remedy}")
    return notes


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
