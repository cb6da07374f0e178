"""examples/service under uvicorn, each worker in a process of its own, over real HTTP."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.loopback import SSL, ChatServer

pytest.importorskip("fastapi.sse")
pytest.importorskip("uvicorn")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="passes a socket and sends signals")

EXAMPLE = Path(__file__).parents[2] / "examples" / "service"
ORDER = {"problem": "arithmetic", "method": "brute_force", "budget_usd": 50}
EVALUATIONS, CALLS, IN_FLIGHT = 4 * 40, 2 * 40 + 4 * 40, 20  # two solvers share each plan through the cache
FLOOD = 2_000

# The example, with a problem whose events overflow the socket's buffers and then the search's own, made small.
FLOODED = f"""
import asyncio, os, rolecast, rolecast.report.feed
from main import PROBLEMS, app

rolecast.report.feed.KEPT = 200

async def agent(models, question):
    while not os.path.exists("go"):
        await asyncio.sleep(0.05)
    rolecast.charge(1e-6)
    return question

async def grade(expected, actual):
    return expected == actual

names = [letter * 10_000 for letter in "ab"]
PROBLEMS["flood"] = rolecast.Problem(agent, {{"role": names}}, [(i, i) for i in range({FLOOD // 2})], grade)
"""


class Provider(ChatServer):
    """Answers `allowed` calls and holds the rest, so that a search is in mid-flight for as long as a test needs."""

    allowed, held = 10**9, 0

    async def handle(self, request):
        await request.read()
        self.held += 1
        while len(self.requests) >= self.allowed:
            await asyncio.sleep(0.01)
        self.held -= 1
        return await super().handle(request)

    def release(self):
        self.allowed = 10**9


class Service:
    def __init__(self, folder, provider, store=""):
        self.folder, self.provider, self.store, self.process = folder, provider, store, None
        self.socket = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self.http = httpx.Client(base_url=url, timeout=120, verify=SSL, headers={"connection": "close"})

    def boot(self, module="main"):
        settings = {"OPENAI_BASE_URL": f"{self.provider.url}/v1", "OPENAI_API_KEY": "key-for-the-test"}
        settings["SERVICE_STORE"] = self.store
        fd = self.socket.fileno()
        options = ["--app-dir", EXAMPLE, "--fd", str(fd), "--timeout-graceful-shutdown", "1"]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", f"{module}:app", *options],
                cwd=self.folder,
                env=os.environ | settings,
                pass_fds=[fd],
                stdout=log,
                stderr=log,
            )

    def start(self, **changes):
        response = self.http.post("/searches", json=ORDER | changes)
        assert response.status_code == 202, response.text
        return f"/searches/{response.json()['id']}"

    def job(self, path):
        return self.http.get(path).raise_for_status().json()

    def events(self, path):
        with self.http.stream("GET", f"{path}/events") as response:
            yield from read_events(response)

    def stall(self, path):
        """Wait until the search has some scores, and the provider holds its calls."""
        seen = 0
        for kind, _ in self.events(path):
            if (seen := seen + (kind == "evaluated")) == 5:
                break
        until(lambda: self.provider.held)

    def logged(self):
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]


def read_events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    for line in response.iter_lines():
        if line.startswith("event: "):
            kind = line.removeprefix("event: ")
        elif line.startswith("data: "):
            yield kind, json.loads(line.removeprefix("data: "))


def until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@contextmanager
def worker(*arguments):
    service = Service(*arguments)
    with service.socket, service.http:
        yield service
    service.process.kill()
    service.process.wait()
    print((service.folder / "log").read_text()[-5000:])


@pytest.fixture
def service(tmp_path):
    with Provider() as provider, worker(tmp_path, provider) as service:
        yield service


@pytest.fixture
def workers(tmp_path, postgres):
    """Two on one PostgreSQL, each on a port of its own so that a test can choose between them."""
    with (
        Provider() as provider,
        worker(tmp_path, provider, postgres) as one,
        worker(tmp_path, provider, postgres) as two,
    ):
        provider.allowed = 60
        one.boot()
        two.boot()
        yield one, two


def test_two_clients_at_once_get_their_own_searches_and_the_log_is_json(service):
    service.provider.allowed = 0
    service.boot()
    for change, cause in [
        ({"problem": "x"}, "arithmetic"),
        ({"goal": "bets"}, "'best'"),
        ({"budget_usd": 0}, "than 0"),
    ]:
        refusal = service.http.post("/searches", json=ORDER | change)
        assert refusal.status_code == 422 and cause in refusal.text
    assert service.http.get("/searches/x/events").status_code == service.http.delete("/searches/x").status_code == 404

    paths = [service.start(), service.start(goal="pareto")]
    assert service.start() == paths[0]
    streams = [service.events(path) for path in (*paths, paths[0])]
    assert [next(stream)[0] for stream in streams] == ["started"] * 3
    service.provider.release()
    with ThreadPoolExecutor() as clients:
        first, second, watcher = clients.map(list, streams)

    assert watcher == first
    jobs = [service.job(path) for path in paths]
    assert jobs[0]["search_id"] != jobs[1]["search_id"]
    for job, (*events, last) in zip(jobs, (first, second), strict=True):
        assert last == ("job", job) and job["state"] == "finished" and job["result"]["evaluations"] == EVALUATIONS
        assert {data["search_id"] for _, data in events} == {job["search_id"]}
        assert Counter(kind for kind, _ in events)["evaluated"] == EVALUATIONS and events[-1][0] == "finished"
    prices = {"gpt-5.4": 0.004, "gpt-5.4-mini": 0.0012}  # of ChatServer's 1,000 input and 100 output tokens
    billed = sum(prices[model] for model, _ in service.provider.requests)
    assert sum(job["result"]["spent_usd"] for job in jobs) == pytest.approx(billed)
    ends = {line["search_id"] for line in service.logged() if line["event"] == "finished"}
    assert ends == {job["id"] for job in jobs}
    assert "key-for-the-test" not in str(service.logged())


def cancelled(service, path):
    """Cancel a stalled search, and check that it spent no more than was in flight."""
    with ThreadPoolExecutor() as client:
        reply = client.submit(service.http.delete, path)
        # One call at a time, so that the search cannot run to its end before its owner has heard.
        while not reply.done():
            time.sleep(0.1)
            service.provider.allowed += 1
        job = reply.result().json()
    assert (job["state"], job["result"]["stop_reason"]) == ("cancelled", "stopped")
    assert job["result"]["best"] and 5 <= job["result"]["evaluations"] < EVALUATIONS
    assert len(service.provider.requests) <= 60 + 3 * IN_FLIGHT
    service.provider.release()
    return job


def test_a_search_started_on_one_worker_is_streamed_and_cancelled_on_the_other(workers):
    one, two = workers
    two.stall(path := one.start())
    assert two.start() == path
    job = cancelled(two, path)
    calls = len(one.provider.requests)
    assert one.job(path) == job
    time.sleep(3)  # long enough for either to take it over
    assert (two.job(path), len(one.provider.requests)) == (job, calls)


def test_when_the_owner_is_killed_the_other_worker_takes_over_and_the_stream_goes_on(workers):
    one, two = workers
    two.stall(path := one.start())
    stream = two.events(path)
    assert next(stream)[0] == "started"
    one.process.kill()
    one.process.wait()
    one.provider.release()
    *events, (_, job) = stream
    assert "started" in [kind for kind, _ in events]
    assert job["state"] == "finished" and job["result"]["evaluations"] == EVALUATIONS
    assert 5 <= job["result"]["reused"] < EVALUATIONS
    assert len(set(one.provider.requests)) == CALLS
    assert len(one.provider.requests) - CALLS <= IN_FLIGHT


def test_a_tenant_pays_for_sees_and_forgets_only_its_own(service):
    service.boot()
    paths = {}
    for tenant in ("acme", "globex"):
        service.http.headers["x-tenant"] = tenant
        paths[tenant] = service.start()
        *_, (_, job) = service.events(paths[tenant])
        assert (job["state"], job["result"]["reused"]) == ("finished", 0)
    assert len(service.provider.requests) == 2 * CALLS
    assert service.http.get(paths["acme"]).status_code == service.http.delete(paths["acme"]).status_code == 404
    assert service.http.delete("/searches").json() == {"forgotten": [job["id"]]}
    assert service.http.get(paths["globex"]).status_code == 404
    del service.http.headers["x-tenant"]
    assert (service.http.get(paths["acme"]).status_code, service.http.delete("/searches").status_code) == (404, 422)
    assert service.http.get(paths["acme"], headers={"x-tenant": "acme"}).status_code == 200


def test_a_cancel_stops_the_spending_keeps_the_scores_and_outlasts_a_restart(service):
    service.provider.allowed = 60
    service.boot()
    service.stall(path := service.start())
    job = cancelled(service, path)
    calls = len(service.provider.requests)

    service.process.kill()
    service.process.wait()
    service.boot()
    assert list(service.events(path)) == [("job", job)]
    assert len(service.provider.requests) == calls


def test_a_client_that_stops_reading_holds_up_nothing_and_misses_nothing_in_silence(service):
    (service.folder / "flooded.py").write_text(FLOODED)
    service.boot("flooded")
    stream = service.events(path := service.start(problem="flood"))
    assert next(stream)[0] == "started"
    (service.folder / "go").touch()
    until(lambda: service.job(path)["state"] == "finished")
    events = [(kind, data.get("count")) for kind, data in stream]
    kinds, missed = Counter(kind for kind, _ in events), sum(count or 0 for _, count in events)
    assert service.job(path)["result"]["evaluations"] == FLOOD
    assert 0 <= FLOOD - kinds["evaluated"] <= missed
    assert [kind for kind, _ in events[-2:]] == ["finished", "job"]


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_a_restart_in_mid_search_resumes_it_unasked(service, how):
    provider = service.provider
    provider.allowed = 60
    service.boot()
    service.stall(path := service.start())
    next(listener := service.events(path))  # an open stream must not keep the process up
    service.process.send_signal(getattr(signal, how))
    if how == "SIGTERM":
        until(lambda: any("application shutdown" in line["event"] for line in service.logged()))
        provider.release()
    service.process.wait(120)
    listener.close()
    provider.release()
    until(lambda: not provider.held)
    assert len(provider.requests) < CALLS

    service.boot()
    *_, (_, job) = service.events(path)
    assert job["state"] == "finished" and job["result"]["evaluations"] == EVALUATIONS
    assert 5 <= job["result"]["reused"] < EVALUATIONS
    assert len(set(provider.requests)) == CALLS
    assert len(provider.requests) - CALLS <= (IN_FLIGHT if how == "SIGKILL" else 0)
