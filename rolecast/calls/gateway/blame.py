"""Keeps trouble that is not the agent's out of its score and its latency. With no trial, each does nothing."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from rolecast.calls.trial import Trial

SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS, errno.EADDRINUSE})
"""The system has run out of something that running evaluations will give back."""


@contextmanager
def off_the_clock(trial: Trial | None) -> Iterator[None]:
    """Time spent here counts neither as latency nor towards a timeout, like a call's wait for a rate limit."""
    if trial is None:
        yield
        return
    timeline = trial.timeline
    span = timeline.begin()
    try:
        yield
    finally:
        timeline.end(span)


def excuse(trial: Trial | None, cause: str, *, halt: bool = False) -> None:
    """The evaluation gets no score, and a resume runs it again. With `halt`, others would fare no better."""
    if trial is not None and not trial.closed:
        trial.skip = trial.skip or ("provider", cause)
        (trial.meter.halt if halt else trial.meter.warn)(cause)


def warn(trial: Trial | None, message: str) -> None:
    """Tell the user, once a search."""
    if trial is not None:
        trial.meter.warn(message)
