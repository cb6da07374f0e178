"""Which providers a program may reach, and the environment that sends its SDKs to the gateway instead. No I/O."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import httpx

from rolecast.core.errors import ConfigError


@dataclass(frozen=True, slots=True)
class _Provider:
    """The variables that its SDKs read, the usual one first, and where they call if none is set."""

    urls: tuple[str, ...]
    keys: tuple[str, ...]
    home: str | None = None


def _conventional(name: str, home: str | None = None) -> _Provider:
    prefix = name.upper()
    return _Provider((f"{prefix}_BASE_URL", f"{prefix}_API_BASE"), (f"{prefix}_API_KEY",), home)


_MAJOR = {
    "openai": _conventional("openai", "https://api.openai.com/v1"),
    "anthropic": _Provider(
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "https://api.anthropic.com",
    ),
    "gemini": _Provider(
        ("GOOGLE_GEMINI_BASE_URL",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        "https://generativelanguage.googleapis.com",
    ),
    "openrouter": _conventional("openrouter", "https://openrouter.ai/api/v1"),
    "azure": _Provider(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY")),
}
# Known only so that their keys are withheld, which leaves a program no way round the meter.
_MINOR = ("cerebras", "cohere", "deepseek", "fireworks", "groq", "mistral", "moonshot", "perplexity", "together", "xai")
_OTHER_KEYS = ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "CODEX_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
# These SDKs sign with a cloud's own credentials. Sent to the gateway, their calls fail aloud and do not go unmetered.
_UNSERVED = {
    "bedrock": ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
    "vertex": ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
}
_ALIASES = {"claude": "anthropic", "google": "gemini", "azure_openai": "azure"}
_SHORTEST_KEY = 12  # anything shorter is a placeholder, which may well be a word in another variable


@dataclass(frozen=True, slots=True)
class Upstream:
    """`origin` is None if the user has not configured it. `path` has no trailing slash."""

    origin: str | None
    path: str
    keys: tuple[str, ...] = field(default=(), repr=False)


class Upstreams:
    """Those in `given`; or with None, those whose base URL or key is in `environ`. Keys always come from `environ`."""

    def __init__(self, given: Mapping[str, str] | None, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._providers = _MAJOR | {n: _conventional(n) for n in (*_MINOR, *(given or ())) if n not in _MAJOR}
        self.by_name = {name: self._upstream(name, provider, given) for name, provider in self._providers.items()}

    @property
    def variables(self) -> set[str]:
        """The names of the variables that hold a provider's address or key."""
        return {name for provider in self._providers.values() for name in (*provider.urls, *provider.keys)}

    @property
    def settings(self) -> dict[str, str]:
        """The real environment, with each upstream's address in its usual variable: where a candidate is looked for."""
        known = {name: upstream for name, upstream in self.by_name.items() if upstream.origin is not None}
        return {**self._environ, **{self._providers[n].urls[0]: f"{u.origin}{u.path}" for n, u in known.items()}}

    def environment(self, gateway: str, token: str) -> dict[str, str]:
        """What the program gets: every base URL leads to `gateway`, and `token` stands wherever a key stood."""
        environ = {name: value for name, value in self._environ.items() if name not in _OTHER_KEYS}
        for name, provider in self._providers.items():
            upstream = self.by_name[name]
            keys = [variable for variable in provider.keys if self._value(variable)]
            for key, stand_in in zip(map(self._value, keys), stand_ins(token), strict=False):
                if len(key) >= _SHORTEST_KEY:
                    environ = {variable: value.replace(key, stand_in) for variable, value in environ.items()}
            # Some programs choose their provider by which keys are set, so one that is not configured gains none.
            if keys or upstream.origin is not None:
                environ |= zip(keys or provider.keys[:1], stand_ins(token), strict=False)
            if upstream.origin is not None or keys or name in _MAJOR:
                environ |= dict.fromkeys(provider.urls, f"{gateway}/{name}{upstream.path}")
        if self.by_name["azure"].origin and not self.by_name["openai"].origin:
            del environ["OPENAI_BASE_URL"]  # the npm SDK's Azure client would prefer it to its own endpoint
        environ |= {variable: f"{gateway}/{name}" for name, variables in _UNSERVED.items() for variable in variables}
        direct = environ.get("no_proxy") or environ.get("NO_PROXY")
        direct = direct if direct == "*" else ",".join(filter(None, (direct, "127.0.0.1")))
        return environ | {"no_proxy": direct, "NO_PROXY": direct}

    def _value(self, variable: str) -> str:
        return self._environ.get(variable, "").strip()

    def _upstream(self, name: str, provider: _Provider, given: Mapping[str, str] | None) -> Upstream:
        keys = tuple(filter(None, map(self._value, provider.keys)))
        if given is not None:
            source, url = f"The upstream {name!r}", given.get(name)
        else:
            source = next(filter(self._value, provider.urls), provider.urls[0])
            url = self._value(source) or (provider.home if keys else None)
        if url is None:
            return Upstream(None, urlsplit(provider.home or "").path)
        for variable in provider.keys:
            if not re.fullmatch(r"[ -~]*", self._value(variable)):
                raise ConfigError(f"{variable} holds a character that no key has. Copy the key again.")
        return Upstream(*_split(source, url), keys)


def usual_base_url(name: str, environ: Mapping[str, str]) -> str:
    """Where a major provider's own SDK would call in this environment. Raises a `ConfigError` for a bad address."""
    provider = _MAJOR[name]
    source = next((variable for variable in provider.urls if environ.get(variable, "").strip()), provider.urls[0])
    return "".join(_split(source, environ.get(source, "").strip() or provider.home or ""))


def stand_ins(token: str) -> tuple[str, ...]:
    """For a provider's first, second and third key, so that the gateway sends the one that the SDK chose."""
    return token, f"{token}-2", f"{token}-3"


def checked_upstreams(given: object) -> dict[str, str] | None:
    """The user's `upstreams`, with names in lower case. `Upstreams` checks the URLs."""
    if given is None:
        return None
    if not isinstance(given, Mapping) or not all(isinstance(part, str) for pair in given.items() for part in pair):
        raise ConfigError("upstreams must map a provider to its base URL, as in {'openai': 'https://host/v1'}.")
    for name in map(str.lower, given):
        if name in _MAJOR or name in _MINOR:
            continue
        if name in _UNSERVED:
            raise ConfigError(f"A command cannot use {name}'s own API. Give an OpenAI-compatible endpoint as 'openai'.")
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ConfigError("An upstream's name is a word, such as 'openai', and its value is the base URL.")
        if meant := _ALIASES.get(name) or next(iter(difflib.get_close_matches(name, _MAJOR, 1, 0.8)), None):
            raise ConfigError(f"Unknown upstream {name!r}. Did you mean {meant!r}? If not, choose a less similar name.")
    return {name.lower(): url.strip() for name, url in given.items()}


def _split(source: str, url: str) -> tuple[str, str]:
    """No message repeats the URL, which may hold a secret."""
    try:
        parts = httpx.URL(url)
        fits = parts.scheme in ("http", "https") and parts.host and 0 <= (parts.port or 0) < 65_536 and " " not in url
    except (httpx.InvalidURL, ValueError):
        fits = False
    if not fits:
        raise ConfigError(f"{source} must be a URL that begins with http:// or https://, as in https://host/v1.")
    if parts.userinfo or "?" in url or "#" in url:
        raise ConfigError(f"{source} must be a base URL with no password or query. A key belongs in the environment.")
    return f"{parts.scheme}://{parts.netloc.decode()}", parts.raw_path.decode().rstrip("/")
