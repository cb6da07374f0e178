"""What only a cluster can show: the same results as here, deaths, waits for workers, and code that must travel."""

import asyncio
import importlib
import operator
import os
import signal
import sys
import threading
import time
import types
from contextlib import asynccontextmanager

import pytest

import rolecast
from rolecast import ConfigError
from rolecast.checking.comparison import Recheck
from tests import clusters, shop
from tests.clusters import alive, ask, mark, marks, wait_for
from tests.loopback import CALL_USD, PRICES, ChatServer
from tests.searching import numbers, until

ray = pytest.importorskip("ray", reason=clusters.NO_RAY)
pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.usefixtures("cluster")]


@pytest.fixture(scope="module")
def cluster():
    with clusters.two_nodes() as cluster:
        yield cluster


def problem(agent, models="a", count=8, eval_fn=operator.eq):
    return rolecast.Problem(agent, {"solver": list(models)}, numbers(count), eval_fn)


@asynccontextmanager
async def start(problem, engine=None, method="brute_force", **options):
    settings = {"model_prices": PRICES, "runner": rolecast.RayRunner()} | (engine or {})
    async with rolecast.Engine(**settings) as opened, opened.search(problem, method, **options) as running:
        yield running


async def search(problem, engine=None, **options):
    async with start(problem, engine, **options) as running:
        return await running.results()


async def test_tool_policies_hold_on_the_workers(tmp_path):
    def agent(prompt):
        asked = {"model": today, "messages": [{"role": "user", "content": f"{prompt} status-shipped"}]}
        asked["tools"] = [{"type": "function", "function": {"name": "refund"}}]
        clusters.client().post(f"{url}/v1/chat/completions", json=asked).raise_for_status()
        mark(tmp_path, "refunded")

    with shop.Shop() as server:
        url, today = server.url, shop.TODAY
        with pytest.raises(ConfigError, match="need a policy before it can be run: 'refund'"):
            await shop.search(shop.problem(agent, tools=None), engine={"runner": rolecast.RayRunner()})
        assert server.requests == []
        results = await shop.search(shop.problem(agent, [shop.CARELESS]), engine={"runner": rolecast.RayRunner()})
    assert (shop.scores(results), marks(tmp_path)) == ({shop.TODAY: 1, shop.CARELESS: 0.8}, [])


async def test_two_nodes_give_the_results_of_the_local_runner_and_are_left_free(chat, tmp_path):
    url, here = chat.url, os.getpid()

    def agent(models, given):
        plan = ask(url, models["planner"], given)
        if plan == "b:3":
            raise ValueError("no plan")
        for step in range(1 + "cde".index(models["solver"])):
            answer = ask(url, models["solver"], f"{plan} {step}")
        if models["planner"] + models["solver"] in ("ad", "ae", "bd"):
            time.sleep(1)  # these lose on score and cost, and must not get on the frontier by a lucky latency
        return sum(answer.encode()) % 7

    def eval_fn(expected, actual):
        """Waits for both nodes here, where the wait is not latency."""
        if os.getpid() != here:
            mark(tmp_path, ray.get_runtime_context().get_node_id())
            while len(marks(tmp_path)) < 2:
                time.sleep(0.02)
        return actual / 8

    def figures(results):
        combos = [(c.models, c.score, c.interval, round(c.cost_usd, 12), c.n, c.failures) for c in results.combos]
        pareto = sorted(str(combo.models) for combo in results.pareto)
        return results.search_id, combos, pareto, round(results.spent_usd, 12), results.stop_reason, results.warnings

    roles = {"planner": ["a", "b"], "solver": ["c", "d", "e"]}
    both = rolecast.Problem(agent, roles, numbers(10), eval_fn)
    local, remote = await search(both, {"runner": None}), await search(both)
    assert figures(remote) == figures(local)
    assert len({path.stem for path in tmp_path.iterdir()}) == 2
    await until(lambda: not any(map(alive, marks(tmp_path))) and ray.available_resources().get("CPU") == 2)
    assert ray.is_initialized()


@pytest.mark.parametrize("victim", ["worker", "node"])
async def test_a_death_loses_nothing_and_pays_for_no_finished_call_twice(victim, cluster, chat, tmp_path):
    url = chat.url

    def agent(models, given):
        ask(url, "a", f"first {given}")
        mark(tmp_path, f"{ray.get_runtime_context().get_node_id()}-{given}")
        wait_for(tmp_path / "go")
        ask(url, "a", f"second {given}")
        return given

    [node], selector = cluster.worker_nodes, Recheck(0, range(40))
    async with start(problem(agent, count=40), {"max_concurrent": 8}, selector) as running:
        try:
            await until(lambda: len(marks(tmp_path)) == 8)
            lost = marks(tmp_path, f"{node.node_id}-*")
            if victim == "worker":
                os.kill(lost[0], signal.SIGKILL)
            else:
                await asyncio.to_thread(cluster.remove_node, node, allow_graceful=False)
            await until(lambda: not alive(lost[0]))
        finally:
            (tmp_path / "go").touch()
        results = await running.results()
    if victim == "node":
        clusters.add_node(cluster)
    assert len(marks(tmp_path)) == 40 + len(lost)
    assert (results.best.n, results.best.score, results.skipped, results.warnings) == (40, 1, 0, ())
    assert len(chat.requests) == len(set(chat.requests)) == 80
    assert results.spent_usd == pytest.approx(80 * CALL_USD)
    assert [reward.spent_usd for reward in selector.rewards.values()] == pytest.approx([2 * CALL_USD] * 40)
    assert results.best.cost_usd == pytest.approx(2 * CALL_USD)


async def test_a_dead_workers_call_in_flight_gives_back_its_lead_its_slot_and_its_money(tmp_path):
    """The one call holds the only slot, the budget's first reservation, and a request that all the others need."""
    with ChatServer(delay_s=200) as chat:
        url = chat.url

        def agent(models, given):
            mark(tmp_path, given)
            ask(url, "a", "the same")
            return given

        engine = {"limits": {"a": rolecast.Limit(concurrent=1)}}
        async with start(problem(agent), engine, budget_usd=1) as running:
            await until(lambda: chat.requests)
            chat.delay_s = 0
            os.kill(marks(tmp_path)[0], signal.SIGKILL)
            results = await running.results()
    assert (results.best.n, results.best.score, len(chat.requests)) == (8, 1, 2)
    assert results.spent_usd == pytest.approx(CALL_USD)
    assert any("1 call(s) with no known cost" in warning for warning in results.warnings)


async def test_an_agent_that_kills_its_worker_every_time_fails_and_its_neighbours_do_not(tmp_path):
    def agent(models, given):
        mark(tmp_path, given)
        if given == 5:
            while len({path.stem for path in tmp_path.glob("[0-9].*")}) < 8:
                time.sleep(0.02)
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        wait_for(tmp_path / "died")
        time.sleep(0.3)
        return given

    results = await search(problem(agent))
    assert (results.best.n, results.best.failures, results.best.score) == (8, 1, 7 / 8)
    [failure] = results.errors
    assert (failure.datapoint, failure.source) == (5, "agent")
    assert failure.error.startswith("WorkerDied")
    assert len(marks(tmp_path, "[!5]")) > 7  # some did share a worker with it


async def test_waiting_for_a_worker_counts_in_neither_latency_nor_timeouts(tmp_path):
    @ray.remote(num_cpus=1)
    class Hog:
        def ready(self):
            pass

    def agent(models, given):
        if not (tmp_path / "go").exists():
            mark(tmp_path, "first")
            wait_for(tmp_path / "go")
        return given

    hogs = [Hog.remote()]
    await hogs[0].ready.remote()
    async with start(problem(agent), {"max_concurrent": 1}, timeout_s=3) as running:
        await until(lambda: marks(tmp_path))
        hogs.append(Hog.remote())  # next in line for the CPU
        await asyncio.sleep(0.5)
        os.kill(marks(tmp_path)[0], signal.SIGKILL)
        (tmp_path / "go").touch()
        await hogs[1].ready.remote()
        await asyncio.sleep(3.5)
        for hog in hogs:
            ray.kill(hog)
        results = await running.results()
    assert (results.best.n, results.best.failures) == (8, 0)
    assert max(row.latency_s for row in results._evidence.rows()) < 2


async def test_a_search_that_has_no_worker_yet_can_be_cancelled():
    group = ray.util.placement_group([{"CPU": 1}, {"CPU": 1}])
    await group.ready()
    try:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(search(problem(lambda models, given: given)), 1)
    finally:
        ray.util.remove_placement_group(group)
    await until(lambda: ray.available_resources().get("CPU") == 2)


async def test_a_second_search_gets_its_share_of_the_cluster(tmp_path):
    def endless(models, given):
        mark(tmp_path, "here")
        time.sleep(0.1)
        return given

    async with start(problem(endless, count=50_000), {"max_concurrent": 4}) as first:
        await until(lambda: len(marks(tmp_path)) == 2)
        second = await search(problem(lambda models, given: given))
        results = await first.stop()
    assert (second.best.n, second.best.score) == (8, 1)
    assert (results.stop_reason, results.best.score) == ("stopped", 1)


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    before = set(sys.modules)

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
        importlib.invalidate_caches()

    yield write
    for name in set(sys.modules) - before:
        if name.startswith("mine"):
            del sys.modules[name]


async def test_the_users_modules_reach_a_node_that_lacks_them(write_module, tmp_path):
    """The folder is on no path by the time of the search, so a worker could not find it by itself."""
    write_module("hidden/mine/__init__.py", "")
    write_module("hidden/mine/tools/late.py", "def same(given):\n    return given")
    write_module(
        "hidden/mine/agent.py",
        "import threading\nclient = threading.Lock()\n"
        "def answer(models, given):\n    from .tools import late\n    with client:\n        return late.same(given)",
    )
    sys.path.insert(0, str(tmp_path / "hidden"))
    agent = importlib.import_module("mine.agent").answer
    sys.path.remove(str(tmp_path / "hidden"))
    results = await search(problem(agent))
    assert (results.best.score, results.errors) == (1, ())


async def test_an_agent_that_cannot_be_imported_on_workers_is_refused_with_no_secret_shown(write_module):
    write_module(
        "mine.py",
        f"import os\nif os.getpid() != {os.getpid()}:\n"
        "    os.environ['NODE_TOKEN'] = '-'.join(['node', '0123456789'])\n"
        "    raise OSError('cannot log in with ' + os.environ['NODE_TOKEN'])\n"
        "def answer(models, given): ...",
    )
    with pytest.raises(ConfigError, match=r"(?s)cannot be loaded on a Ray worker.*cannot log in with \[redacted\]"):
        async with start(problem(importlib.import_module("mine").answer)):
            pytest.fail("the search started")


async def test_a_module_that_no_worker_can_find_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    exec("def answer(models, given): ...", vars(module))
    with pytest.raises(ConfigError, match="No module named 'only_here'"):
        await search(problem(module.answer))


async def test_a_secret_that_only_a_worker_knows_reaches_no_store(write_module, chat, tmp_path):
    write_module(
        "mine.py",
        f"import os\nfrom tests.clusters import ask\nif os.getpid() != {os.getpid()}:\n"
        "    os.environ['NODE_TOKEN'] = '-'.join(['node', '0123456789'])\n"
        f"def answer(models, given):\n    raise ValueError(ask({chat.url!r}, 'a', os.environ['NODE_TOKEN']))",
    )
    results = await search(problem(importlib.import_module("mine").answer, count=1), {"store": tmp_path / "runs.db"})
    assert results.errors[0].error == "ValueError: a:[redacted]"
    assert b"0123456789" not in b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file())


@pytest.mark.parametrize("part", ["The agent", "eval_fn", "A candidate or a datapoint"])
async def test_what_cannot_be_pickled_is_named_before_the_search_starts(part):
    lock = threading.Lock()
    agent = (lambda models, given: lock) if part == "The agent" else (lambda models, given: given)
    eval_fn = (lambda expected, actual: lock.locked()) if part == "eval_fn" else operator.eq
    rows = [*numbers(50), (lock if "datapoint" in part else 1, 1)]
    with pytest.raises(ConfigError, match=f"^{part} cannot be sent to Ray's workers.*_thread.lock"):
        async with start(rolecast.Problem(agent, {"solver": ["a"]}, rows, eval_fn)):
            pytest.fail("the search started")


async def test_the_address_of_another_cluster_is_refused_while_the_host_is_connected():
    with pytest.raises(ConfigError, match="already connected"):
        await search(problem(lambda models, given: given), {"runner": rolecast.RayRunner("127.0.0.1:1")})
    assert ray.is_initialized()


async def test_a_host_that_shuts_ray_down_ends_the_search_with_an_error(cluster, tmp_path):
    def agent(models, given):
        mark(tmp_path, given)
        time.sleep(200)

    try:
        async with start(problem(agent)) as running:
            await until(lambda: marks(tmp_path))
            await asyncio.to_thread(ray.shutdown)
            with pytest.raises(rolecast.RolecastError, match="Ray was shut down"):
                await running.results()
        assert not ray.is_initialized()
    finally:
        clusters.connect(cluster)


async def test_a_call_to_a_worker_after_the_host_shut_ray_down_starts_no_new_ray(cluster, monkeypatch):
    from rolecast.runners.ray.link import WorkerLink, actor_class

    link = WorkerLink(actor_class().remote(), meter=None)
    try:
        ray.shutdown()
        with monkeypatch.context() as patch:
            patch.setattr(ray, "init", lambda: pytest.fail("Ray was started again"))
            with pytest.raises(rolecast.RolecastError, match="Ray was shut down"):
                await link.run(print)
    finally:
        clusters.connect(cluster)
