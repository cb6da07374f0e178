"""Patches on HTTP clients, tasks, threads and processes, in place while any Engine is open or `apply` is in force.

A hook is a module here whose `patches(module)` yields a class, the name of a method, and a wrapt wrapper for it.
Outside a trial and `apply`, a wrapper only calls the original. `dispatch` tells a hook whose request it has.

A hook that a finalizer may reach must set context variables only in a copy of the context. SDKs start tasks and close
sessions in their finalizers, which the garbage collector can run in the middle of `ContextVar.set`. Python 3.11 crashes
if the same context is changed again at that point (https://github.com/python/cpython/issues/148891).
"""

from rolecast.calls.hooks import aiohttp, httpx, processes, sockets, tasks, threads, urllib3
from rolecast.calls.hooks.dispatch import watching, without_host
from rolecast.calls.hooks.patching import installed, register
from rolecast.calls.tools import stdlib

__all__ = ["installed", "watching", "without_host"]

register(threads.patches, "threading", "concurrent.futures.thread", "multiprocessing.pool")
register(processes.patches, "multiprocessing.process", "concurrent.futures.process", "multiprocessing.pool")
register(tasks.patches, "asyncio", "uvloop")
register(httpx.patches, "httpx", "httpx2")
register(aiohttp.patches, "aiohttp")
register(urllib3.patches, "urllib3")
register(stdlib.patches, "http.client")
register(sockets.patches, *sockets.MODULES)
