"""From spans in any order to runs with their calls in order, each marked if it cannot be replayed."""

from __future__ import annotations

import hashlib
import marshal
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from typing import Any, NamedTuple, TypeVar

from rolecast.logs.formats.span import MAX_CALLS, SESSION_KEYS, LogFormat, Root, Span
from rolecast.logs.histories import calls_made, examples_in, prompt_of
from rolecast.logs.runs import Gap, LoggedCall, LoggedRun
from rolecast.providers import Conversation, Unsendable, write_request

T = TypeVar("T")

_GAPS: dict[Gap, str] = {
    "calls": "The log has none of their calls to a model. Export whole traces, with every span or child run.",
    "content": "The messages of their calls were not recorded.",
    "cut": "A request or a reply was cut short or redacted in the log.",
    "tools": "The definitions of their tools were not recorded, and a call without them is another call.",
    "schema": "The schema that a reply had to fit was not recorded, and a call without it is another call. Record "
    "such runs with OpenInference, or with `rolecast serve --record`.",
    "hosted": "They offer a tool that the provider runs itself, such as a remote MCP server, and a replay would run "
    "it. Search the agent itself, with a policy for that tool.",
    "foreign": "A request holds {foreign}, which cannot be sent again from a log. Search the agent itself.",
    "reply": "The reply to a call was not recorded.",
    "failed": "Each of their calls failed, so there is no reply to compare with.",
    "long": f"They have more than the limit of {MAX_CALLS:,} calls. Check that a session's id names one conversation.",
}


class _Trace(NamedTuple):
    root: Root
    calls: list[LoggedCall]


def group(spans: list[Span], format: LogFormat) -> list[LoggedRun]:
    """The runs in `spans`, which it empties as it goes, so that a call is never held twice."""
    reader = _Reader(format)
    sessions = _sessions(spans)
    # A trace that asked no model is a health check or the like, unless the export has left out every call.
    has_calls = any(span.is_call for traces in sessions.values() for trace in traces for span in trace)
    named = {}
    for name in list(sessions):
        read = map(reader.trace, sessions.pop(name))
        if traces := [trace for trace in read if (trace.calls if has_calls else trace.root.input is not None)]:
            named[name] = traces
    examples = examples_in([call for trace in traces for call in trace.calls] for traces in named.values())
    runs = [_run(name, named.pop(name), examples) for name in list(named)]
    _mark_unlogged_tools([call for run in runs for call in run.calls])
    for run in runs:
        gaps = {"long" if len(run.calls) > MAX_CALLS else call.gap for call in run.calls} or {"calls"}
        if gap := next((gap for gap in _GAPS if gap in gaps), None):
            setting = format.settings.get("content" if gap == "reply" else gap, "")
            foreign = next((part for call in run.calls for part in call.request.foreign), "")
            run.missing = f"{_GAPS[gap].format(foreign=foreign)} {setting}".strip()
    return runs


def _sessions(spans: list[Span]) -> dict[str, list[list[Span]]]:
    """Each run's traces, and each trace's spans, all in the order in which they began."""
    spans.sort(key=lambda span: span.started_at)
    by_id = {span.id: span for span in spans if span.id}
    traces: dict[str, dict[object, Span]] = defaultdict(dict)
    for number, span in enumerate(spans):
        *_, top = [span] if span.trace else _lineage(span, by_id)
        traces[top.trace or top.parent][span.id or number] = span  # exports that overlap have a span twice
    spans.clear()
    sessions = defaultdict(list)
    for name, trace in traces.items():
        sessions[next((span.session for span in trace.values() if span.session), name)].append(list(trace.values()))
    return sessions


def _lineage(span: Span, by_id: dict[str, Span]) -> Iterator[Span]:
    """The span, its parent and so on. The number is bounded, since a damaged log may hold a cycle."""
    for _ in range(200):
        yield span
        if (parent := by_id.get(span.parent)) is None:
            return
        span = parent


class _Reader:
    """Reads traces. Each call repeats its conversation so far, so equal turns and tools are made to share memory."""

    def __init__(self, format: LogFormat) -> None:
        self._format = format
        self._shared: dict[bytes, Any] = {}

    def trace(self, spans: Sequence[Span]) -> _Trace:
        by_id = {span.id: span for span in spans if span.id}
        read = [(span, self._calls(span, by_id)) for span in spans if span.is_call]
        # A framework's span of a call may hold the SDK's span of the same call. The inner one is closer to the wire.
        usable = {span.id for span, calls in read if not any(call.gap for call in calls)}
        repeats = set()
        for span, _ in read:
            if outer := next((each for each in _lineage(span, by_id) if each.is_call and each is not span), None):
                repeats.add(span.id if outer.id in usable and span.id not in usable else outer.id)
        calls = [call for span, calls in read if span.id not in repeats for call in calls]
        return _Trace(self._root(spans, by_id), calls)

    def _root(self, spans: Sequence[Span], by_id: dict[str, Span]) -> Root:
        """The input and output of the outermost span that has them, if all the calls were made beneath it."""
        lineages = [{each.id for each in _lineage(span, by_id)} for span in spans if span.is_call]
        tags: dict[str, str] = {}
        outermost = sorted((span for span in spans if span.fields), key=lambda span: bool(span.parent))
        for span in outermost:
            if span.is_call and not span.parent and not tags:
                tags = dict(self._format.root(marshal.loads(span.fields)).tags)
            elif not span.is_call and (not span.parent or all(span.id in each for each in lineages)):
                root = self._format.root(marshal.loads(span.fields))
                tags |= root.tags
                if root.input is not None:
                    return root._replace(tags=tags)
        return Root(tags=tags)

    def _calls(self, span: Span, by_id: dict[str, Span]) -> list[LoggedCall]:
        calls = self._format.calls(marshal.loads(span.fields))
        is_cut = any(mark in span.fields for mark in self._format.cuts)
        agent = next((each.agent for each in _lineage(span, by_id) if each.agent), "")
        # The calls of a whole conversation have the same objects as their turns, and the last call has them all.
        turns = [self._share(turn) for turn in calls[-1].request.turns]
        tools = self._share(calls[-1].request.tools)
        for call in calls:
            request = call.request
            request.turns, request.tools = turns[: len(request.turns)], tools
            call.started_at, call.agent = span.started_at, agent
            if call.gap != "failed":
                call.gap = "cut" if is_cut else call.gap or _unsendable(request)
        return calls

    def _share(self, value: T) -> T:
        key = hashlib.blake2b(repr(value).encode(errors="replace"), digest_size=16).digest()
        shared: T = self._shared.setdefault(key, value)
        return shared


def _unsendable(request: Conversation) -> Gap | None:
    if any(tool.hosted for tool in request.tools):
        return "hosted"
    # Some logs drop the id by which a request continues an earlier response, and keep only the new turns.
    if next((not turn.calls for turn in request.turns if turn.calls or turn.results), False):
        request.foreign.append("a tool's result without the call that it answers")
    return "foreign" if request.foreign else None


def _run(name: str, traces: Sequence[_Trace], examples: Set[Hashable]) -> LoggedRun:
    every = [call for trace in traces for call in trace.calls]
    # A call that failed was tried again.
    calls = calls_made([call for call in every if call.gap != "failed"], examples) or every
    opening, closing = traces[0].root, traces[-1].root
    in_first = set(map(id, traces[0].calls))
    first = [call for call in calls if id(call) in in_first] or calls
    if opening.input is None:
        first = first[: next((i for i, call in enumerate(first) if i and _opens_a_turn(call, first[0])), len(first))]
    given = _opening(calls[0].request) if opening.input is None else opening.input
    output = _said(calls) if closing.output is None else closing.output
    first_output = _said(first) if opening.output is None else opening.output
    tags = {key: value for trace in traces for key, value in trace.root.tags.items() if key not in SESSION_KEYS}
    return LoggedRun(name, given, output, tuple(calls), tags, None, first_output, len(first))


def _opens_a_turn(call: LoggedCall, opening: LoggedCall) -> bool:
    """Whether the user has said something more since the call `opening`."""

    def said(each: LoggedCall) -> int:
        return sum(turn.role == "user" and not turn.results for turn in each.request.turns)

    return said(call) > said(opening) and any(
        turn.role == "assistant" and not turn.calls for turn in call.request.turns
    )


def _said(calls: Sequence[LoggedCall]) -> str | None:
    return next((call.reply.text for call in reversed(calls) if call.reply and call.reply.text), None)


def _opening(request: Conversation) -> Any:
    """The user's first message. If there is more to it than one text, the messages in Chat Completions' form."""
    turns = [turn for turn in request.turns if turn.role != "system"]
    turns = turns[next((i for i, turn in enumerate(turns) if turn.role == "user"), len(turns)) :]
    if len(turns) == 1 and all(isinstance(part, str) for part in turns[0].content):
        return turns[0].text or None
    try:
        return write_request(Conversation(turns), "-")["messages"] if turns else request.system or None
    except Unsendable:
        return turns[0].text or None


def _mark_unlogged_tools(calls: Sequence[LoggedCall]) -> None:
    """A call that used a tool shows that it was offered one. So were the other calls with its prompt, used or not."""

    def lacks_tools(call: LoggedCall) -> bool:
        schemas = {tool.name: tool.schema for tool in call.request.tools}
        used = call.reply.calls if call.reply else ()
        # Some instrumentations record a tool's name and leave out its parameters.
        return bool(used) and (not schemas or any(schemas.get(each.name) == {} and each.parsed() for each in used))

    # Where no tool is recorded at all, a result in the context is evidence too.
    none_logged = not any(call.request.tools for call in calls)
    lacking = {
        (prompt_of(call), bool(call.request.tools))
        for call in calls
        if lacks_tools(call) or (none_logged and any(turn.calls for turn in call.request.turns))
    }
    for call in calls:
        if call.gap is None and (prompt_of(call), bool(call.request.tools)) in lacking:
            call.gap = "tools"
