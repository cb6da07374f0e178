"""A candidate that is more than a name: a model, its settings, and where to reach it.

A `Choice` is plain data. It names the variable that holds a key and never the key, so it may be stored, logged and
exported as it is. How it changes a request is the business of `providers`.
"""

from __future__ import annotations

import copy
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any
from urllib.parse import urlsplit

from rolecast.core.errors import ConfigError, number, unknown, whole
from rolecast.core.secrets import looks_like_key, names_credential

PROVIDERS = ("openai", "anthropic", "gemini")
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")  # in rising order

_VARIABLE = re.compile(r"(?!AIza|AKIA|ASIA)[A-Za-z_][A-Za-z0-9_]*")  # not the start of a key that was cut short
# The agent's code depends on these, or a field of Choice already sets them.
_NOT_PARAMS = ("model", "messages", "input", "contents", "stream")
_LONGEST_SHOWN = 24  # characters of one setting in a label


@dataclass(frozen=True, slots=True, repr=False)
class Choice:
    """A model with settings, as a candidate for a role. A setting that is left out stays as the agent sent it.

    `effort` is one of none, minimal, low, medium, high, xhigh and max. `max_tokens` limits the output. `system`
    replaces the system prompt, and may quote it as `{system}`. `params` are merged into the request's body, in the
    provider's own spelling; a value of `None` removes that parameter.

    `provider` is `openai`, `anthropic` or `gemini`, reached by its SDK's usual variables unless `base_url` or
    `api_key_env` (the name of a variable) says otherwise. `openai` with a `base_url`, or a `base_url` alone, means
    Chat Completions there. `name` is the label in results.

    rolecast tells from a model's name which settings it accepts, and fits each request to that. `profile` corrects it
    where the name misleads, as an Azure deployment's may. It is the name of the model that this one really is, such as
    `"gpt-5.4-mini"`, or a mapping of facts, such as `{"most_output": 32768, "accepts": ["temperature"]}`. The mapping
    may name the real model too, under `like`.

    Raises a `ConfigError` that names the setting that is wrong.
    """

    model: str
    _: KW_ONLY
    effort: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    system: str | None = None
    params: Mapping[str, Any] | None = field(default=None, hash=False)
    provider: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    name: str | None = None
    profile: str | Mapping[str, Any] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", _text("model", self.model))
        for setting, check in _CHECKS.items():
            if (value := getattr(self, setting)) is not None:
                object.__setattr__(self, setting, check(value))

    @property
    def label(self) -> str:
        """`name`, or else the model and its settings, as in `gpt-5.4-mini (effort=low)`."""
        if self.name:
            return self.name
        settings = {"effort": self.effort, "temperature": self.temperature, "max_tokens": self.max_tokens}
        shown = [f"{setting}={_shown(value)}" for setting, value in settings.items() if value is not None]
        if self.system is not None:
            shown.append(f"system=#{_digest(self.system)[:6]}")
        shown += [f"{param}={_shown(value)}" for param, value in sorted((self.params or {}).items())]
        if self.profile is not None:
            shown.append(f"profile={_shown(self.profile)}")
        return f"{self.model} ({', '.join(shown)})" if shown else self.model

    @property
    def key(self) -> str:
        """The name in the store. It follows all that can change a reply, which `name` and `api_key_env` cannot."""
        telling = {
            setting: value for setting, value in self.to_dict().items() if setting not in ("name", "api_key_env")
        }
        return f"{self.model}@{_digest(telling)}"

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given, as JSON values."""
        given = {setting.name: getattr(self, setting.name) for setting in fields(self)}
        return {setting: copy.deepcopy(value) for setting, value in given.items() if value is not None}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Choice:
        """The inverse of `to_dict`. Raises a `ConfigError` for an unknown setting, or if there is no model."""
        known = [setting.name for setting in fields(cls)]
        for setting in data:
            if setting not in known:
                raise unknown("setting of a Choice:", setting, known)
        if "model" not in data:
            raise ConfigError('A Choice needs a model, as in {model = "gpt-5.4-mini", effort = "low"}.')
        return cls(**data)

    def __str__(self) -> str:
        return self.label

    def __repr__(self) -> str:
        settings = [f"{setting}={value!r}" for setting, value in self.to_dict().items() if setting != "model"]
        return f"Choice({', '.join([repr(self.model), *settings])})"


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()


def _shown(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
    return text if len(text) <= _LONGEST_SHOWN and text.isprintable() else f"#{_digest(value)[:6]}"


def _text(setting: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise ConfigError(f"The {setting} of a Choice must be one line of text, not {value!r}.")
    return value.strip()


def _among(setting: str, value: object, known: tuple[str, ...]) -> str:
    if not isinstance(value, str) or (word := value.strip().lower()) not in known:
        raise unknown(setting, value, known)
    return word


def _system(value: object) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"system must be text, not a {type(value).__name__}.")
    return value


def _params(value: object) -> dict[str, Any] | None:
    if not isinstance(value, Mapping) or not all(isinstance(param, str) for param in value):
        raise ConfigError(f"params must map names to values, as in {{'top_p': 0.9}}, not be a {type(value).__name__}.")
    for param in value:
        if names_credential(param.replace("-", "_")) or param.lower().endswith("headers"):
            raise ConfigError(
                f"params go into the request's body and are stored, so they cannot hold {param!r}. "
                "Put a key in an environment variable, and name that in api_key_env."
            )
        if param in _NOT_PARAMS:
            raise ConfigError(f"params cannot set {param!r}: the Choice names the model, and the agent sends the rest.")
    return _copied("params", value)


def _profile(value: object) -> str | dict[str, Any] | None:
    """Only the shape is checked here. `providers.check` knows the facts that a profile can have."""
    if isinstance(value, Mapping):
        return _copied("profile", value)
    if isinstance(value, str):
        return _text("profile", value)
    raise ConfigError(
        f"profile must be a model's name, or facts such as {{'most_output': 8192}}, not a {type(value).__name__}."
    )


def _copied(setting: str, value: Mapping[str, Any]) -> dict[str, Any] | None:
    """A copy, so that the caller's later edits cannot change what a stored score stands for."""
    try:
        copied: dict[str, Any] = json.loads(json.dumps(dict(value), allow_nan=False, sort_keys=True))
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{setting} must hold JSON values alone: {error}.") from None
    return copied or None


def _base_url(value: object) -> str:
    # Neither message quotes the address, which may hold a key.
    address = value.strip().rstrip("/") if isinstance(value, str) else ""
    try:
        url = urlsplit(address)
        whole_address = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in address
    except ValueError:
        whole_address = False
    if not whole_address:
        raise ConfigError("base_url must be an http:// or https:// address, as in http://127.0.0.1:8080/v1.")
    if "@" in url.netloc or url.query or url.fragment:
        raise ConfigError(
            "base_url is stored, so it cannot hold a user, a password or a query. "
            "Put a key in an environment variable, and name that in api_key_env."
        )
    return address


def _api_key_env(value: object) -> str:
    if not isinstance(value, str) or not _VARIABLE.fullmatch(value) or looks_like_key(value):
        raise ConfigError("api_key_env must be the name of an environment variable, such as GROQ_API_KEY, not a key.")
    return value


_CHECKS: dict[str, Callable[[object], object]] = {
    "effort": lambda value: _among("effort", value, EFFORTS),
    "temperature": lambda value: number("temperature", value, least=0, most=2),
    "max_tokens": lambda value: whole("max_tokens", value),
    "system": _system,
    "params": _params,
    "provider": lambda value: _among("provider", value, PROVIDERS),
    "base_url": _base_url,
    "api_key_env": _api_key_env,
    "name": lambda value: _text("name", value),
    "profile": _profile,
}


def holds(label: str, model: str) -> bool:
    """Whether a call to `model` is plainly a call to the candidate `label`, such as `openai/gpt-5.4` or `gpt-5.4#2`."""
    name = label.partition(" (")[0].partition("#")[0]
    return model in (label, name) or name.endswith((f"/{model}", f":{model}")) or model.endswith(f"/{name}")
