"""Logs with no tracing service behind them: a request with its response, or a whole conversation, in each record.

`rolecast serve --record` writes the first kind. In a whole conversation, each of the model's turns is one call.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rolecast.logs.formats import sharegpt
from rolecast.logs.formats.linking import Linker
from rolecast.logs.formats.messages import logged_call, tokens
from rolecast.logs.formats.span import (
    MAX_CALLS,
    SESSION_KEYS,
    LogFormat,
    Root,
    Span,
    count,
    first,
    name,
    seconds,
    table,
    tags,
    unquoted,
)
from rolecast.logs.runs import LoggedCall
from rolecast.providers import HttpRequest, Json, ModelReply, Turn, mapping, mappings, recognise

_RUN_KEYS = ("run", "run_id", "trace_id", "traceId")
_REQUEST_KEYS = ("request", "body", "params", "request_body")
_RESPONSE_KEYS = ("response", "response_body", "completion", "reply", "output", "choices")
# What a request may hold. A record that is itself the request has fields of the logger's beside these.
_REQUEST_FIELDS = ("model", "messages", "contents", "system", "systemInstruction", "generationConfig", "functions")
_NOT_FOR_TEXT = ("/embeddings", "/count_tokens", ":countTokens", ":embedContent", "/models", "/moderations")
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/:]+)")


def _request(record: Json) -> Json | None:
    if sharegpt.recognises(record):
        return sharegpt.request(record)
    for key in _REQUEST_KEYS:
        body = table(record.get(key))
        if first(body := table(body.get("body")) or body, "messages", "contents", "input"):
            return body
    if "input" in record and "messages" not in record and record.keys() & {"model", "instructions"}:
        return {key: value for key, value in record.items() if key in ("model", "instructions", "input", "tools")}
    body = {key: unquoted(record[key]) for key in _REQUEST_FIELDS if key in record}
    return body if isinstance(first(body, "messages", "contents"), list) else None


def _run(record: Json) -> str:
    """The conversation or the run that the record names, if any."""
    places = record, table(record.get("metadata"))
    return next((found for keys in (SESSION_KEYS, _RUN_KEYS) for place in places if (found := name(place, *keys))), "")


def has_runs(records: Sequence[Json]) -> bool:
    """Whether these records must be read as a log, since their inputs are not simply each request's messages."""
    named = [run for record in records if (run := _run(record))]
    is_recorded = any({"run", "url", "request", "response"} <= record.keys() for record in records)
    # One id for every record more likely names the batch that made a dataset.
    return is_recorded or 1 < len(set(named)) < len(named) or any(map(sharegpt.recognises, records))


def _spans(records: Iterable[Json]) -> Iterator[Span]:
    linker = Linker()
    for number, record in enumerate(records):
        request = _request(record)
        if name(record, "url").endswith(_NOT_FOR_TEXT) or not (request or record.keys() & {"request", "messages"}):
            continue  # a service's log has other lines too
        run = _run(record) or linker.run_of(_call(record), f"record {number + 1}")
        started_at = seconds(first(record, "time", "timestamp", "created_at"))
        whole = request if record.keys().isdisjoint(_RESPONSE_KEYS) else None
        turns = len(mappings(first(whole or {}, "messages", "contents", "input")))
        yield Span(run, started_at=started_at, is_call=True, fields=record, turns=turns)


def _call(record: Json) -> LoggedCall:
    response: Any = {"choices": record["choices"]} if "choices" in record else first(record, *_RESPONSE_KEYS)
    status = count(record.get("status"))
    if "status_code" in mapping(response):  # as OpenAI's batch results wrap it
        status, response = count(response["status_code"]), response.get("body")
    url, request = name(record, "url"), _request(record)
    endpoint = recognise(HttpRequest("POST", url, {}, b""), request) if request and url.startswith("http") else None
    in_path = _MODEL_IN_PATH.search(url)
    latency_s = record.get("latency_s")
    return logged_call(
        request,
        response,
        record,
        model=in_path[1] if in_path else "",
        provider=endpoint.provider if endpoint else name(record, "provider"),
        address=url if "//" in url else "",
        usage=tokens(table(record.get("usage"))),
        latency_s=latency_s if isinstance(latency_s, int | float) else 0.0,
        failed=status >= 400,
    )


def _calls(record: Json) -> list[LoggedCall]:
    call = _call(record)
    if call.gap != "reply" or not record.keys().isdisjoint(_RESPONSE_KEYS):
        return [call]
    turns = call.request.turns
    asked = next(
        (i for i, turn in enumerate(turns) if turn.role == "user"), len(turns)
    )  # a greeting is no call's reply
    answers = [i for i, turn in enumerate(turns) if turn.role == "assistant" and i > asked]
    if len(answers) > MAX_CALLS:
        return [replace(call, gap="long")]
    return [_step(call, turns[:i], turns[i]) for i in answers] or [replace(call, gap=None)]


def _step(whole: LoggedCall, context: Sequence[Turn], answer: Turn) -> LoggedCall:
    request = replace(whole.request, turns=list(context))
    return replace(whole, request=request, reply=ModelReply(answer.text, answer.calls), latency_s=0.0, gap=None)


PLAIN = LogFormat(
    "chat",
    lambda record: _request(record) is not None or {"url", "request", "response"} <= record.keys(),
    _spans,
    _calls,
    lambda record: Root(tags=tags(table(record.get("metadata")) | table(record.get("tags")), record.get("tags"))),
    {
        "content": "Log each request's body and its response, as `rolecast serve --record` does.",
        "tools": "Log each request's `tools` beside its messages, as `rolecast serve --record` does.",
    },
)
