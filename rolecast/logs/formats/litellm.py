"""LiteLLM's logs: the rows of its proxy's spend table, and the payloads that it hands to logging callbacks."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from rolecast.logs.formats.linking import Linker
from rolecast.logs.formats.messages import logged_call, tokens
from rolecast.logs.formats.span import LogFormat, Root, Span, elapsed, first, name, seconds, table, tags, unquoted
from rolecast.logs.runs import LoggedCall
from rolecast.providers import Json, mapping

_TEXT_CALLS = ("completion", "responses", "messages", "generate_content")  # as parts of a `call_type`
# The proxy adds these to the request that it logs.
_OWN_FIELDS = ("metadata", "litellm_", "proxy_server_request", "secret_fields", "api_", "headers", "user")


def _spans(records: Iterable[Json]) -> Iterator[Span]:
    linker = Linker()
    for number, row in enumerate(records):
        if any(kind in (name(row, "call_type") or "completion") for kind in _TEXT_CALLS):
            # Where the caller gave no session, LiteLLM makes up a new id for each call.
            own = name(row, "litellm_call_id", "request_id")
            run = linker.run_of(_calls(row)[0], name(row, "session_id", "trace_id") or f"record {own or number + 1}")
            fields = {key: value for key, value in row.items() if key not in ("model_map_information", "metadata")}
            yield Span(run, own, "", "", seconds(row.get("startTime")), True, fields=fields)


def _calls(row: Json) -> list[LoggedCall]:
    sent = table(row.get("proxy_server_request"))
    body = {key: value for key, value in (mapping(sent.get("body")) or sent).items() if not key.startswith(_OWN_FIELDS)}
    if not first(body, "messages", "input", "contents"):
        body = {}
    provider = name(row, "custom_llm_provider")
    call = logged_call(
        body or unquoted(row.get("messages")),
        row.get("response"),
        {} if body else table(row.get("model_parameters")),
        model=name(row, "model_group", "model"),
        provider=provider,
        address=name(row, "api_base"),
        usage=tokens(row),
        latency_s=elapsed(row.get("startTime"), row.get("endTime")),
        failed=row.get("status") == "failure",
    )
    # A prefix such as anthropic/ tells LiteLLM where to send the call, and is no part of the model's name.
    call.request.model = call.model and call.model.removeprefix(f"{provider}/")
    return [call]


LITELLM = LogFormat(
    "LiteLLM",
    lambda record: "proxy_server_request" in record or {"call_type", "startTime"} <= record.keys(),
    _spans,
    _calls,
    lambda row: Root(tags=tags(None, row.get("request_tags"))),
    {
        "content": "Set store_prompts_in_spend_logs: true in the proxy's general_settings, and leave "
        "turn_off_message_logging off.",
        "cut": "Raise MAX_STRING_LENGTH_PROMPT_IN_DB for the proxy, and leave turn_off_message_logging off.",
        "tools": "Export the column proxy_server_request, which store_prompts_in_spend_logs: true fills.",
    },
    (b"litellm_truncated", b"redacted-by-litellm", b"[base64_data truncated: "),
)
