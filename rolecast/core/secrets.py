"""Keeps credentials out of whatever is stored, logged or reported."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Iterable, Mapping

MASK = "[redacted]"
_SHORTEST = 8  # a placeholder key such as "none" is an ordinary word too
_MOST = 256
_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_ID)?$", re.IGNORECASE)
# These also read JSON as it is sent, where a key may follow an escape such as \t, and a quote ends a URL.
_SHAPES = re.compile(
    r"(?:\b|(?<=\\[nrt])|(?<=\\u\w{4}))(?:sk-[\w-]{16,}|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)"
    r"|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*|(?<=[?&]key=)[\w-]{12,}"
    r'|(?<=://)[^/\s:@"\\]+:[^/\s@"]+(?=@)'
)
_CLUES = ("sk-", "AIza", "AKIA", "ASIA", "Bearer ", "key=", "://")
# Words as a person types them, such as lm-studio, EMPTY or token-abc123. No provider issues such a key.
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12}|(?=\d))\d{0,6}"
_TYPED = re.compile(rf"<?{_WORD}(?:[-_. ]{_WORD}){{0,6}}>?")
_STAND_IN = re.compile(
    r"(?<![a-z])(any|anything|dummy|fake|placeholder|unused|empty|none|no|not|your|local|localhost|ollama|vllm|studio"
    r"|changeme|abc123)(?![a-z])",
    re.IGNORECASE,
)
_CHOSEN = re.compile("secret|passw", re.IGNORECASE)


def is_real(value: str, name: str = "") -> bool:
    """Whether the credential under `name` could guard anything. Local servers take any key, so people type a word.

    People choose their passwords too, so a short phrase counts as a placeholder only where a key is expected.
    """
    if len(value) < _SHORTEST:
        return False
    if not _TYPED.fullmatch(value) or _CHOSEN.search(value):
        return True
    if _STAND_IN.search(value):
        return False
    return len(value) >= 2 * _SHORTEST or any(map(str.isdigit, value)) or bool(_CHOSEN.search(name))


def _is_credential(name: str, value: str) -> bool:
    if name.upper().endswith("KEY") and "API" not in name.upper():  # SORT_KEY=question is none
        return len(value) >= 2 * _SHORTEST
    return bool(_SECRET_NAME.search(name)) and len(value) >= _SHORTEST


def _spellings(secrets: Iterable[str]) -> tuple[str, ...]:
    """Longest first: each as it is, in JSON, and in JSON within JSON, as a tool's arguments are."""
    found = set(secrets)
    for _ in range(2):
        found |= {json.dumps(text, ensure_ascii=escaped)[1:-1] for text in found for escaped in (True, False)}
    return tuple(sorted(found, key=len, reverse=True))


class Secrets:
    """The credentials in the environment and those seen on requests, plus anything shaped like a key.

    A placeholder is no secret, unless `placeholders` is true: masking it would alter labels and outputs.
    """

    def __init__(self, environ: Mapping[str, str], *, placeholders: bool = False) -> None:
        self._lock = threading.Lock()
        self._fixed = {
            value
            for name, value in environ.items()
            if _is_credential(name, value) and (placeholders or is_real(value, name))
        }
        self._seen: tuple[str, ...] = ()
        self._known = _spellings(self._fixed)

    def add(self, secret: str) -> None:
        """Remember a credential. Only the latest few hundred are kept, since tokens rotate."""
        if secret not in self._known and is_real(secret):
            with self._lock:
                self._seen = (*self._seen[-_MOST:], secret)
                self._known = _spellings([*self._fixed, *self._seen])

    def found_in(self, data: bytes) -> bool:
        """Whether `data` holds a credential that is known by value."""
        return any(secret.encode(errors="replace") in data for secret in self._known)

    def may_be_in(self, data: bytes) -> bool:
        """A quick look: false only where there is nothing to mask."""
        return self.found_in(data) or any(clue.encode() in data for clue in _CLUES)

    def redact(self, text: str) -> str:
        """`text` with each credential masked."""
        if len(text) < _SHORTEST:
            return text
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, MASK)
        for clue in _CLUES:
            if clue in text:
                return _SHAPES.sub(MASK, text)
        return text
