"""The hook on `http.client`, which carries `urllib.request` and httplib2. It enforces policies, and meters nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from rolecast import providers
from rolecast.calls.hooks.children import CALLED_IN_CHILD
from rolecast.calls.hooks.dispatch import InChild, Patch, dispatch
from rolecast.calls.tools.passages import EndedPassage
from rolecast.providers import HttpRequest

_POSITIONAL = ("method", "url", "body", "headers")
_UNSEEN = (
    "The agent offers the tool {name!r} in an LLM call that it makes with urllib or http.client. rolecast cannot read "
    "that reply first, so it could not hold the tool. Make the call with the provider's SDK, httpx or requests."
)


def patches(module: ModuleType) -> Iterator[Patch]:
    """For `http.client`."""
    yield module.HTTPConnection, "request", _request


def _request(original: Callable[..., Any], connection: Any, args: Any, kwargs: Any) -> Any:
    given = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
    dispatcher = dispatch(given["method"], given["url"])
    if isinstance(dispatcher, InChild) and getattr(dispatcher.passage(_described(connection, given)), "refusal", None):
        raise ConnectionRefusedError(CALLED_IN_CHILD)
    if dispatcher is None or (trial := dispatcher.owner) is None or trial.guard is None:
        return original(*args, **kwargs)
    request = _described(connection, given)
    if providers.recognise(request) is None or trial.guard.over is not None:
        passage = dispatcher.passage(request)
        if isinstance(passage, EndedPassage):
            passage.refuse()
        if passage is not None and not passage.direct:
            raise ConnectionRefusedError("rolecast did not send this request, because of the search's tool policies.")
    elif asked := providers.read(request):
        for name in asked.tools:
            if trial.guard.policy(name) not in ("read", "run"):
                trial.skip = ("provider", cause := _UNSEEN.format(name=name))
                trial.meter.halt(cause)
                raise ConnectionRefusedError(cause)
    return original(*args, **kwargs)


def _described(connection: Any, given: dict[str, Any]) -> HttpRequest:
    """A body that is a file or an iterator is left unread, and so out of the action's arguments."""
    url, body = given["url"], given.get("body")
    if url.startswith("/"):  # otherwise it is whole, as sent to a proxy
        tunnel = connection._tunnel_host, connection._tunnel_port
        host, port = tunnel if tunnel[0] else (connection.host, connection.port)
        scheme = "https" if connection.default_port == 443 else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}{url}"
    headers = {str(name).lower(): str(value) for name, value in given.get("headers", {}).items()}
    data = body.encode() if isinstance(body, str) else bytes(body) if isinstance(body, bytes | bytearray) else b""
    return HttpRequest(given["method"], url, headers, data)
