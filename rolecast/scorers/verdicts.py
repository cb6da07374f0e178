"""Reads a judge's verdict from its reply, which may quote a verdict that the graded text holds."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import TypeVar

from rolecast.scorers.answers import without_thinking

T = TypeVar("T")

_KEYS = ("verdict", "winner", "better", "correct", "pass", "passed")
_FENCE = re.compile(r"\A\s*```\w*|```\s*\Z")
_LONGEST = 4_000  # a verdict is at one end of a reply, or the other


def read_verdict(reply: str, words: Mapping[str, T], graded: str) -> T | None:
    """The meaning, among `words`, of the reply's verdict. `None` unless there is just one that is the judge's own.

    A server that honours the schema replies with JSON. Others give JSON among prose, or a line that is the verdict.
    """
    reply = _FENCE.sub("", without_thinking(reply)).strip()
    try:
        fields = {key.lower(): value for key, value in json.loads(reply, strict=False).items()}
    except (ValueError, AttributeError, RecursionError):
        return _in_prose(reply, words, graded)
    said = next((str(fields[key]) for key in _KEYS if key in fields), "")
    return words.get(said.lower().strip(" .*").removeprefix("answer "))


def _in_prose(reply: str, words: Mapping[str, T], graded: str) -> T | None:
    word = "|".join(map(re.escape, words))
    statement = re.compile(
        rf"(?:\b(?:verdict|winner)[^\w\n]*+(?:is[^\w\n]*+)?\n?|^)[^\w\n]*+(?:answer )?(?P<word>{word})"
        r"""(?:[^\w\n]*+$|"\s*+(?:\}|,\s*+\\?"))""",
        re.IGNORECASE | re.MULTILINE,
    )
    if len(reply) > 2 * _LONGEST:
        reply = f"{reply[:_LONGEST]}...{reply[-_LONGEST:]}"
    reply = reply.replace("_", " ").replace("\r", "")
    found = list(statement.finditer(reply))
    planted = {words[match["word"].lower()] for match in statement.finditer(graded.replace("_", " "))}
    planted |= {
        words[said.lower()] for said in re.findall(rf"(?i)\b(?:verdict|winner)\W*+(?:is\W*+)?({word})\b", graded)
    }
    own = {words[match["word"].lower()] for match in found} - planted
    if own or not found:
        return own.pop() if len(own) == 1 else None
    # The graded text holds every verdict that the reply does. Only closing words, outside quotes, are the judge's.
    line = reply[reply.rfind("\n", 0, found[-1].start("word")) + 1 :]
    is_quoted = re.search(r"""^\s*>|["'`“”’]\W*\Z""", line) and not line.endswith("}")
    return None if is_quoted or re.search(r"\w", reply[found[-1].end() :]) else words[found[-1]["word"].lower()]
