"""Where a candidate is reached, and with which key. A key goes only to its own provider."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from rolecast.core.choice import Choice
from rolecast.providers.anthropic import MESSAGES
from rolecast.providers.draft import Unsendable
from rolecast.providers.gemini import CONTENTS
from rolecast.providers.openai import CHAT, RESPONSES
from rolecast.providers.profiles import profile_of
from rolecast.providers.request import WireFormat


@dataclass(frozen=True, slots=True)
class _Maker:
    """A maker's own API, and the variables that its SDK reads."""

    address: str
    address_variable: str
    key_variables: tuple[str, ...]


_MAKERS = {
    "openai": _Maker("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "anthropic": _Maker(
        "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    ),
    "gemini": _Maker(
        "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    ),
}
_OWN_API = re.compile(
    r"https?://(?:(?P<openai>(?:\w+\.)?api\.openai\.com)|(?P<anthropic>api\.anthropic\.com)"
    r"|(?P<gemini>generativelanguage\.googleapis\.com))(?::443)?(?:/|$)",
    re.IGNORECASE,
)
_VERSION = re.compile(r"/v1(?:alpha|beta)?$")
_ENDPOINT = re.compile(r"/(?:chat/completions|completions|responses)|(?:/v1\w*)?/(?:messages|models/|interactions)")
_KEY = re.compile(r"[!-~]+")
_OPENAI_ACCOUNT = (("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID"))
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


@dataclass(frozen=True, slots=True)
class Destination:
    """The API of `provider` at `address`. With `chat_only` it is some server that speaks Chat Completions."""

    provider: str
    address: str
    chat_only: bool = False

    def serves(self, url: str, wire: WireFormat) -> bool:
        """Whether the agent's request already goes here, so that its own credentials are the right ones."""
        if wire.maker != self.provider or not url.startswith(self.address):
            return False
        return _ENDPOINT.match(url, len(self.address)) is not None

    def url(self, wire: WireFormat, model: str, streamed: bool) -> str:
        if wire in (CHAT, RESPONSES):
            return f"{self.address}/{'chat/completions' if wire is CHAT else 'responses'}"
        # These two SDKs add the version themselves, but people often write it into the address.
        if wire is MESSAGES:
            return f"{self.address.removesuffix('/v1')}/v1/messages"
        assert wire is CONTENTS
        root = self.address if _VERSION.search(self.address) else f"{self.address}/v1beta"
        verb = "streamGenerateContent?alt=sse" if streamed else "generateContent"
        return f"{root}/models/{quote(model.removeprefix('models/'), safe='')}:{verb}"

    def headers(self, choice: Choice, environ: Mapping[str, str]) -> dict[str, str]:
        """All that a request needs here. Raises `Unsendable` if the key is missing."""
        headers = {"content-type": "application/json"}
        if self.provider == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        variables = (choice.api_key_env,) if choice.api_key_env else _MAKERS[self.provider].key_variables
        if not choice.api_key_env and self._only_borrows_the_format(choice, environ):
            return headers
        variable, key = find_key(choice, variables, environ)
        if self.provider == "openai" and not choice.api_key_env:
            headers |= openai_account(environ)
        if self.provider == "openai" or variable == "ANTHROPIC_AUTH_TOKEN":
            return headers | {"authorization": f"Bearer {key}"}
        return headers | {"x-api-key" if self.provider == "anthropic" else "x-goog-api-key": key}

    def _only_borrows_the_format(self, choice: Choice, environ: Mapping[str, str]) -> bool:
        """Whether this is someone else's server, which has no claim to the provider's key."""
        if _same_origin(self.address, usual(self.provider, environ)):
            return False
        return self.chat_only or "/" in choice.model or profile_of(choice.model).maker != self.provider


def maker_at(url: str) -> str | None:
    """The maker whose own API `url` belongs to."""
    found = _OWN_API.match(url)
    return found.lastgroup if found else None


def destination(choice: Choice, called: str, environ: Mapping[str, str]) -> Destination | None:
    """Where `choice` lives, or `None` if at the URL that the agent `called`."""
    if choice.base_url:
        provider = choice.provider or "openai"
        return Destination(provider, choice.base_url, chat_only=provider == "openai")
    if choice.provider:
        return Destination(choice.provider, usual(choice.provider, environ))
    maker = profile_of(choice.model).maker
    if maker and maker_at(called) not in (None, maker):
        return Destination(maker, usual(maker, environ))
    return None


def usual(provider: str, environ: Mapping[str, str]) -> str:
    """The address that the provider's SDK would call."""
    maker = _MAKERS[provider]
    address = environ.get(maker.address_variable, "").strip().rstrip("/") or maker.address
    if not address.lower().startswith(("http://", "https://")):
        raise Unsendable(f"{maker.address_variable} must begin with http:// or https://, as in {maker.address}.")
    return address


def openai_account(environ: Mapping[str, str]) -> dict[str, str]:
    """The headers by which OpenAI's SDK says which organization and project to bill."""
    return {name: value for name, variable in _OPENAI_ACCOUNT if (value := environ.get(variable, "").strip())}


def makers_with_keys(environ: Mapping[str, str]) -> list[str]:
    """The makers whose usual variables hold a key."""
    return [name for name, maker in _MAKERS.items() if any(environ.get(key, "").strip() for key in maker.key_variables)]


def find_key(choice: Choice, variables: tuple[str, ...], environ: Mapping[str, str]) -> tuple[str, str]:
    """The first of `variables` that is set, and its value."""
    for variable in variables:
        if key := environ.get(variable, "").strip():
            if not _KEY.fullmatch(key):  # an HTTP client would quote it in its error
                raise Unsendable(f"{variable} holds a space or another character that no key has. Set it again.")
            return variable, key
    other = "" if choice.api_key_env else ", or name another variable in api_key_env"
    raise Unsendable(f"There is no key for {choice.label!r}. Set {' or '.join(variables)}{other}.")


def _same_origin(one: str, other: str) -> bool:
    return urlsplit(one.lower())[:2] == urlsplit(other.lower())[:2]
