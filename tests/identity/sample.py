"""An agent that uses what differs most between versions of Python. Its versions are pinned by a test."""

import contextlib
import dataclasses
import enum
import functools
import pathlib
from fractions import Fraction
from typing import NamedTuple, Optional, Protocol, TypedDict

PROMPT = "Be brief. \U0001fae8"


class Mood(enum.StrEnum):
    GLAD = "glad"
    SAD = enum.auto()


class Step(NamedTuple):
    name: str
    tries: int = 2


class Found(TypedDict):
    text: str


class Tool(Protocol):
    def __call__(self, text): ...


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    """A docstring.

    With a second paragraph.
    """

    mood: Optional[Mood] = Mood.GLAD  # noqa: UP045
    steps: list[Step] | None = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def span(name):
    yield name


@functools.cache
def lookup(text):
    return {word: len(word) for word in text.split() if word not in {"a", "the"}}


class Agent:
    limit = 3

    def __init__(self, models):
        super().__init__()
        self.models = models

    async def run(self, given):
        class Reply:
            text: str = PROMPT

        with span(f"{given!r:>{self.limit}}"):
            try:
                return [Step(word) for word in lookup(given)], Settings(), Found, Tool, Reply
            except KeyError:
                return sorted(given, key=lambda letter: -ord(letter))


SCORERS = (lambda expected, actual: expected == actual, lambda expected, actual: expected in actual)
ROW = [pathlib.PurePosixPath("a/b.png"), Mood.SAD, Fraction(1, 3), Settings()]
