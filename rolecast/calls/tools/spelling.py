"""Keeps a `hold` in force when its name is written slightly wrong.

Such a name fits no tool, which would leave the tool that was meant to a pattern such as `"*": "read"`, and let it run.
"""

from __future__ import annotations

import difflib
import re

_NAMESPACE = re.compile(r".*(?:__|[.:/])")  # as in the names that frameworks give to an MCP server's tools
_ALIKE = 0.8  # difflib's ratio for one wrong letter in five
_ADDRESS = re.compile(r"(?:(\w+|\*)\s+)?(?:https?://)?([^/\s?]*)([^?\s]*)\S*", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"(?<=/)(?:\{[^/]*\}|<[^/]*>|:\w+)")


def may_mean(written: str, tool: str) -> bool:
    """Whether a policy's name looks like a slip for the tool's: in case, punctuation, a namespace or one letter."""
    ours, theirs = _letters(written), _letters(tool)
    if ours in (theirs, _letters(_NAMESPACE.sub("", tool))):
        return True
    # Tools that differ only in their first letter or in a number, as get_ and set_ do, are different tools.
    if ours[:1] != theirs[:1] or re.findall(r"\d+", ours) != re.findall(r"\d+", theirs):
        return False
    matcher = difflib.SequenceMatcher(None, ours, theirs)
    shared = sum(block.size for block in matcher.get_matching_blocks())
    return shared >= max(len(ours), len(theirs)) - 1 and matcher.ratio() >= _ALIKE


def requests_meant(written: str) -> list[str]:
    """The patterns for HTTP requests that a name stands for, if it is written like a URL or a route."""
    found = _ADDRESS.fullmatch(written)
    if found is None or not (found[3] or (found[1] and not written.endswith("*"))):
        return []
    method, host, path = found.groups()
    host = re.sub(r":(?:80|443)\Z", "", host.lower())
    start = f"{(method or '*').upper()} {host or '*'}"
    bare = _PLACEHOLDER.sub("*", path).rstrip("/")
    return [start + bare, f"{start}{bare}/"] if path else [f"{start}/*"]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
