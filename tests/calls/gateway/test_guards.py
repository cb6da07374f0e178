"""Whom the gateway serves, where it forwards, and what a program learns of the user's keys."""

import asyncio
import gzip
import json
import socket
from contextlib import asynccontextmanager, closing
from urllib.parse import urlsplit

import httpx
import pytest
from aiohttp import web

from rolecast.calls.gateway.server import Gateway
from rolecast.calls.gateway.upstreams import Upstreams
from tests.commands import KEY, clear_providers, curl, evaluate, needs_curl, python, shell
from tests.loopback import SSL, Server
from tests.wire_server import ProviderServer, Seen

CALL = {"model": "m", "messages": [{"role": "user", "content": "q"}]}


class Recorder(Server):
    """Keeps every request, and gives each the same `status`, `headers` and `body`."""

    def __init__(self):
        self.requests, self.status, self.headers, self.body = [], 200, {}, b"{}"

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(Seen(request.raw_path, headers, await request.read()))
        return web.Response(status=self.status, headers=self.headers, body=self.body)


@pytest.fixture(autouse=True)
def _no_providers(monkeypatch):
    clear_providers(monkeypatch)


@pytest.fixture
def upstream():
    with Recorder() as server:
        yield server


@pytest.fixture
def other():
    with Recorder() as server:
        yield server


@asynccontextmanager
async def serving(upstream, name="openai", environ=None):
    """A gateway, and a client for it that sends its token."""
    upstreams = Upstreams({name: f"{upstream.url}/v1/"}, {"OPENAI_API_KEY": KEY} if environ is None else environ)
    with closing(Gateway(upstreams, None)) as gateway:
        done = asyncio.Event()
        task = asyncio.create_task(gateway.serve(done.wait))
        options = {"base_url": f"{gateway.url}/{name}/v1", "headers": {"authorization": f"Bearer {gateway.token}"}}
        try:
            async with httpx.AsyncClient(verify=SSL, timeout=60, **options) as client:
                yield gateway, client
        finally:
            done.set()
            await task


async def status_of(gateway, line, more=""):
    """Sends a request as written, which no client library would."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(gateway.url).port)
    more = more or "host: gateway\r\n"
    writer.write(f"{line}\r\n{more}authorization: Bearer {gateway.token}\r\nconnection: close\r\n\r\n".encode())
    with closing(writer):
        return int((await reader.read()).split()[1])


async def test_only_this_evaluations_token_is_served(upstream):
    async with serving(upstream) as (finished, _):
        pass
    with pytest.raises(OSError, match=r"(?i)bad file"):
        finished._listener.getsockname()
    async with serving(upstream) as (running, _), serving(upstream) as (gateway, client):
        assert gateway._listener.getsockname()[0] == "127.0.0.1"
        del client.headers["authorization"]
        wrong = ("guess", KEY, finished.token, running.token, gateway.token[:-1])
        for headers in ({}, {"authorization": ""}, *({"authorization": f"Bearer {token}"} for token in wrong)):
            assert (await client.post("chat/completions", json=CALL, headers=headers)).status_code == 401
            assert (await client.get("models", headers=headers)).status_code == 401
        assert upstream.requests == []
        assert (await client.get("models", headers={"authorization": f"bearer {gateway.token}"})).status_code == 200


async def test_no_request_leaves_the_configured_base_url(upstream, other):
    host = other.url.removeprefix("http://")
    climbs = ("../admin", "%2e%2E/admin", "..%2fadmin", "%252e%252e/admin", "..\\admin", "..;/admin", "a/../..")
    targets = [f"{other.url}/openai/v1/models", f"//{host}/v1", f"/openai@{host}/v1", f"/openai//{host}/v1"]
    targets += ["/openai/admin", "/openai/v1x", "/anthropic/v1/models", "/vertex/v1", "/", "/openai/v1/..#"]
    async with serving(upstream) as (gateway, _):
        for target in (*targets, *(f"/openai/v1/{climb}" for climb in climbs)):
            assert await status_of(gateway, f"GET {target} HTTP/1.1") in (400, 403, 404), target
        assert await status_of(gateway, f"CONNECT {host} HTTP/1.1") == 400
        assert await status_of(gateway, "not http") == 400
        assert upstream.requests == []
        steering = f"host: {host}\r\nx-forwarded-host: {host}\r\n"
        assert await status_of(gateway, "GET /openai/v1/models/a%2Fb?x=%20 HTTP/1.1", steering) == 200
    [seen] = upstream.requests
    assert (seen.path, f"http://{seen.headers['host']}") == ("/v1/models/a%2Fb?x=%20", upstream.url)
    assert host not in seen.headers.values()
    assert other.requests == []


@needs_curl
async def test_a_redirect_is_followed_by_neither_side_and_stops_the_search(upstream, other):
    upstream.status, upstream.headers = 307, {"location": f"{other.url}/v1/chat/completions"}
    results, _ = await evaluate(curl(upstream, more="--location"))
    assert (other.requests, results.evaluations) == ([], 0)
    assert "redirects" in results.stop_detail


async def test_calls_that_could_not_be_metered_are_refused(upstream):
    async with serving(upstream) as (_, client):
        zipped = {"content": gzip.compress(json.dumps(CALL).encode()), "headers": {"content-encoding": "gzip"}}
        assert (await client.post("chat/completions", **zipped)).status_code == 415
        upgrade = {"connection": "upgrade", "upgrade": "websocket"}
        assert (await client.get("responses", headers=upgrade)).status_code == 426
        assert upstream.requests == []
        assert (await client.get("models", headers=upgrade | {"upgrade": "h2c"})).status_code == 200


@pytest.mark.parametrize(
    ("name", "environ", "sent", "arrives"),
    [
        ("openai", {}, "authorization", {}),
        ("acme", {"ACME_API_KEY": KEY, "OPENAI_API_KEY": "x"}, "authorization", {"authorization": f"Bearer {KEY}"}),
        ("anthropic", {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_AUTH_TOKEN": "x"}, "x-api-key", {"x-api-key": KEY}),
        ("anthropic", {"ANTHROPIC_AUTH_TOKEN": KEY}, "authorization", {"authorization": f"Bearer {KEY}"}),
        ("gemini", {"GOOGLE_API_KEY": f"{KEY}\n"}, "query", {"x-goog-api-key": KEY}),
    ],
)
async def test_the_upstream_gets_its_own_key_if_there_is_one_and_never_the_token(
    upstream, name, environ, sent, arrives
):
    async with serving(upstream, name, environ) as (gateway, client):
        del client.headers["authorization"]
        in_query = sent == "query"
        query, headers = {"key": gateway.token} if in_query else {}, {} if in_query else {sent: gateway.token}
        await client.get("models", params={"alt": "sse", **query}, headers=headers)
    [seen] = upstream.requests
    assert {k: v for k, v in seen.headers.items() if "key" in k or "auth" in k} == arrives
    assert seen.path == "/v1/models?alt=sse"


async def test_of_two_keys_for_one_provider_the_upstream_gets_the_one_that_the_program_chose(upstream):
    environ = {"ANTHROPIC_API_KEY": "first", "ANTHROPIC_AUTH_TOKEN": "second"}
    async with serving(upstream, "anthropic", environ) as (gateway, client):
        given = Upstreams(None, environ).environment(gateway.url, gateway.token)
        for name in environ:
            await client.get("models", headers={"authorization": f"Bearer {given[name]}"})
    assert [seen.headers["authorization"] for seen in upstream.requests] == ["Bearer first", "Bearer second"]


async def test_a_key_that_the_provider_quotes_does_not_reach_the_program(upstream):
    upstream.status, upstream.body = 401, f"bad key {KEY}".encode()
    async with serving(upstream) as (_, client):
        assert (await client.get("models")).text == "bad key [redacted]"


async def test_large_chunked_and_empty_messages_pass_over_one_connection(upstream):
    async def pieces():
        for _ in range(8):
            yield b"x" * 1_000_000

    upstream.body, upstream.headers = gzip.compress(b"y" * 8_000_000), {"content-encoding": "gzip"}
    async with serving(upstream) as (gateway, client):
        response = await client.post("files", content=pieces(), headers={"expect": "100-continue"})
        assert (response.content, upstream.requests[0].body) == (b"y" * 8_000_000, b"x" * 8_000_000)
        assert (await client.head("files")).status_code == 200
        upstream.status, upstream.body, upstream.headers = 204, b"", {}
        assert (await client.delete("files/1")).status_code == 204
        assert len(gateway._sockets) == 1


async def test_an_upstream_that_is_down_gives_a_clear_error():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        (down := Recorder()).url = f"http://127.0.0.1:{bound.getsockname()[1]}"
        async with serving(down) as (_, client):
            response = await client.get("models")
    assert (response.status_code, "no answer" in response.text) == (502, True)


@needs_curl
async def test_other_requests_are_never_billed_cached_or_retried(upstream):
    upstream.status = 503
    post = 'curl -s "$ANTHROPIC_BASE_URL/v1/messages/count_tokens" -H "x-api-key: $ANTHROPIC_API_KEY" -d "$1"'
    command = shell(post, "{input}", upstreams={"anthropic": upstream.url})
    results, outputs = await evaluate(command, [json.dumps(CALL)] * 2)
    assert (len(upstream.requests), outputs, results.spent_usd, results.skipped) == (2, ["{}", "{}"], 0, 0)


@needs_curl
async def test_a_call_to_a_provider_that_is_no_upstream_stops_the_search_and_scores_nothing(upstream, other):
    post = 'curl -sf "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" -d "$1"'
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": other.url}
    results, _ = await evaluate(shell(post, "{input}", upstreams={"openai": upstream.url}, env=env), [json.dumps(CALL)])
    assert (upstream.requests, other.requests, results.evaluations) == ([], [], 0)
    assert "called anthropic, which is not one of its upstreams" in results.stop_detail


@needs_curl
async def test_a_proxy_in_the_programs_environment_is_not_used_for_the_gateway(other):
    with ProviderServer() as server:
        results, _ = await evaluate(curl(server, env={"http_proxy": other.url, "no_proxy": "", "NO_PROXY": ""}))
    assert (len(server.requests), other.requests, results.errors) == (1, [], ())


async def test_no_provider_key_reaches_the_programs_environment(upstream, monkeypatch):
    names = ("OPENAI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "GROQ_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN")
    for i, name in enumerate(names):
        monkeypatch.setenv(name, f"{KEY}-{i}")
    env = {"COPY": f"Bearer {KEY}-0", "OPENROUTER_API_KEY": KEY[::-1], "TOOL_API_KEY": "the tool's own"}
    command = python(
        "import json, os; print(json.dumps(dict(os.environ)))", upstreams={"openai": upstream.url}, env=env
    )
    first, second = await command({}, ""), await command({}, "")
    assert KEY not in first
    assert KEY[::-1] not in first
    seen = json.loads(first)
    assert seen["OPENAI_API_KEY"] == seen["GROQ_API_KEY"] != json.loads(second)["OPENAI_API_KEY"]
    assert seen["TOOL_API_KEY"] == "the tool's own"
    assert "MISTRAL_API_KEY" not in seen
    urls = (
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "GOOGLE_GEMINI_BASE_URL",
        "GOOGLE_VERTEX_BASE_URL",
        "GROQ_BASE_URL",
    )
    [gateway] = {urlsplit(seen[name]).netloc for name in urls}
    assert gateway.startswith("127.0.0.1:")
    assert gateway not in upstream.url


def test_by_default_the_upstreams_are_the_providers_that_the_environment_names():
    def configured(given, **environ):
        found = Upstreams(given, environ).by_name.items()
        return {name: upstream.origin + upstream.path for name, upstream in found if upstream.origin}

    local = "http://127.0.0.1:8080/v1"
    assert configured(None, OPENAI_API_KEY=" ", GROQ_API_KEY=KEY) == {}
    assert configured(None, OPENAI_API_BASE=local, ANTHROPIC_API_KEY=KEY) == {
        "openai": local,
        "anthropic": "https://api.anthropic.com",
    }
    assert configured({"acme": local}, OPENAI_API_KEY=KEY) == {"acme": local}
    assert configured({}, OPENAI_API_KEY=KEY) == {}
