"""What the driver and a worker say to each other. Each direction is one ordered stream of pickled batches."""

from __future__ import annotations

from typing import Any, NamedTuple

from rolecast.core.errors import ConfigError
from rolecast.core.outcomes import Outcome
from rolecast.runners.ray.sources import ModuleSource


class Load(NamedTuple):
    """Comes first. `work` is pickled; `folders` are where the driver imports the user's own code from."""

    work: bytes
    max_retries: int
    traces: bool
    assumed_output_tokens: int | None
    cwd: str
    folders: list[str]
    sources: dict[str, ModuleSource]


class StartJob(NamedTuple):
    """`arguments` are those of an `Evaluation`, pickled apart, since loading them may import the user's code."""

    job: int
    arguments: bytes


class CancelJob(NamedTuple):
    """Cut a job short. It is still answered with `JobDone`."""

    job: int


class Answer(NamedTuple):
    """To an `Ask`."""

    ticket: int
    value: Any


class Ask(NamedTuple):
    """Calls a method of the meter, or of its open `call` by that number. With no `ticket`, nobody waits for it."""

    ticket: int | None
    job: int | None
    call: int | None
    method: str
    arguments: tuple[Any, ...]


class Ready(NamedTuple):
    """The worker has loaded the work, on the node with this id."""

    node: str


class Room(NamedTuple):
    """How many jobs the worker can have at once. With 0, it asks to be replaced."""

    size: int


class JobDone(NamedTuple):
    """Comes after every `Ask` that its evaluation waited for. An error is to be raised from the evaluation."""

    job: int
    outcome: Outcome | ConfigError


class Unfit(NamedTuple):
    """The worker cannot load the work, or with a `job`, that job's arguments."""

    job: int | None
    cause: str


Down = Load | StartJob | CancelJob | Answer
Up = Ask | Ready | Room | JobDone | Unfit
