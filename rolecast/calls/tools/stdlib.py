"""The hook on `http.client`, which carries `urllib.request`, `xmlrpc.client` and httplib2.

It enforces policies, and meters nothing. It sits on `endheaders`, which sends a request however that was put together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from rolecast import providers
from rolecast.calls.hooks.children import CALLED_IN_CHILD
from rolecast.calls.hooks.dispatch import InChild, Patch, dispatch
from rolecast.calls.tools.passages import EndedPassage
from rolecast.providers import HttpRequest

_UNSEEN = (
    "The agent offers the tool {name!r} in an LLM call that it makes with urllib or http.client. rolecast cannot read "
    "that reply first, so it could not hold the tool. Make the call with the provider's SDK, httpx or requests."
)


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `http.client`."""
    yield module.HTTPConnection, "endheaders", _endheaders


def _endheaders(original: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    if connection._buffer and not _has_own_hook(type(connection)):
        try:
            _check(connection, args[0] if args else kwargs.get("message_body"))
        except BaseException:
            connection._buffer.clear()  # or the refused request would be sent ahead of the connection's next one
            connection.close()
            raise
    return original(*args, **kwargs)


def _has_own_hook(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] == "urllib3" for base in kind.__mro__)


def _check(connection: Any, body: object) -> None:
    """Raise if the request whose head is in the connection's buffer must not be sent."""
    method, _, rest = connection._buffer[0].decode("latin-1").partition(" ")
    url = rest.rpartition(" ")[0]
    if (dispatcher := dispatch(method, url)) is None:
        return
    request = _described(connection, method, url, body)
    if isinstance(dispatcher, InChild) and getattr(dispatcher.passage(request), "refusal", None):
        raise ConnectionRefusedError(CALLED_IN_CHILD)
    if (trial := dispatcher.owner) is None or (guard := trial.guard) is None:
        return
    if guard.over is None and (asked := providers.recognise(request)) is not None:
        names = asked.tools if asked.wants_text else ()
        for name in names:
            if guard.policy(name) not in ("read", "run"):
                trial.skip = ("provider", cause := _UNSEEN.format(name=name))
                trial.meter.halt(cause)
                raise ConnectionRefusedError(cause)
        guard.offer(names, ())
        if guard.over is None:
            return
    passage = dispatcher.passage(request)
    if isinstance(passage, EndedPassage):
        passage.refuse()
    if passage is not None and not passage.direct:
        raise ConnectionRefusedError("rolecast did not send this request, because of the search's tool policies.")


def _described(connection: Any, method: str, url: str, body: object) -> HttpRequest:
    """A body that is a file or an iterator, or that is sent later, is left out of the action's arguments."""
    if url.startswith("/"):  # otherwise it is whole, as sent to a proxy
        tunnel = connection._tunnel_host, connection._tunnel_port
        host, port = tunnel if tunnel[0] else (connection.host, connection.port)
        scheme = "https" if connection.default_port == 443 else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{url}"
    lines = (line.decode("latin-1").partition(":") for line in connection._buffer[1:])
    headers = {name.lower(): value.strip() for name, _, value in lines}
    return HttpRequest(method, url, headers, bytes(body) if isinstance(body, bytes | bytearray) else b"")
