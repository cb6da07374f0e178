"""Getting hold of Ray, and letting go of it. Searches run in a process of their own, where Ray is not initialised."""

import json
import socket
import subprocess
import sys
import tempfile

import pytest

import rolecast
from rolecast import ConfigError
from tests import clusters
from tests.loopback import CALL_USD
from tests.searching import cli, problem, search

pytestmark = pytest.mark.xdist_group("ray")
needs_ray = pytest.mark.skipif(not clusters.HAS_RAY, reason=clusters.NO_RAY)

SCRIPT = """
import asyncio, json, os, signal, threading
import rolecast

class Question:
    def __init__(self, number):
        self.number = number

def agent(models, question):
    return isinstance(question, Question) and os.getpid() != DRIVER and question.number

async def main():
    problem = rolecast.Problem(agent, {"solver": ["a"]}, [(Question(i), i) for i in range(1, 9)], lambda e, a: e == a)
    async with rolecast.Engine(runner=rolecast.RayRunner()) as engine, engine.search(problem, "brute_force") as search:
        import ray, psutil
        started = psutil.Process().children(recursive=True)
        sockets = [c for process in started if process.is_running() for c in process.net_connections()]
        hosts = {end.ip for c in sockets for end in (c.laddr, c.raddr) if end}
        dashboard = any("dashboard.py" in " ".join(process.cmdline()) for process in started)
        results = await search.results()
    print(json.dumps({
        "score": results.best.score,
        "hosts": sorted(hosts),
        "dashboard": dashboard,
        "left": [p.name() for p in started if p.is_running() and p.status() != "zombie"],
        "initialised": ray.is_initialized(),
        "sigterm": signal.getsignal(signal.SIGTERM) == signal.SIG_DFL,
    }))

DRIVER = os.getpid()
asyncio.run(main())
"""

AGENT = """
import httpx

client = httpx.Client(verify=False)
prompt = open("prompt.txt").read()

def answer(models, question):
    body = {{"model": models["solver"], "messages": [{{"role": "user", "content": prompt + question}}]}}
    print("this is no part of the result")
    return client.post("{url}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""

SEARCH_FILE = """
agent = "code/agent.py:answer"
scorer = "exact"
method = "brute_force"

[dataset]
path = "rows.csv"
input = "input"
expected = "expected"

[models]
solver = ["a", "b"]
"""


@pytest.fixture
def own_ray(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        for name, value in clusters.environment(folder).items():
            monkeypatch.setenv(name, value)
        yield


def python(*args, cwd=None):
    done = subprocess.run([sys.executable, *args], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_ray
def test_a_script_gets_a_ray_on_loopback_that_is_gone_after_the_search(own_ray, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    seen = json.loads(python("script.py", cwd=tmp_path))
    hosts = set(seen.pop("hosts"))
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert seen == {"score": 1, "dashboard": False, "left": [], "initialised": False, "sigterm": True}


@needs_ray
def test_the_command_line_runs_a_search_file_on_the_cluster_at_ray_address(chat, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "agent.py").write_text(AGENT.format(url=chat.url))
    (tmp_path / "prompt.txt").write_text("q")
    (tmp_path / "rows.csv").write_text("input,expected\n" + "".join(f"x{i},b:qx{i}\n" for i in range(5)))
    (tmp_path / "search.toml").write_text(SEARCH_FILE)
    with clusters.two_nodes() as cluster:
        monkeypatch.setenv("RAY_ADDRESS", cluster.address)
        out, _ = cli("run", "search.toml", "--ray", "--json", "--price", "a=1,2", "--price", "b=1,2", cwd=tmp_path)
        ray = sys.modules["ray"]
        assert len(ray._private.state.jobs()) == 2  # this process, and the command
        assert [node["Alive"] for node in ray.nodes()] == [True, True]
    results = json.loads(out)
    assert (results["best"]["models"], results["best"]["score"]) == ({"solver": "b"}, 1)
    assert results["spent_usd"] == pytest.approx(10 * CALL_USD)


@needs_ray
async def test_an_address_where_nothing_listens_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ConfigError, match=f"Could not connect to Ray at '{address}'.*ray start"):
            await search(problem(), engine={"runner": rolecast.RayRunner(address)})


@needs_ray
def test_nothing_imports_ray_before_a_search_starts():
    code = "import sys, rolecast; rolecast.Engine(runner=rolecast.RayRunner()); print('ray' in sys.modules)"
    assert python("-c", code) == "False\n"


def test_without_ray_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ConfigError, match=r"pip install .\.\[ray\]"):
        rolecast.RayRunner()


@pytest.mark.parametrize("arguments", [{"address": ""}, {"address": 6379}, {"workers": 0}, {"workers": 1.5}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(ConfigError, match=f"RayRunner's {next(iter(arguments))} must be"):
        rolecast.RayRunner(**arguments)
