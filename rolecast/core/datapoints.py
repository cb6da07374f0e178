"""The rows of a dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from rolecast.core.calls import Call
from rolecast.core.errors import ConfigError
from rolecast.core.tools import Action


class Datapoint(tuple[Any, Any]):
    """An input and its expected answer. `tags` name the slices that it belongs to, as in `{"lang": "de"}`.

    It is the pair `(input, expected)`, so it unpacks and compares as one. Tag values are kept as text.
    """

    tags: Mapping[str, str]
    _actions: tuple[Action, ...] = ()  # those of the run that gave `expected`, where today's agent gave it
    _calls: tuple[Call, ...] = ()  # those of that run, where a log recorded it. They have no price yet.

    def __new__(cls, input: Any, expected: Any = None, tags: Mapping[str, Any] | None = None) -> Self:
        if not (tags is None or (isinstance(tags, Mapping) and all(isinstance(name, str) for name in tags))):
            raise ConfigError(f"A Datapoint's tags must map names to values, as in {{'lang': 'de'}}, not {tags!r}.")
        self = super().__new__(cls, (input, expected))
        self.tags = {name: str(value) for name, value in (tags or {}).items()}
        return self

    def __getnewargs__(self) -> tuple[Any, Any]:
        return self.input, self.expected

    @property
    def input(self) -> Any:
        """What the agent is given."""
        return self[0]

    @property
    def expected(self) -> Any:
        """What the scorer compares the output with."""
        return self[1]
