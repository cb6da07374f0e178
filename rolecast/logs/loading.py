"""`load_log`: recognises a log's format, and reads it into runs."""

from __future__ import annotations

import itertools
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError, number
from rolecast.inputs.text import brief, too_deep
from rolecast.logs.files import BROKEN, files_in, records
from rolecast.logs.formats import FORMATS
from rolecast.logs.formats.plain import PLAIN, has_runs
from rolecast.logs.formats.span import LogFormat, Span, first
from rolecast.logs.grouping import group
from rolecast.logs.runs import LoggedRun, LoggedRuns
from rolecast.logs.sampling import sample
from rolecast.providers import Json, mapping

MAX_MB = 128
_RECOGNISED_WITHIN = 20  # records
_BROKEN = "Their lines in the log are not valid JSON, as when a writer is killed in mid-line."
_KNOWN = (
    "rolecast reads OpenTelemetry's OTLP JSON, the exports of Langfuse, LangSmith and LiteLLM, and JSON Lines of chat "
    "requests or whole conversations. `rolecast serve --record` writes such a log."
)


def load_log(
    path: str | os.PathLike[str], *, model: str | None = None, encoding: str | None = None, max_mb: float = MAX_MB
) -> LoggedRuns:
    """Read the runs of an agent from its log, for `Problem.from_log`. Each has `input`, `output`, `calls` and `tags`.

    The log is OpenTelemetry's OTLP JSON (GenAI or OpenInference), an export of Langfuse, LangSmith or LiteLLM, or a
    plain log of chat requests or whole conversations. It may be JSON Lines, JSON, CSV or Parquet, gzipped or not, and
    `path` may be a folder of such files. A run is one trace, or all the traces of one session or conversation.

    The file is read as a stream. Of a log with more than `max_mb` megabytes of calls, a random sample of whole runs is
    kept, which is the same each time. `model` names today's model for calls that the log gives none.

    A run that cannot be replayed stays in the list, and its `missing` names the setting that would have recorded it.
    Raises a `ConfigError` if the format is unknown, or if the log holds no call with its messages.
    """
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"A log is read from the path of a file or a folder, not {brief(path)}.")
    if model is not None and not (isinstance(model, str) and model.strip()):
        raise ConfigError(f"model must be the name of the model that made the log, not {brief(model)}.")
    path = Path(path).expanduser()
    head = _first_records(path, encoding)
    if (format := _format_in(path, head, encoding)) is None:
        fields = ", ".join(map(brief, list(head[0])[:12])) if head else ""
        what = f"is no log that rolecast knows: its first record has {fields}" if fields else "has no records"
        raise ConfigError(f"{path} {what}. {_KNOWN}")
    runs = _read(path, format, encoding, number("max_mb", max_mb, above=0))
    for call in (call for run in runs for call in run.calls):
        call.request.model = call.model or model
    for warning in runs.warnings:
        logging.getLogger("rolecast").warning(warning)
    return runs


def runs_in(path: Path, encoding: str | None) -> LoggedRuns | None:
    """The runs in a file that was given as a dataset, or `None` if it is no log or has one request in each row."""
    try:
        with warnings.catch_warnings(action="ignore", category=UnicodeWarning):
            head = _first_records(path, encoding)
    except ConfigError:
        head = []  # it may well be a workbook, and if it is damaged, the reader of datasets says where
    format = _format_in(path, head, encoding)
    if format is None and any(map(_is_of_a_tracer, head)):
        raise ConfigError(
            f"{path} holds traces in a format that rolecast does not know, and each step of a run would be taken for "
            f"an input. {_KNOWN} To read it as a table, name its column with input=."
        )
    if format is None or (format is PLAIN and path.is_file() and path.suffix != ".gz" and not has_runs(head)):
        return None
    return _read(path, format, encoding, MAX_MB)


def _is_of_a_tracer(record: Json) -> bool:
    """Whether the record is a span beneath another, or a batch of OpenTelemetry's log events."""
    is_child = first(record, "trace_id", "span_id") and first(record, "parent_id", "parent_span_id", "span_parents")
    return bool(is_child) or "resourceLogs" in record


def _first_records(path: Path, encoding: str | None) -> list[Json]:
    """Enough records to tell the format by."""
    with closing(records(path, encoding)) as found:
        return [_as_record(each) for each in itertools.islice(found, _RECOGNISED_WITHIN) if each is not BROKEN]


def _format_in(path: Path, head: list[Json], encoding: str | None) -> LogFormat | None:
    """The format of a file that begins with `head`, or the one format of a folder's files."""
    if not path.is_dir():
        return _format_of(head, path)
    formats = ((_format_of(_first_records(file, encoding), file), file) for file in files_in(path))
    found = {format.name: (format, file) for format, file in formats if format}
    if len(found) > 1:
        which = ", ".join(f"{file.name} is a log of {name}" for name, (_, file) in found.items())
        raise ConfigError(f"{path} holds logs in different formats: {which}. Give a folder with only one of them.")
    return next((format for format, _ in found.values()), None)


def _format_of(head: list[Json], path: Path) -> LogFormat | None:
    """The format of a file that begins with these records. Raises a `ConfigError` for a log that cannot be read."""
    if path.suffix.lower() == ".har" or (head and "entries" in mapping(head[0].get("log"))):
        raise ConfigError(f"{path} is a HAR file, which does not say which requests make up a run. {_KNOWN}")
    return next((format for record in head for format in FORMATS if format.recognises(record)), None)


def _read(path: Path, format: LogFormat, encoding: str | None, max_mb: float) -> LoggedRuns:
    broken = 0

    def whole_records() -> Iterator[Json]:
        nonlocal broken
        broken = 0
        for record in records(path, encoding):
            if record is BROKEN:
                broken += 1
            else:
                yield _as_record(record)

    def spans() -> Iterator[Span]:
        return format.spans(whole_records())

    try:
        kept, share = sample(spans, max_mb * 2**20)
        runs = group(kept, format)
    except RecursionError:
        raise too_deep(path) from None
    except ConfigError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ConfigError(f"{path} has a record that is not as {format.name} writes it ({error!r:.200}).") from error
    if not runs and share < 1:
        raise ConfigError(
            f"The runs in {path} are too large for max_mb={max_mb:g}. Raise it, or check the session ids."
        )
    if not runs:
        raise ConfigError(
            f"{path} is a log of {format.name}, but has no call to a model. Export whole traces, with their spans, "
            "observations or child runs."
        )
    if all(run.input is None for run in runs):
        raise ConfigError(f"None of the {len(runs):,} runs in {path} can be used. {runs[0].missing}")
    runs += [LoggedRun(f"broken {n + 1}", None, None, (), {}, _BROKEN) for n in range(round(broken * share))]
    return LoggedRuns(runs, format.name, round(len(runs) / share))


def _as_record(value: Any) -> Json:
    return value if isinstance(value, dict) else {"messages": value}
