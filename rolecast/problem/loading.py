"""Reads the rows of a search from a file or a data frame. A table has one in each row, and a log one in each run."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from rolecast.core.datapoints import Datapoint
from rolecast.core.errors import ConfigError, unknown
from rolecast.inputs.columns import LAST_USER, checked_columns
from rolecast.inputs.dataset import Columns, read_dataset
from rolecast.logs.loading import runs_in
from rolecast.logs.runs import LoggedRuns


def load_dataset(
    path: str | os.PathLike[str] | Any,
    input: Columns = None,
    expected: Columns = None,
    *,
    tags: Columns = None,
    encoding: str | None = None,
) -> list[tuple[Any, Any]]:
    """Read (input, expected) pairs from CSV, TSV, JSON, JSON Lines, xlsx or Parquet, or from a data frame.

    `input` and `expected` name columns, in any letter case, and are guessed where only one column fits. For a file
    with no header they are numbers, from 0. A list gives a dict with those keys, and `expected=[]` gives `None`. With
    `tags`, which names columns too, each pair is a `Datapoint`. `encoding` is that of a text file that is not Unicode.

    Cells are text, so `007` stays `007`; JSON, Parquet and frames keep their types. A file that could be read in two
    ways, or a row that lacks its input or answer, raises a `ConfigError` with the line. A file of traces, as
    `load_log` reads them, gives each run's input and the answer that the agent gave.
    """
    may_be_log = isinstance(path, str | os.PathLike) and input in (None, LAST_USER) and expected in (None, [], ())
    if may_be_log and (runs := runs_in(Path(path).expanduser(), encoding)) is not None:
        return _rows_of(runs, path, labelled=expected is None, tags=tags)
    return read_dataset(path, input, expected, tags, encoding)


def load_inputs(
    path: str | os.PathLike[str] | Any, input: Columns = None, *, tags: Columns = None, encoding: str | None = None
) -> list[Any]:
    """Read the inputs of a search with no labels, from whatever `load_dataset` reads, and with the same arguments.

    It also reads a .txt file with an input on each line, and JSON values that are no records. From a log of chat
    requests it takes each request's messages, or with `input="last_user_message"`, that text. From a file of traces
    it takes one input for each run, as `load_log` finds them. With `tags`, each input comes as a `Datapoint`.
    """
    rows = load_dataset(path, input, [], tags=tags, encoding=encoding)
    return [row if isinstance(row, Datapoint) else row[0] for row in rows]


def _rows_of(runs: LoggedRuns, path: object, *, labelled: bool, tags: Columns) -> list[tuple[Any, Any]]:
    names = [] if tags is None else [str(name) for name in checked_columns("tags", tags)]
    known = {name for run in runs for name in run.tags}
    for name in names:
        if name.removeprefix("metadata.") not in known:
            raise unknown(f"tag in {path}:", name, known)
    rows: list[tuple[Any, Any]] = []
    for run in runs:
        if run.input is not None and not (labelled and run._first_output is None):
            pair = run.input, run._first_output if labelled else None
            own = {name: run.tags[key] for name in names if (key := name.removeprefix("metadata.")) in run.tags}
            rows.append(Datapoint(*pair, own) if names else pair)
    if not rows:
        raise ConfigError(
            f"No run in {path} has an answer. With no answers, use load_inputs, or inputs in place of dataset."
        )
    if len(rows) < runs.total:
        why = runs.warnings[0] if runs.warnings else "The others have no answer."
        warnings.warn(f"{len(rows):,} of the {runs.total:,} runs in {path} were read. {why}", stacklevel=3)
    return rows
