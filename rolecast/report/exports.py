"""Findings for other programs to read: the ranking as CSV, and a table of evaluations to replay."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Sequence

from rolecast.core.errors import ConfigError
from rolecast.core.results import Evidence, Findings
from rolecast.report.facts import metric_names
from rolecast.report.files import StrPath, replacing

_RANKING = ("score", "score_low", "score_high", "cost_usd", "latency_s", "n", "failures", "verdict", "pareto", "pick")
_LATER = ("decision", "claim", "observed", "latency_p95_s", "disagreement", "unmet")
_TABLE = ("datapoint", "score", "cost_usd", "latency_s", "input_tokens", "output_tokens")
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r", "'")  # an apostrophe too, so that the guard can be undone


def write_csv(findings: Findings, path: StrPath) -> None:
    """Every scored combination, ranked, with the decision in the first row. Figures are not rounded."""
    frontier = {tuple(combo.models.values()) for combo in findings.pareto}
    taken = {"rank", *_RANKING}
    roles = [f"{role} (role)" if role.lower() in taken else role for role in findings.candidates]
    metrics = metric_names(findings.combos)
    # The columns above were there first, and programs read them by name.
    taken |= {role.lower() for role in roles}
    later = [f"{name} (result)" if name in taken else name for name in _LATER]
    decided = (findings.decision.status, findings.decision.claim)
    rows = (
        (
            rank,
            *(combo.models[role] for role in findings.candidates),
            combo.score,
            *combo.interval,
            combo.cost_usd,
            combo.latency_s,
            combo.n,
            combo.failures,
            combo.verdict,
            int(tuple(combo.models.values()) in frontier),
            int(combo == findings.best),
            *(decided if rank == 1 else (None, None)),
            combo.observed,
            combo.latency_p95_s,
            combo.disagreement,
            "; ".join(combo.unmet),
            *map(combo.metrics.get, metrics),
        )
        for rank, combo in enumerate(findings.combos, 1)
    )
    _write_rows(findings, path, _headed(("rank", *roles, *_RANKING, *later), metrics), rows, findings.decision.claim)


def write_table(findings: Findings, evidence: Evidence, path: StrPath) -> None:
    """One row for each scored evaluation, as `rolecast replay` reads them.

    A datapoint is named by its content, so that `rolecast check` can find it in a dataset that has since changed.
    The prefix keeps a spreadsheet from reading the name as a number.
    """
    for role in findings.candidates:
        if role.strip().lower() in _TABLE:
            raise ConfigError(f"A table has a column of its own named {role!r}, so it cannot hold a role of that name.")
    metrics = metric_names(findings.combos)
    rows = (
        (
            *(row.models[role] for role in findings.candidates),
            f"dp-{row.key}",
            row.score,
            row.cost_usd,
            row.latency_s,
            row.input_tokens,
            row.output_tokens,
            *map(row.metrics.get, metrics),
        )
        for row in evidence.rows()
    )
    _write_rows(findings, path, _headed((*findings.candidates, *_TABLE), metrics), rows)


def _headed(columns: Sequence[str], metrics: Sequence[str]) -> list[str]:
    """Metrics come last, and under names that a reader, which ignores case and punctuation, takes for no other."""
    taken = {_letters(column) for column in columns}
    return [*columns, *(f"{name} (metric)" if _letters(name) in taken else name for name in metrics)]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _write_rows(
    findings: Findings, path: StrPath, header: Sequence[str], rows: Iterable[Sequence[object]], claim: str = ""
) -> None:
    """`claim` is the decision's, if the rows hold it."""
    # Excel needs a byte-order mark to read UTF-8, and simple readers trip on one: write it only where it matters.
    labels = (label for labels in findings.candidates.values() for label in labels)
    plain = all(text.isascii() for text in (*header, *findings.bounds, *labels, claim))
    with replacing(path, "utf-8" if plain else "utf-8-sig") as file:
        # All text is quoted, because some spreadsheets also split at semicolons and tabs.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_STARTS_A_FORMULA) else cell
