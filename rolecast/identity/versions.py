"""The versions under which an agent's outputs and a scorer's scores are stored."""

from __future__ import annotations

import dataclasses
import functools
import linecache
import string
from collections.abc import Callable, Mapping, Set
from datetime import date
from types import FunctionType
from typing import Any

from rolecast.core.secrets import names_credential
from rolecast.identity.dates import BLANK, tells_today, without_dates
from rolecast.identity.hashing import digest
from rolecast.identity.walk import Walk


def undated_version(walk: Walk) -> str:
    """A digest of code and constants that stays the same from one day to the next."""
    return walk.version(_undating(walk))


def data_version(scorer: Walk, agent: Walk) -> str:
    """A digest of the lists, dicts, sets and records that a scorer is given or names, or '' if there are none.

    An edit to the agent's data shows in its requests, but a scorer need make none. Data that the scorer or the agent
    changes, such as a log, a cache or a sandbox's state, is left out.
    """
    undated = _undating(scorer)
    changing = {
        id(value) for walk in (scorer, agent) for name, value in (*walk.data, *walk.parameters) if name in walk.mutated
    }
    texts = [f"{name}={_text(value, scorer, undated)}" for name, value in scorer.data if id(value) not in changing]
    return digest(ascii(texts)) if texts else ""


def _undating(walk: Walk) -> Callable[[object, str], str]:
    """Blanks the dates that the program put into its constants when it started, as in `f"Today is {date.today()}"`.

    A date that is typed in the code still counts, and so does one that stands alone and is not today's.
    """
    source = "".join(line for file in sorted(walk.files) for line in linecache.getlines(file))

    def undated(value: object, text: str) -> str:
        spelt = value.template if isinstance(value, string.Template) else value
        if isinstance(spelt, date):
            spelt = f"{spelt:%Y-%m-%d}"
        if not isinstance(spelt, str) or (rest := without_dates(spelt, keep=source)) == spelt:
            return text
        if rest == BLANK:
            return BLANK if tells_today(spelt) else text
        return without_dates(text, keep=source) if len(rest.split()) > 1 else text  # one word may be a file's name

    return undated


def _text(value: Any, walk: Walk, undated: Callable[[object, str], str], within: tuple[int, ...] = ()) -> str:
    """A live object inside the data, such as a client, counts by its class alone."""
    if (plain := walk.plain(value)) is not None:
        return undated(value, plain)
    if id(value) in within:
        return "<cycle>"
    inner = functools.partial(_text, walk=walk, undated=undated, within=(*within, id(value)))
    if isinstance(value, FunctionType | functools.partial) or hasattr(type(value), "_fingerprint"):
        return Walk(value).version()
    if walk.is_record(value):
        names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else vars(value)
        value = {name: getattr(value, name, None) for name in names}
    if isinstance(value, Mapping):
        pairs = list(value.items())  # another thread may be adding to it
        return str([(inner(key), inner(item)) for key, item in pairs if not names_credential(str(key))])
    if isinstance(value, Set):
        return str(sorted(map(inner, list(value))))
    return str(list(map(inner, value))) if isinstance(value, list | tuple) else type(value).__qualname__
