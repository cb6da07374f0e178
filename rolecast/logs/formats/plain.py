"""Logs with no tracing service behind them: a request with its response, or a whole conversation, in each record.

`rolecast serve --record` writes the first kind. In a whole conversation, each of the model's turns is one call.
"""

from __future__ import annotations

import hashlib
import marshal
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

_RUN_KEYS = ("run", "run_id", "runId", "trace_id", "traceId")
_TIME_KEYS = ("time", "timestamp", "@timestamp", "ts", "start_time", "startTime", "created_at", "createdAt", "created")
_DAY_S = 86_400
_REQUEST_KEYS = ("request", "body", "params", "request_body")
_RESPONSE_KEYS = ("response", "response_body", "completion", "reply", "output", "choices")
# What a request may hold. A record that is itself the request has fields of the logger's beside these.
_REQUEST_FIELDS = ("model", "messages", "contents", "system", "functions", "stop_sequences")
_GEMINI_FIELDS = ("systemInstruction", "system_instruction", "generationConfig", "generation_config", "config")
_RESPONSES_FIELDS = ("model", "instructions", "input", "tools")
_STATUS_KEYS = ("status_code", "statusCode", "status")
_FAILED = ("error", "failed", "failure")
_NOT_FOR_TEXT = ("/embeddings", "/count_tokens", ":countTokens", ":embedContent", "/models", "/moderations")
_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/:]+)")


def _wrapped_request(record: Json) -> Json | None:
    for key in _REQUEST_KEYS:
        body = table(record.get(key))
        if first(body := table(body.get("body")) or body, "messages", "contents", "input"):
            return body
    return None


def _request(record: Json) -> Json | None:
    if sharegpt.recognises(record):
        return sharegpt.request(record)
    if wrapped := _wrapped_request(record):
        return wrapped
    if "input" in record and "messages" not in record and record.keys() & {"model", "instructions"}:
        text = {"text": record["text"]} if "format" in mapping(record.get("text")) else {}
        return {key: record[key] for key in _RESPONSES_FIELDS if key in record} | text
    keys = _REQUEST_FIELDS + _GEMINI_FIELDS * ("contents" in record)
    body = {key: unquoted(record[key]) for key in keys if key in record}
    if not isinstance(turns := first(body, "messages", "contents"), list):
        return None
    system = name(record, "system_prompt", "systemPrompt", "instructions")
    if system and "messages" in body and "system" not in body and mapping(turns[0]).get("role") != "system":
        body["messages"] = [{"role": "system", "content": system}, *turns]
    return body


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
        started_at = seconds(first(record, *_TIME_KEYS))
        own = _identity(record, started_at)
        run = _run(record) or linker.run_of(_call(record), f"record {own or number + 1}")
        whole = request if record.keys().isdisjoint(_RESPONSE_KEYS) else None
        turns = len(mappings(first(whole or {}, "messages", "contents", "input")))
        yield Span(run, own, started_at=started_at, is_call=True, fields=record, turns=turns)


def _identity(record: Json, started_at: float) -> str:
    """A hash that the record shares only with its copies, as in exports that overlap.

    With no time of day and no id of a response there is none, since users may well have asked the same thing twice.
    """
    if not (started_at % _DAY_S or name(table(first(record, *_RESPONSE_KEYS)), "id", "responseId")):
        return ""
    return hashlib.blake2b(marshal.dumps(record, 2), digest_size=8).hexdigest()  # version 2 depends on values alone


def _call(record: Json) -> LoggedCall:
    response: Any = {"choices": record["choices"]} if "choices" in record else first(record, *_RESPONSE_KEYS)
    status = name(record, *_STATUS_KEYS)
    if mapping(response).keys() & {"status_code", "body"}:  # a whole HTTP response, as in OpenAI's batch results
        status, response = name(response, *_STATUS_KEYS) or status, response.get("body")
    url, request = name(record, "url"), _request(record)
    endpoint = recognise(HttpRequest("POST", url, {}, b""), request) if request and url.startswith("http") else None
    in_path = _MODEL_IN_PATH.search(url)
    latency_s = record.get("latency_s")
    call = logged_call(
        request,
        response,
        record,
        model=in_path[1] if in_path else "",
        provider=endpoint.provider if endpoint else name(record, "provider"),
        address=url if "//" in url else "",
        usage=tokens(table(record.get("usage"))),
        latency_s=latency_s if isinstance(latency_s, int | float) else 0.0,
        failed=count(status) >= 400,
    )
    # On a whole conversation, these say how its task went, and not that a call failed.
    is_error = status.lower() in _FAILED or (record.get("error") and not response)
    if is_error and not any(turn.role == "assistant" for turn in call.request.turns[-1:]):
        call.gap = "failed"
    return call


def _calls(record: Json) -> list[LoggedCall]:
    """The record's call. With no response, each call that its turns imply; `histories` decides which were made."""
    call = _call(record)
    if call.gap != "reply" or not record.keys().isdisjoint(_RESPONSE_KEYS):
        return [call]
    turns = call.request.turns
    # A greeting before the user's first turn is no call's reply.
    asked = next((i for i, turn in enumerate(turns) if turn.role == "user"), len(turns))
    answers = [i for i, turn in enumerate(turns) if turn.role == "assistant" and i > asked]
    if len(answers) > MAX_CALLS:
        return [replace(call, gap="long")]
    steps = [_step(call, turns[:i], turns[i]) for i in answers]
    if steps and turns[-1].role == "assistant":
        return [*steps[:-1], replace(steps[-1], _implied=False)]
    return [*steps, replace(call, gap=None, _implied=bool(steps) and not _wrapped_request(record))]


def _step(whole: LoggedCall, context: Sequence[Turn], answer: Turn) -> LoggedCall:
    request = replace(whole.request, turns=list(context))
    reply = ModelReply(answer.text, answer.calls)
    return replace(whole, request=request, reply=reply, latency_s=0.0, gap=None, _implied=True)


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
