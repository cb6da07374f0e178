"""Keeps as many whole runs of a log as fit in a given memory, chosen at random.

Each run has a fixed number from 0 to 1, a hash of its name, and is kept if that is below a limit. The limit starts at 1
and falls whenever memory is full. So every run has the same chance, wherever its spans stand in the file and however
large they are, and the same file always gives the same sample, which lets a search resume.
"""

from __future__ import annotations

import hashlib
import marshal
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rolecast.core.errors import ConfigError
from rolecast.logs.formats.span import MAX_CALLS, Span

_SHRINK = 0.85
_CALL_BYTES = 2_000  # what a call's objects take beside its text, once it has been read
_SPAN_BYTES = 500
_TURN_BYTES = 600


class SampledSpans(NamedTuple):
    """`share` of a log's runs. The `fields` of each span are marshalled, which keeps them small and of known size."""

    spans: list[Span]
    share: float


def sample(read: Callable[[], Iterable[Span]], max_bytes: float) -> SampledSpans:
    """The spans of some whole runs. `read` goes through the log, and is called again only if that is needed."""
    kept = _Kept(max_bytes)
    in_sessions: set[bool] = set()
    traceless = False
    for span in read():
        in_sessions.add(bool(span.session))
        traceless = traceless or not span.trace
        # A span that names a session is also kept by its trace, to tell the trace's other spans where they belong.
        kept.offer(span, min(_draw(span.trace), _draw(span.session)) if span.session else _draw(span.trace))
        if traceless and kept.limit < 1:
            raise ConfigError(
                "The log is too large to hold, and has no trace ids to sample it by. Export trace_id too."
            )
    if kept.limit == 1:
        return SampledSpans(kept.spans, 1.0)
    runs = {span.trace: span.trace for span in kept.spans} | {s.trace: s.session for s in kept.spans if s.session}
    draws = {trace: draw for trace, run in runs.items() if (draw := _draw(run)) < kept.limit}
    if len(in_sessions) == 1:
        return SampledSpans([span for span in kept.spans if span.trace in draws], kept.limit)
    # Often only a trace's root names the session, and it comes last, when the trace's calls have been passed over.
    kept = _Kept(max_bytes, kept.limit)
    for span in read():
        kept.offer(span, draws.get(span.trace, 1.0))
    return SampledSpans(kept.spans, kept.limit)


class _Kept:
    def __init__(self, max_bytes: float, limit: float = 1.0) -> None:
        self.limit = limit
        self._max_bytes = max_bytes
        self._bytes = 0
        self._entries: list[tuple[float, int, Span]] = []

    @property
    def spans(self) -> list[Span]:
        return [span for _, _, span in self._entries]

    def offer(self, span: Span, draw: float) -> None:
        if draw >= self.limit:
            return
        fields = None if span.fields is None else marshal.dumps(span.fields)
        size = len(fields or b"") + (_CALL_BYTES if span.is_call else _SPAN_BYTES)
        size += span.turns * (_TURN_BYTES + 2 * min(span.turns, 2 * MAX_CALLS))  # each call lists the turns before it
        self._entries.append((draw, size, span._replace(fields=fields)))
        self._bytes += size
        while self._bytes > self._max_bytes:
            self.limit *= _SHRINK
            self._entries = [entry for entry in self._entries if entry[0] < self.limit]
            self._bytes = sum(size for _, size, _ in self._entries)


def _draw(name: str) -> float:
    digest = hashlib.blake2b(name.encode(errors="replace"), digest_size=6).digest()
    return (int.from_bytes(digest) + 0.5) / 2**48
