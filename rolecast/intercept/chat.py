"""The one LLM call that rolecast makes itself, for the judge and the proposer. The hooks meter it like any other."""

from __future__ import annotations

import functools
import os
import ssl

from rolecast.core.errors import ConfigError, RolecastError
from rolecast.core.secrets import Secrets

_OPENAI = "https://api.openai.com/v1"


def check_ready() -> None:
    """Raise a `ConfigError` unless the environment says where to call."""
    _endpoint()


async def complete(model: str, prompt: str) -> str:
    """`model`'s reply to `prompt`, from the OpenAI-compatible endpoint of OPENAI_BASE_URL, or else from OpenAI.

    Raises a `RolecastError` with the provider's own words if it refuses, or replies with no text. Retries are the
    hooks' work, so outside a search there are none.
    """
    import httpx  # late, as most searches never get here

    url, key = _endpoint()
    body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
    # A client per call, since a client's connections belong to one event loop.
    async with httpx.AsyncClient(verify=_ssl_context(), timeout=httpx.Timeout(600, connect=10)) as client:
        response = await client.post(url, json=body, headers={"Authorization": f"Bearer {key}"} if key else {})
    try:
        text = response.json()["choices"][0]["message"]["content"]
    except (ValueError, LookupError, TypeError):
        text = None
    if not response.is_success or not isinstance(text, str):
        said = Secrets(os.environ).redact(response.text)[:500]
        raise RolecastError(f"The model {model!r} gave no reply (HTTP {response.status_code}): {said}")
    return text


def _endpoint() -> tuple[str, str]:
    base, key = (os.environ.get(name, "").strip() for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"))
    if not base and not key:
        raise ConfigError(
            "There is no endpoint for the LLM judge or proposer to call. Set OPENAI_API_KEY for OpenAI, "
            "or OPENAI_BASE_URL for any server that speaks its chat API."
        )
    if base and not base.lower().startswith(("http://", "https://")):
        raise ConfigError("OPENAI_BASE_URL must begin with http:// or https://, as in http://127.0.0.1:8080/v1.")
    return f"{(base or _OPENAI).rstrip('/')}/chat/completions", key


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    """Shared, since building one takes about 50 ms."""
    import httpx

    return httpx.create_ssl_context()
