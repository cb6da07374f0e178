"""The agent of a search from a log. It sends a run's calls again, each on its recorded context, and runs no tool.

A call is made as today's agent made it, to today's model. The search's hooks then rewrite it for the role's candidate,
just as `apply` will rewrite the live agent's, and meter and store it like any other.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypedDict

from rolecast.calls import chat
from rolecast.calls.roles import marks
from rolecast.core.errors import ConfigError, RolecastError
from rolecast.logs.roles import Cast
from rolecast.logs.runs import LoggedCall
from rolecast.providers import HttpRequest, ModelReply, Unsendable, maker_at, read_reply, request_for

_MAKERS = ("openai", "anthropic", "gemini")
_LONGEST_QUOTE = 500
_ELSEWHERE = (
    "The log's calls to {model} went to {origin}, and a replay would send them to {maker}'s own API. Set "
    "OPENAI_BASE_URL, ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL to the server that they are meant for."
)


class ReplayedStep(TypedDict):
    """One reply, recorded or new, as plain data for the store and the report. A run's output is a list of these."""

    role: str | None
    text: str
    calls: list[dict[str, Any]]


def step_of(role: str | None, reply: ModelReply) -> ReplayedStep:
    return ReplayedStep(
        role=role, text=reply.text, calls=[{"name": c.name, "arguments": c.parsed()} for c in reply.calls]
    )


class Replayer:
    """Holds the calls of the runs. A row's input is the run's own input with the key of its calls, as `inputs` has it.

    Raises a `ConfigError` if there is no key for a provider, or if the calls would go to one that never had them.
    """

    def __init__(self, inputs: Sequence[Any], casts: Sequence[Cast]) -> None:
        digests: dict[int, bytes] = {}
        keys = [_key(steps, digests) for steps in casts]
        self.inputs = [{"input": given, "calls": key} for given, key in zip(inputs, keys, strict=True)]
        self._casts = dict(zip(keys, casts, strict=True))
        examples = {_route(call): call for steps in casts for _, call in steps}
        self._providers = {route: _provider(call) for route, call in examples.items()}

    def _fingerprint(self) -> str:
        """The agent's version. What a row sends is in the row's own key, so more runs leave the old scores valid."""
        return "replay of a log, version 1"

    def steps(self, given: Mapping[str, Any]) -> Cast:
        """The recorded calls of the row that has this input."""
        return self._casts[given["calls"]]

    async def __call__(self, given: Mapping[str, Any]) -> list[ReplayedStep]:
        """The calls go one after another, so that a provider's prompt cache works as it does in production."""
        output: list[ReplayedStep] = []
        async with chat.client() as client:
            for role, call in self.steps(given):
                with marks.role(role) if role else nullcontext():
                    request = _request(call, self._providers[_route(call)])
                    response = await client.post(request.url, content=request.body, headers=request.headers)
                if not response.is_success or (reply := read_reply(response.content)) is None or reply.fault:
                    status, said = response.status_code, response.text[:_LONGEST_QUOTE]
                    raise RolecastError(f"Call {len(output) + 1} of the run got no reply (HTTP {status}): {said}")
                output.append(step_of(role, reply))
        return output


def _route(call: LoggedCall) -> tuple[str | None, str, str]:
    return call.model, call.provider, call.host


def _request(call: LoggedCall, provider: str | None) -> HttpRequest:
    return request_for(replace(call.request, streamed=False), call.model or "", provider, os.environ).request


def _provider(call: LoggedCall) -> str | None:
    """Whose usual address and key the call is sent with. `None` leaves that to the model's name."""
    provider = call.provider if call.provider in _MAKERS else None
    went_elsewhere = bool(call.provider and not provider) or bool(call.host and not maker_at(f"https://{call.host}"))
    if went_elsewhere and not provider and os.environ.get("OPENAI_BASE_URL", "").strip():
        provider = "openai"  # a gateway or a cloud, which serves any maker's models in OpenAI's format
    try:
        maker = maker_at(_request(call, provider).url)
    except Unsendable as error:
        raise ConfigError(f"The log's calls to {call.model} cannot be sent again. {error}") from None
    if maker and went_elsewhere:
        raise ConfigError(_ELSEWHERE.format(model=call.model, origin=call.host or call.provider, maker=maker))
    return provider


def _key(steps: Cast, digests: dict[int, bytes]) -> str:
    """A hash of all that the calls send. Calls share their turns and tools, so `digests` has those by identity."""
    whole = hashlib.blake2b(digest_size=10)
    for _, call in steps:
        request = call.request
        output = request.output and request.output.schema
        settings = request.model, request.tool_choice, request.forced_tool, request.effort, request.settings, output
        whole.update(json.dumps(settings, sort_keys=True, default=str).encode())
        for part in (*request.tools, *request.turns):
            if id(part) not in digests:
                digests[id(part)] = hashlib.blake2b(_content(part).encode(), digest_size=10).digest()
            whole.update(digests[id(part)])
    return whole.hexdigest()


def _content(value: object) -> str:
    """The fields of a turn or a tool that are set, so that a field added in a later release changes no key."""

    def filled(each: Any) -> Any:
        return {name: getattr(each, name) for name in each.__dataclass_fields__ if getattr(each, name)}

    return json.dumps(value, default=filled, sort_keys=True)
