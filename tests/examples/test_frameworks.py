"""The examples in examples/frameworks, on the real packages. Each skips if its package is absent."""

import importlib
import inspect
import json
import os
import runpy
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from aiohttp import web

from tests.billing import assert_billed_exactly_and_replayed
from tests.wire_server import ProviderServer, answer

EXAMPLES = Path(__file__).parents[2] / "examples" / "frameworks"
PACKAGES = {
    "langgraph": ["langgraph", "langchain_openai"],
    "autogen": ["autogen_agentchat", "autogen_ext"],
    "openai_agents": ["agents"],
    "pydantic_ai": ["pydantic_ai"],
    "litellm": ["litellm"],
    "boto3": ["boto3"],
}
TWO_ROLES = ("langgraph", "autogen", "openai_agents")
CALLS = {"autogen": 3, "openai_agents": 3}  # in one run; the others make two
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the packages' own, by the dozen

AGENTS = [
    *(
        (name, kind)
        for name in ("langgraph", "openai_agents", "pydantic_ai", "litellm")
        for kind in ("agent", "async_agent")
    ),
    ("autogen", "async_agent"),
    ("boto3", "agent"),
]
OTHER_PROVIDERS = ["anthropic/claude-haiku-4-5", "gemini/gemini-2.5-flash", "bedrock/us.amazon.nova-lite-v1:0"]
CASES = [
    *((name, kind, None) for name, kind in AGENTS),
    *(("litellm", kind, model) for kind in ("agent", "async_agent") for model in OTHER_PROVIDERS),
]


class Skilled(ProviderServer):
    """With `skilled`, only its first model looks up the right city, and only its second can word what was found."""

    skilled = None

    async def handle(self, request):
        if not self.skilled:
            return await super().handle(request)
        body = await request.json()
        researches = bool(body.get("tools") or body.get("toolConfig"))
        able = (body.get("model") or request.path.split("/")[2]) == self.skilled[not researches]
        if not researches:
            text = "14 degrees" if able and "14 degrees" in json.dumps(body) else "No idea."
            body = {"model": body["model"], "messages": [{"role": "tool", "content": text}]}
        kind, (reply,) = answer(request.raw_path, body)
        return web.Response(body=reply if able else reply.replace(b"Paris", b"Oslo"), content_type=kind)


@pytest.fixture(scope="module")
def shared_server():
    with Skilled() as server:  # one address throughout, since packages keep the clients that they build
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
    shared_server.skilled = None
    yield shared_server
    assert strangers == []


@pytest.fixture
def editable(server, name, monkeypatch, tmp_path):
    """The server for an example whose calls are rewritten. boto3's are unsigned with an API key, which needs HTTPS."""
    if name != "boto3":
        yield server
        return
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=loopback -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    secure = Skilled()
    secure.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    secure.tls.load_cert_chain(certificate, key)
    with secure:
        monkeypatch.setenv("AWS_ENDPOINT_URL", secure.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "simulated")
        yield secure


def require(name):
    for package in PACKAGES[name]:
        pytest.importorskip(package, reason=f"{package} is not installed; it is in the dependency group 'frameworks'")


def load(name):
    """Anew, since an example may build its client as it is imported."""
    require(name)
    return importlib.reload(importlib.import_module(f"{name}_agent"))


@pytest.mark.parametrize(("name", "kind", "model"), CASES)
async def test_an_agent_with_a_tool_is_billed_exactly_and_replays(server, name, kind, model):
    example = load(name)
    example.MODEL = model or example.MODEL
    run = getattr(example, kind)

    async def awaiting(models, question):
        return await run(question)

    agent = awaiting if inspect.iscoroutinefunction(run) else lambda models, question: run(question)
    models = {"assistant": example.MODEL.removeprefix("openai:")}
    assert await assert_billed_exactly_and_replayed(server, agent, models=models, calls=CALLS.get(name, 2))


@pytest.mark.parametrize(("name", "kind"), AGENTS)
async def test_its_roles_are_found_and_the_truly_best_combination_wins(editable, name, kind, monkeypatch):
    example = load(name)
    monkeypatch.setattr(
        example.weather, "DATASET", [("How warm is Paris?", "14"), ("And the capital of France?", "14")]
    )
    candidates = (
        ["us.amazon.nova-lite-v1:0", "us.amazon.nova-micro-v1:0"] if name == "boto3" else example.weather.CHEAPER
    )
    editable.skilled = candidates[::-1]
    roles, results = await example.weather.find_best(getattr(example, kind), candidates)
    assert list(roles) == (["researcher", "writer"] if name in TWO_ROLES else ["agent"])
    assert len({role.site for role in roles.values()}) == len(roles)
    assert all(f"{name}_agent.py:" in role.site for role in roles.values())
    assert results.best.models == dict(zip(roles, editable.skilled, strict=False))
    assert sorted(combo.observed for combo in results.combos)[-2:] == [0, 1]
    assert not [warning for warning in (*roles.warnings, *results.warnings) if "rule" in warning]


@pytest.mark.parametrize("name", PACKAGES)
def test_an_example_runs_as_a_script_at_list_prices(editable, name, capsys, monkeypatch):
    require(name)
    monkeypatch.setattr("weather.DATASET", importlib.import_module("weather").DATASET[:2])
    runpy.run_path(str(EXAMPLES / f"{name}_agent.py"), run_name="__main__")
    summary = capsys.readouterr().out
    assert len(editable.requests) >= 12  # today's model and two candidates, two questions, two calls each
    assert "Role(model=" in summary
    # Bedrock's prices differ by region, which is rightly warned of. Any other mention is of a missing price.
    assert "model_prices" not in " ".join(summary.split()).replace("To count what you pay, give it in model_prices", "")
