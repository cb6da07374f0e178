"""Reads a table of recorded evaluations, for a replay."""

from __future__ import annotations

import csv
import os

from rolecast.core.messages import Cell, Reward
from rolecast.core.space import Space
from rolecast.core.table import Table


def read_table(path: str | os.PathLike[str]) -> Table:
    """Read one evaluation per row. The columns before `datapoint` are the roles."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    roles = header[: header.index("datapoint")]
    labels = {role: list(dict.fromkeys(row[i] for row in rows)) for i, role in enumerate(roles)}
    space = Space(labels)
    points: dict[str, int] = {}
    cells: dict[Cell, Reward] = {}
    for row in rows:
        values = dict(zip(header, row, strict=True))
        arm = space.find({role: values[role] for role in roles})
        point = points.setdefault(values["datapoint"], len(points))
        cost = float(values["cost_usd"]) if values.get("cost_usd") else None
        latency = float(values.get("latency_s") or 0)
        cells[arm, point] = Reward(arm, point, float(values["score"]), cost, latency, cost or 0.0)
    return Table(space, len(points), cells)
