"""The examples in examples/frameworks, on the real packages. Each skips if its package is absent."""

import importlib
import os
import runpy
import socket
from pathlib import Path

import pytest

from tests.billing import assert_billed_exactly_and_replayed
from tests.providers import ProviderServer

EXAMPLES = Path(__file__).parents[2] / "examples" / "frameworks"
PACKAGES = {
    "langgraph": ["langgraph", "langchain_openai"],
    "autogen": ["autogen_agentchat", "autogen_ext"],
    "openai_agents": ["agents"],
    "pydantic_ai": ["pydantic_ai"],
    "litellm": ["litellm"],
    "boto3": ["boto3"],
}
ONE = {"assistant": "gpt-4o-mini"}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the packages' own, by the dozen

CASES = [
    *(
        (name, kind, models)
        for name, models in [
            ("langgraph", {"researcher": "gpt-4o-mini", "writer": "gpt-5.4-nano"}),
            ("openai_agents", ONE),
            ("pydantic_ai", ONE),
            ("litellm", {"assistant": "openai/gpt-4o-mini"}),
            ("litellm", {"assistant": "anthropic/claude-haiku-4-5"}),
            ("litellm", {"assistant": "gemini/gemini-2.5-flash"}),
            ("litellm", {"assistant": "bedrock/us.amazon.nova-lite-v1:0"}),
        ]
        for kind in ("agent", "async_agent")
    ),
    ("autogen", "async_agent", ONE),
    ("boto3", "agent", {"assistant": "us.amazon.nova-lite-v1:0"}),
]


@pytest.fixture(scope="module")
def shared_server():
    with ProviderServer() as server:  # one address throughout, since packages keep the clients that they build
        yield server


@pytest.fixture
def server(shared_server, monkeypatch):
    """The server, with every SDK pointed at it. A look-up of any other host is refused, and fails the test."""
    url = shared_server.url
    for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED"]:
        monkeypatch.delenv(name)
    environment = {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "GEMINI_API_BASE": f"{url}/v1beta",
        "AWS_ENDPOINT_URL": url,
        "AWS_BEDROCK_RUNTIME_ENDPOINT": url,
        "AWS_DEFAULT_REGION": "us-east-1",
    }
    keys = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]
    for name, value in (environment | dict.fromkeys(keys, "none")).items():
        monkeypatch.setenv(name, value)
    monkeypatch.syspath_prepend(EXAMPLES)

    strangers, resolve = [], socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strangers.append(host)
            raise socket.gaierror(f"{host} is not loopback")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    shared_server.requests.clear()
    yield shared_server
    assert strangers == []


def require(name):
    for package in PACKAGES[name]:
        pytest.importorskip(package, reason=f"{package} is not installed; it is in the dependency group 'frameworks'")


@pytest.mark.parametrize(
    ("name", "kind", "models"), CASES, ids=lambda v: v if isinstance(v, str) else "+".join(v.values())
)
async def test_an_agent_with_a_tool_is_billed_exactly_and_replays(server, name, kind, models):
    require(name)
    agent = getattr(importlib.import_module(f"{name}_agent"), kind)
    assert await assert_billed_exactly_and_replayed(server, agent, models=models, calls=2) == "14 degrees"


@pytest.mark.parametrize("name", PACKAGES)
def test_an_example_runs_as_a_script_at_list_prices(server, name, capsys):
    require(name)
    runpy.run_path(str(EXAMPLES / f"{name}_agent.py"), run_name="__main__")
    summary = capsys.readouterr().out
    assert len(server.requests) >= 16  # two candidates, four questions, two calls each
    assert "0.250" in summary  # the simulated model always looks up Paris
    assert "model_prices" not in summary
