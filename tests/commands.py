"""Runs a `Command` through a real Engine, in an environment that names no provider."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import rolecast
from rolecast.calls.gateway.upstreams import Upstreams
from tests.wire_server import RATES

EXAMPLE = Path(__file__).parent.parent / "examples" / "command"
KEY = "real-key-0123456789abcdef"

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
needs_node = pytest.mark.skipif(
    not (shutil.which("node") and (EXAMPLE / "node_modules").is_dir()),
    reason="needs node, and `npm ci` in examples/command",
)

_POST = 'exec curl -sSN --fail-with-body "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY"'


def clear_providers(monkeypatch):
    for name in Upstreams({}, {}).variables:
        monkeypatch.delenv(name, raising=False)


def python(code, *words, **options):
    return rolecast.Command([sys.executable, "-I", "-S", "-c", code, *words], **options)


def shell(script, *words, **options):
    return rolecast.Command(["sh", "-c", script, "sh", *words], **options)


def curl(server, *, stream=False, more="", **options):
    """Posts one chat call, and prints the raw reply. The input must need no escaping in JSON."""
    body = '{"model": "{models[solver]}", "messages": [{"role": "user", "content": "{input}"}]'
    body += ', "stream": true}' if stream else "}"
    return shell(f"{_POST} -d @- {more}", stdin=body, upstreams={"openai": f"{server.url}/v1"}, **options)


async def evaluate(agent, inputs=("q",), models=("m",), *, engine=None, search=None, version=None):
    """The results of a brute-force search, and the agent's outputs."""
    outputs = []

    async def keep(expected, actual):
        outputs.append(actual)
        return 1.0

    problem = rolecast.Problem(
        agent, {"solver": list(models)}, [(given, "") for given in inputs], keep, version=version
    )
    options = {"model_prices": {"m": RATES}} | (engine or {})
    async with rolecast.Engine(**options) as running, running.search(problem, "brute_force", **search or {}) as one:
        return await one.results(), outputs


def alive(pid):
    """A zombie is dead, though a container's init may never collect it."""
    try:
        os.kill(int(pid), 0)
        return sys.platform != "linux" or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False
