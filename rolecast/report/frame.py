"""The ranking as a data frame."""

from __future__ import annotations

import importlib
from importlib.util import find_spec
from typing import Any

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.results import Findings
from rolecast.report.facts import metric_names

_LIBRARIES = ("pandas", "polars", "pyarrow")
_FIGURES = ("observed", "cost_usd", "latency_s", "latency_p95_s", "n", "failures", "ungraded", "disagreement")


def as_frame(findings: Findings, library: str | None = None) -> Any:
    """One row per combination, in rank order, from `library` or else the first of the three that is installed."""
    if library is not None and library not in _LIBRARIES:
        raise unknown("data frame library", library, _LIBRARIES)
    found = next((name for name in ([library] if library else _LIBRARIES) if find_spec(name)), None)
    if found is None or not find_spec("narwhals"):
        wanted = f'".[parquet]" {library or "pandas"}'
        raise ConfigError(
            "A data frame needs the parquet extra and a frame library. "
            f"In a clone of rolecast, run: pip install {wanted}"
        )
    return importlib.import_module("narwhals").from_dict(_columns(findings), backend=found).to_native()


def _columns(findings: Findings) -> dict[str, list[Any]]:
    combos = findings.combos
    frontier = {tuple(combo.models.values()) for combo in findings.pareto}
    figures: dict[str, list[Any]] = {
        "score": [combo.score for combo in combos],
        "score_low": [combo.interval[0] for combo in combos],
        "score_high": [combo.interval[1] for combo in combos],
        **{name: [getattr(combo, name) for combo in combos] for name in _FIGURES},
        "unmet": ["; ".join(combo.unmet) for combo in combos],
        "pareto": [tuple(combo.models.values()) in frontier for combo in combos],
        "pick": [combo == findings.best for combo in combos],
    }
    columns: dict[str, list[Any]] = {"rank": list(range(1, len(combos) + 1))}
    for role in findings.candidates:
        columns[f"{role} (role)" if role in figures or role == "rank" else role] = [c.models[role] for c in combos]
    columns |= figures
    for name in metric_names(combos):
        columns[f"{name} (metric)" if name in columns else name] = [combo.metrics.get(name) for combo in combos]
    return columns
