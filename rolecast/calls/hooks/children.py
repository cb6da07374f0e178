"""Stops a search whose agent calls a model from a child process, where the call can be neither metered nor swapped.

The same goes for an HTTP write that the tool policies do not let run. The child refuses the request, and leaves a file
in a folder of the search's. The parent looks for that file at the end of each evaluation. A file serves every way of
starting a process, and a child that only computes is not affected.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import NamedTuple

from rolecast.calls.ports import Metering
from rolecast.calls.trial import Trial, closing
from rolecast.core.tools import Policy, Tools

CALLED_IN_CHILD = (
    "The agent made an LLM call, or an HTTP write whose tool policy is not 'read' or 'run', in a child process, as "
    "with a ProcessPoolExecutor or multiprocessing. There it cannot be metered, swapped or compared, so it was not "
    "sent. Make such calls in the agent's own process, for instance with a ThreadPoolExecutor, or search the whole "
    "program as a rolecast.Command."
)
_FILE = "called"


class Parent(NamedTuple):
    """What a child knows of the evaluation that it works for: its search's folder, and its tool policies."""

    folder: str
    policies: tuple[Tools, Policy | None] | None


parent: Parent | None = None
"""Set in a child process while it is working for an evaluation."""
_folders: weakref.WeakKeyDictionary[Metering, str] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def parent_for(trial: Trial) -> Parent:
    """For a child of this trial. The search's folder is made when its agent first uses a child process."""
    meter, guard = trial.meter, trial.guard
    if meter not in _folders:  # checked without the lock, which a fork may have left held
        with _lock:
            if meter not in _folders:
                _folders[meter] = folder = tempfile.mkdtemp(prefix="rolecast-")
                weakref.finalize(meter, _remove, folder, os.getpid())
    return Parent(_folders[meter], None if guard is None else (guard.tools, guard.default))


def has_folder(meter: Metering) -> bool:
    """Whether `parent_for` has been called for this search."""
    return meter in _folders


def remove_folder(meter: Metering) -> None:
    """The search is over. Any child that it left behind may call models again."""
    if folder := _folders.pop(meter, None):
        _remove(folder, os.getpid())


def tell_parent(folder: str) -> bool:
    """Report a request that must not be sent. Returns false if the search is over."""
    try:
        Path(folder, _FILE).touch()
    except FileNotFoundError:
        return False
    return True


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits the finalizer
        shutil.rmtree(folder, ignore_errors=True)


def _check(trial: Trial) -> None:
    if _folders and (folder := _folders.get(trial.meter)) and Path(folder, _FILE).exists():
        trial.skip = trial.skip or ("provider", CALLED_IN_CHILD)
        trial.meter.halt(CALLED_IN_CHILD)


closing.append(_check)
