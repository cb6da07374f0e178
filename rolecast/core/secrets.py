"""The one definition of a credential, and the masking that keeps credentials out of stores, logs and reports.

A credential is known in one of three ways: by the name that it is kept under, by its shape, or by its value, once it
has been seen in the environment or on a request.
"""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from itertools import repeat
from operator import call, methodcaller
from typing import Any

MASK = "[redacted]"
_SHORTEST = 8  # a placeholder key such as "none" is an ordinary word too
_SHORTEST_PASSWORD = 6
_MOST_REMEMBERED = 1_024  # of each kind, since tokens rotate, and each input may hold its own

# Stored versions and keys depend on this pattern, so it must never change.
_NAME = re.compile(
    r"(api_?key|secret|password|credentials?|authorization|(access|auth|api|secret|session)_?(token|key))\)?$", re.I
)
# In code these endings are ambiguous, as in `STOP_TOKEN`. On a request or in the environment they are not.
_FIELD_ENDING = re.compile(r"(?<!idempotency)(^|_)(auth|key|token|sig|signature)$")
_VARIABLE_ENDING = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_ID)?$", re.I)

# The shapes also match JSON as it is sent, where a key may follow an escape such as \t, and a quote ends a URL.
_START = r"(?:\b|(?<=\\[nrt])|(?<=\\u\w{4}))"
_RELEASED_SHAPES = re.compile(
    _START + r"(?:sk-[\w-]{16,}|AIza[\w-]{30,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b)"
    r"|(?<=Bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*|(?<=[?&]key=)[\w-]{12,}"
    r'|(?<=://)[^/\s:@"\\]+:[^/\s@"]+(?=@)'
)
_SHAPES = re.compile(
    _RELEASED_SHAPES.pattern + rf"|{_START}(?:gsk_|sk_(?:live_|test_)?|hf_|xai-|ghp_)[A-Za-z0-9]{{20,}}"
    r'|(?<=bearer )(?=[\w.~+/-]*\d)[\w.~+/-]{12,}=*|(?<=[?&]api_key=)[\w-]{12,}|(?<=://:)[^/\s@"]+(?=@)'
    r'|(?<=:\\/\\/)[^/\s:@"\\]*:[^/\s@"]+(?=@)'
)
# Text that has a shape above also matches one of these. Each starts with one fixed and uncommon character, which `re`
# finds so quickly that all of them together take a small part of the time that `_SHAPES` does.
_CLUES = (
    r'-(?:(?<=sk-)|(?<=xai-))[^\s"]{16}',
    r'_(?:(?<=sk_|hf_)|(?<=ghp_))[^\s"]{20}',
    r'A(?:Iza|[KS]IA)[^\s"]{16}',
    r'=(?<=key=)[^\s"]{12}',
    r'Bearer [^\s"]{12}',
    r'bearer [^\s"]{12}',
    r':(?://|\\/\\/)[^/\s@"]+@',
)
_TEXT_CLUES = tuple(re.compile(clue).search for clue in _CLUES)
_BYTE_CLUES = tuple(re.compile(clue.encode()).search for clue in _CLUES)

# Words as a person types them, such as lm-studio, EMPTY or token-abc123. No provider issues such a key.
_WORD = r"(?:[A-Z]?[a-z]{1,12}|[A-Z]{1,12}|(?=\d))\d{0,6}"
_TYPED = re.compile(rf"<?{_WORD}(?:[-_. ]{_WORD}){{0,6}}>?")
_STAND_IN = re.compile(
    r"(?<![a-z])(any|anything|dummy|fake|placeholder|unused|empty|none|no|not|your|local|localhost|ollama|vllm|studio"
    r"|changeme|abc123)(?![a-z])",
    re.IGNORECASE,
)
_CHOSEN = re.compile("secret|passw", re.IGNORECASE)
# What documentation writes in a URL where the password goes. Masking these everywhere would alter ordinary text.
_EXAMPLE_PASSWORD = re.compile(r"password|passwd|secret|example|postgres|changeme|\*+|[<\[{$].*[>\]}]", re.IGNORECASE)


def names_credential(name: str) -> bool:
    """Whether a variable, attribute or parameter with this name holds a credential."""
    return bool(_NAME.search(name))


def is_secret_setting(name: str) -> bool:
    """Whether a candidate's setting with this name may hold a credential, as its HTTP headers may."""
    return name.lower() in ("key", "token") or name.endswith("headers") or names_credential(name.replace("-", "_"))


def carries_credential(field: str) -> bool:
    """Whether an HTTP header or a URL's query parameter with this name holds a credential."""
    name = field.lower().replace("-", "_")
    return names_credential(name) or bool(_FIELD_ENDING.search(name))


def looks_like_key(text: str) -> bool:
    """Whether `text` has something in it that is shaped like a key, a bearer token or a URL's password."""
    return _has_clue(text) and bool(_SHAPES.search(text))


def credentials_in(text: str) -> set[str]:
    """The keys, bearer tokens and URL passwords in `text`, each without the words that give it its shape."""
    if not _has_clue(text):
        return set()
    values = (found.split(":", 1)[-1] for found in _SHAPES.findall(text))
    return {value for value in values if len(value) >= _SHORTEST_PASSWORD and not _EXAMPLE_PASSWORD.fullmatch(value)}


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


def redacted(data: Any, redact: Callable[[str], str]) -> Any:
    """A copy of parsed JSON, with `redact` applied to each key and each string."""
    if isinstance(data, dict):
        return {redact(key): redacted(item, redact) for key, item in data.items()}
    if isinstance(data, list):
        return [redacted(item, redact) for item in data]
    return redact(data) if isinstance(data, str) else data


class Secrets:
    """The credentials in the environment and those seen on requests, plus anything shaped like a key.

    A placeholder is no secret, unless `placeholders` is true: masking it would alter labels and outputs.
    With `released`, only the shapes that the first releases knew are masked, as stored digests depend on them.
    The `clues` are quick tests: data for which none of them is true holds no credential.
    """

    def __init__(self, environ: Mapping[str, str], *, placeholders: bool = False, released: bool = False) -> None:
        self._lock = threading.Lock()
        self._shapes = _RELEASED_SHAPES if released else _SHAPES
        self._fixed = _spellings(
            value
            for name, value in environ.items()
            if _is_credential_variable(name, value) and (placeholders or is_real(value, name))
        )
        self._sent: dict[str, set[str]] = {}  # each with its spellings
        self._repeated: dict[str, set[str]] = {}
        self._known: tuple[str, ...] = ()
        self._known_bytes: tuple[bytes, ...] = ()
        self.clues: tuple[Callable[[bytes], object], ...] = ()
        self._index()

    def add(self, secret: str) -> None:
        """Remember the credential that a request is sent with, unless it is a placeholder."""
        if secret not in self._sent and is_real(secret):
            self._keep(self._sent, [secret])

    def remember(self, secrets: Iterable[str]) -> None:
        """Remember credentials that a model has repeated from its input."""
        self._keep(self._repeated, secrets)

    def found_in(self, data: bytes) -> bool:
        """Whether `data` holds a credential that is known by value."""
        return any(map(data.__contains__, self._known_bytes))

    def may_be_in(self, data: bytes) -> bool:
        """Whether `data` holds a credential, known by its value or by its shape."""
        return self.found_in(data) or looks_like_key(data.decode(errors="replace"))

    def redact(self, text: str) -> str:
        """`text` with each credential masked."""
        if len(text) < _SHORTEST_PASSWORD:
            return text
        for secret in self._known:
            if secret in text:
                text = text.replace(secret, MASK)
        return self._shapes.sub(MASK, text) if _has_clue(text) else text

    def _keep(self, kept: dict[str, set[str]], secrets: Iterable[str]) -> None:
        with self._lock:
            if new := {secret: _spellings([secret]) for secret in secrets if secret not in kept}:
                kept.update(new)
                for oldest in list(kept)[:-_MOST_REMEMBERED]:
                    del kept[oldest]
                self._index()

    def _index(self) -> None:
        """Longest first, so that a credential which holds another is masked whole."""
        known = self._fixed.union(*self._sent.values(), *self._repeated.values())
        self._known = tuple(sorted(known, key=len, reverse=True))
        self._known_bytes = tuple(secret.encode(errors="replace") for secret in self._known)
        self.clues = (*(methodcaller("__contains__", secret) for secret in self._known_bytes), *_BYTE_CLUES)


def _has_clue(text: str) -> bool:
    return any(map(call, _TEXT_CLUES, repeat(text)))


def _is_credential_variable(name: str, value: str) -> bool:
    if name.upper().endswith("KEY") and "API" not in name.upper():  # SORT_KEY=question is none
        return len(value) >= 2 * _SHORTEST
    return bool(_VARIABLE_ENDING.search(name)) and len(value) >= _SHORTEST


def _spellings(secrets: Iterable[str]) -> set[str]:
    """Each as it is, in JSON, and in JSON within JSON, as a tool's arguments are."""
    found = set(secrets)
    for _ in range(2):
        found |= {json.dumps(text, ensure_ascii=escaped)[1:-1] for text in found for escaped in (True, False)}
    return found
