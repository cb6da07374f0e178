"""Keeps credentials out of whatever is stored, logged or reported."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping

_MASK = "[redacted]"
_SHORTEST = 8  # a placeholder key such as "none" is an ordinary word too
_MOST = 256
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_ID)?$", re.IGNORECASE)
_SHAPES = re.compile(
    r"\bsk-[\w-]{16,}|\bAIza[\w-]{30,}|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*|(?<=[?&]key=)[\w-]{12,}|(?<=://)[^/\s:@]+:[^/\s@]+(?=@)"
)
_CLUES = ("sk-", "AIza", "AKIA", "ASIA", "Bearer ", "key=", "://")


def _is_secret(name: str, value: str) -> bool:
    if name.upper().endswith("KEY") and "API" not in name.upper():  # SORT_KEY=question is none
        return len(value) >= 2 * _SHORTEST
    return bool(_SECRET_NAME.search(name)) and len(value) >= _SHORTEST


class Secrets:
    """The credentials in the environment and those seen on requests, plus anything shaped like a key."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._fixed = tuple({value for name, value in environ.items() if _is_secret(name, value)})
        self._seen: tuple[str, ...] = ()
        self._known = tuple(sorted(self._fixed, key=len, reverse=True))

    def add(self, secret: str) -> None:
        """Remember a credential. Only the latest few hundred are kept, since tokens rotate."""
        if len(secret) >= _SHORTEST and secret not in self._known:
            with self._lock:
                self._seen = (*self._seen[-_MOST:], secret)
                self._known = tuple(sorted({*self._fixed, *self._seen}, key=len, reverse=True))

    def found_in(self, data: bytes) -> bool:
        """Whether `data` holds a credential that is known by value."""
        return any(secret.encode(errors="replace") in data for secret in self._known)

    def redact(self, text: str) -> str:
        """`text` with each credential masked."""
        if len(text) < _SHORTEST:
            return text
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, _MASK)
        for clue in _CLUES:
            if clue in text:
                return _SHAPES.sub(_MASK, text)
        return text
