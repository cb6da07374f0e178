"""When providers shut their models down. The dates are in `end_dates.toml`, which `scripts/end_dates.py` writes."""

from __future__ import annotations

import functools
import os
import re
import tomllib
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from importlib import resources

from rolecast.core.errors import ConfigError

NOTICE = timedelta(days=90)
"""A model that is shut down within this time is not proposed, and a role that has it today must move."""
NEVER = "never"

_MAKERS = ("openai", "anthropic", "gemini")
# How LiteLLM and Pydantic AI name a cloud before a model, as in azure/gpt-5.4. A cloud has dates of its own.
_CLOUD = re.compile(r"(?:(?P<azure>azure(?:_ai)?)|(?P<bedrock>bedrock)|(?P<vertex>vertex_ai|google-vertex))[/:]")
_MAKER = re.compile(r"^(?:openai(?:-\w+)?|anthropic|google-gla):")
_ROUTING = re.compile(r":(?:nitro|floor|online|free|thinking|extended|exacto)$")  # OpenRouter's ways to serve a model
_REGION = re.compile(r"^(?:us-gov|us|eu|au|jp|ca|in|apac|global)\.")


def today() -> date:
    """The date against which models are judged: `ROLECAST_TODAY` if that is set, and otherwise the date in UTC."""
    if not (given := os.environ.get("ROLECAST_TODAY", "").strip()):
        return datetime.now(UTC).date()
    if (day := read_date(given)) is None:
        raise ConfigError(f"ROLECAST_TODAY must be a date such as 2027-03-31, not {given!r:.40}.")
    return day


def is_near(end: date | None) -> bool:
    """Whether an end date has passed, or comes within 90 days."""
    return end is not None and end <= today() + NOTICE


def end_date(model: str, provider: str | None = None) -> date | None:
    """The announced date on which `model` is shut down, or `None` if none is known.

    `provider` is as in a `Call`. A host that has no dates of its own is taken for a gateway to the model's maker.
    """
    name, tables = model.lower(), _tables()
    if cloud := _CLOUD.match(name):
        name, provider = name[cloud.end() :], cloud.lastgroup
    if provider == "ollama" or name.startswith("ollama"):
        return None
    if provider in tables and provider not in _MAKERS:
        return tables[provider].get(listed_name(name, provider))
    name = _ROUTING.sub("", _MAKER.sub("", name.rpartition("/")[2]))
    if name.startswith("ft:"):  # a fine-tune ends with the model that it was made from
        name = ":".join(name.split(":")[:2])
    elif name.startswith("claude"):  # OpenRouter writes 4.5 where Anthropic writes 4-5
        name = name.replace(".", "-")
    found = (tables[seller].get(listed_name(name, seller)) for seller in (*_MAKERS, "bedrock"))
    return next(filter(None, found), None)


def listed_name(name: str, provider: str) -> str:
    """A model's name as `end_dates.toml` has it: in lower case, and on Bedrock without its region or ARN."""
    return _REGION.sub("", name.lower().rpartition("/")[2]) if provider == "bedrock" else name.lower()


def read_date(value: object) -> date | None:
    """The day in a date, or in a date or time in ISO format. Anything else gives `None`."""
    try:
        return datetime.fromisoformat(str(value).strip()).date() if isinstance(value, str | date) else None
    except ValueError:
        return None


def checked_ends(given: object) -> dict[str, date | None]:
    """The user's own end dates by model, with `None` for `never`. Raises a `ConfigError` that names a wrong one."""
    if not isinstance(given, Mapping) or not all(isinstance(model, str) for model in given):
        raise ConfigError('ends must map a model\'s name to its end date, as in {"my-model": "2027-03-31"}.')
    for model, value in given.items():
        if read_date(value) is None and str(value).strip().lower() != NEVER:
            raise ConfigError(
                f'The end date of {model!r} must be a date such as "2027-03-31", or "{NEVER}", not {value!r:.40}.'
            )
    return {model: read_date(value) for model, value in given.items()}


@functools.cache
def _tables() -> dict[str, dict[str, date]]:
    shipped = tomllib.loads(resources.files(__package__).joinpath("end_dates.toml").read_text(encoding="utf-8"))
    return {
        provider: {name: entry["ends"] for entry in entries for name in entry["models"]}
        for provider, entries in shipped.items()
    }
