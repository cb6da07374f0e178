"""LangSmith's runs, from its API or a bulk export. What it calls a run is a span, and its session is a project."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from rolecast.logs.formats.messages import logged_call, tokens
from rolecast.logs.formats.span import SESSION_KEYS, LogFormat, Root, Span, elapsed, name, seconds, table, tags
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mappings


def _spans(records: Iterable[Json], trace: str = "", parent: str = "") -> Iterator[Span]:
    for run in records:
        metadata = _metadata(run)
        own, above = name(run, "id"), name(run, "parent_run_id") or parent
        # The dotted order begins with the root's time and id.
        root = name(run, "trace_id") or name(run, "dotted_order").partition(".")[0].partition("Z")[2]
        root = root or trace or ("" if above else own)
        is_call = run.get("run_type") == "llm"
        fields = {key: value for key, value in run.items() if key not in ("child_runs", "serialized", "events")}
        place = root, own, above, name(metadata, *SESSION_KEYS), seconds(run.get("start_time"))
        yield Span(*place, is_call, name(metadata, "lc_agent_name"), fields if is_call or not above else None)
        yield from _spans(mappings(run.get("child_runs")), root, own)


def _metadata(run: Json) -> Json:
    return table(table(run.get("extra")).get("metadata") or run.get("metadata"))


def _calls(run: Json) -> list[LoggedCall]:
    metadata, outputs = _metadata(run), table(run.get("outputs"))
    parameters = table(metadata.get("ls_invocation_params")) | table(table(run.get("extra")).get("invocation_params"))
    return [
        logged_call(
            run.get("inputs"),
            run.get("outputs"),
            parameters,
            model=name(metadata, "ls_model_name"),
            provider=name(metadata, "ls_provider"),
            usage=tokens(table(outputs.get("usage_metadata") or metadata.get("usage_metadata"))) or tokens(run),
            latency_s=elapsed(run.get("start_time"), run.get("end_time")),
            failed=bool(run.get("error")),
        )
    ]


def _root(run: Json) -> Root:
    metadata = _metadata(run)
    own = {key: value for key, value in metadata.items() if not key.startswith(("ls_", "lc_", "revision_id"))}
    inputs, outputs = table(run.get("inputs")), table(run.get("outputs"))
    # The decorator logs a function's arguments by name, and wraps a result that is no dict.
    is_function = metadata.get("ls_method") == "traceable"
    return Root(_bare(inputs, is_function), _bare(outputs, "output" in outputs), tags(own, run.get("tags")))


def _bare(values: Json, is_wrapped: bool) -> Any:
    """The one value in `values`, if they are a wrapper or it is text."""
    [only] = values.values() if len(values) == 1 else [None]
    return only if only is not None and (is_wrapped or isinstance(only, str)) else values or None


LANGSMITH = LogFormat(
    "LangSmith",
    lambda record: "run_type" in record and bool(record.keys() & {"id", "inputs", "parent_run_id"}),
    _spans,
    _calls,
    _root,
    {
        "content": "Unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS, and export the fields inputs and outputs.",
        "tools": "Export the field `extra` too, or trace the client with langsmith.wrappers.",
    },
)
