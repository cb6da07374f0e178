"""Finds the conversations in a log whose records do not name theirs.

A request continues another if it begins with that one's messages and reply. Without this, each step of a long
conversation would be a row of its own, and one wrong action would be lost among many good steps.
"""

from __future__ import annotations

from rolecast.logs.runs import LoggedCall
from rolecast.providers import Turn

_REMEMBERED = 50_000  # a conversation is forgotten after this many records of others


class Linker:
    """Is shown a log's calls from the oldest to the newest, or the other way round. Its memory is bounded."""

    def __init__(self) -> None:
        self._recent: dict[int, list[str]] = {}
        self._older: dict[int, list[str]] = {}

    def run_of(self, call: LoggedCall, name: str) -> str:
        """The run that `call` shares with an earlier record, or else `name`, which is that of its own record.

        If an earlier record had the same `name`, that is the id of a real session, and is not overruled.
        """
        turns = [turn for turn in call.request.turns if turn.role != "system"]
        if call.reply:
            turns.append(call.reply.turn)
        keys = list(map(_key, turns))
        has_reply = bool(turns) and turns[-1].role == "assistant"
        last = max((i for i, turn in enumerate(turns[:-1]) if turn.role == "assistant"), default=0)
        # The record before this one ended with the model's last turn, or just before it if replies are not logged.
        before, whole = tuple(keys[: last + has_reply]), tuple(keys)
        known = self._take(("named", name))
        earlier = self._take(("ends", before)) if last and not known else None
        later = None if known or earlier else self._take(("begins", whole))
        run = known or earlier or later or name
        self._put(("named", name), run)
        if call.gap != "failed" and not later:
            self._put(("ends", whole), run)
        if last and not earlier and not known:
            self._put(("begins", before), run)
        return run

    def _take(self, key: object) -> str | None:
        waiting = self._recent.get(hash(key)) or self._older.get(hash(key))
        return waiting.pop() if waiting else None

    def _put(self, key: object, run: str) -> None:
        if len(self._recent) >= 2 * _REMEMBERED:
            self._older, self._recent = self._recent, {}
        self._recent.setdefault(hash(key), []).append(run)


def _key(turn: Turn) -> int:
    return hash((turn.role, turn.text.strip(), *(call.name for call in turn.calls), *(r.text for r in turn.results)))
