"""Keeps a `hold` in force when its name is written wrong.

Such a name fits no tool, which would leave the tool that was meant to a pattern such as `"*": "read"`, and let it run.
A right name also fits no tool until the run reaches the role that has it, so only the names can tell the two apart.
"""

from __future__ import annotations

import difflib
import re

from rolecast.core.tools import Policy

_NAMESPACE = re.compile(r".*(?:__|[.:/])")  # as in the names that frameworks give to an MCP server's tools
_ALIKE = 0.8  # difflib's ratio for one wrong letter in five
_ADDRESS = re.compile(r"(?:(\w+|\*)\s+)?(?:https?://)?([^/\s?]*)([^?\s]*)\S*", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"(?<=/)(?:\{[^/]*\}|<[^/]*>|:\w+)")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
# The words in a tool's name that say whether it changes something. `refund` does, and `refund_status` does not.
_CHANGING_VERBS = {
    *("approve", "buy", "cancel", "create", "delete", "deploy", "edit", "insert", "modify", "pay", "publish"),
    *("remove", "reserve", "save", "send", "submit", "update", "upload", "write"),
}
_CHANGING = _CHANGING_VERBS | {"book", "charge", "purchase", "refund", "transfer"}  # these are nouns too
_HARMLESS = {
    *("calculate", "check", "estimate", "fetch", "find", "get", "list", "look", "lookup", "preview", "query", "read"),
    *("retrieve", "search", "show", "view", "details", "eligibility", "faq", "history", "info", "policy", "status"),
    *("agent", "agents", "handoff"),
}


def may_mean(written: str, tool: str, policy: Policy | None) -> bool:
    """Whether a held name that fits no tool may be meant for `tool`, to which a pattern gives `policy`."""
    if "*" not in written and _is_slip(written, tool):
        return True
    ours, theirs = _words(written), _words(tool)
    if not theirs or theirs[:2] == ["transfer", "to"] or (_HARMLESS & {*theirs} and theirs[0] not in _CHANGING_VERBS):
        return False
    if len(theirs) <= len(ours) and all(map(_is_slip, ours, theirs)):
        return True
    return bool(_CHANGING & {*theirs}) and (policy == "read" or _are_among(ours, theirs) or _are_among(theirs, ours))


def is_request(written: str) -> bool:
    """Whether a policy's name can only be that of an HTTP request."""
    return re.search(r"\s|://|^/|^[^/]*[.:][^/]*/", written) is not None


def requests_meant(written: str, method: str, address: str) -> list[str]:
    """The patterns for HTTP requests that a name stands for, if it is written like a URL, a host or a route.

    A method or a host that it leaves out is taken from the request at hand. A `*` in its place would make the pattern
    shorter, so that it would lose to one for the whole host.
    """
    if (parts := _address(written)) is None:
        return []
    own_method, host, path = parts
    start = f"{own_method or method} {host or address}"
    bare = path.rstrip("/")
    return [start + bare, f"{start}{bare}/"] if path else [f"{start}/*"]


def shared_part(written: str, request: str, policy: Policy | None) -> str | None:
    """The part of a request's name that suggests that a held name which does not fit it was meant for it.

    That is the end of its path, whatever its host, version and ids are. For a name with no path, it is the host.
    Another method counts only if the `policy` is `read`, as one may well let a PUT run and hold a DELETE.
    """
    ours, theirs = _address(written), _address(request)
    if ours is None or theirs is None or (ours[0] not in ("", theirs[0]) and policy != "read"):
        return None
    if not ours[2].strip("/*"):
        host = theirs[1].partition(":")[0]
        labels = [label for label in ours[1].partition(":")[0].split(".") if "*" not in label]
        return host if labels and _are_among(labels, host.split(".")) else None
    held, asked = ([part for part in path.split("/") if re.fullmatch(r"[^\d*]+", part)] for *_, path in (ours, theirs))
    return asked[-1] if held and _are_among(held, asked) and _is_slip(held[-1], asked[-1]) else None


def _address(written: str) -> tuple[str, str, str] | None:
    """The method, the host and the path in a name, each of which may be empty. `None` if it names no request."""
    if (found := _ADDRESS.fullmatch(written)) is None:
        return None
    method, host, path = found.groups("")
    if not path and (written.endswith("*") or not (method or re.search(r"[.:]|^localhost$", written))):
        return None
    return method.strip("*").upper(), re.sub(r":(?:80|443)\Z", "", host.lower()), _PLACEHOLDER.sub("*", path)


def _is_slip(written: str, tool: str) -> bool:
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


def _are_among(words: list[str], others: list[str]) -> bool:
    return all(any(_is_slip(word, other) for other in others) for word in words)


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(_NAMESPACE.sub("", name))]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
