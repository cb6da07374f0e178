"""Stops a search whose agent calls a model from a child process, where the call can be neither metered nor swapped.

The child refuses the call, and leaves a file in a folder of the search's. The parent looks for that file at the end of
each evaluation. A file serves every way of starting a process, and a child that only computes is not affected.
"""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path

from rolecast.calls.ports import Metering
from rolecast.calls.trial import Trial, closing

CALLED_IN_CHILD = (
    "The agent made an LLM call in a child process, as with a ProcessPoolExecutor or multiprocessing. A call there "
    "cannot be metered or given to a candidate, so it was not sent. Make LLM calls in the agent's own process, for "
    "instance with a ThreadPoolExecutor, or search the whole program as a rolecast.Command."
)
_FILE = "called"

parents_folder: str | None = None
"""In a child process that is working for an evaluation, the folder of that evaluation's search."""
_folders: weakref.WeakKeyDictionary[Metering, str] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def folder_of(meter: Metering) -> str:
    """The search's folder, which is made when its agent first uses a child process."""
    with _lock:
        if meter not in _folders:
            _folders[meter] = folder = tempfile.mkdtemp(prefix="rolecast-")
            weakref.finalize(meter, _remove, folder, os.getpid())
        return _folders[meter]


def known_folder(meter: Metering) -> str | None:
    """The search's folder, if it has one. This takes no lock, so it is safe just after a fork."""
    return _folders.get(meter)


def remove_folder(meter: Metering) -> None:
    """The search is over. Any child that it left behind may call models again."""
    if folder := _folders.pop(meter, None):
        _remove(folder, os.getpid())


def tell_parent(folder: str) -> bool:
    """Report an LLM call. Returns false if the search is over."""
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
