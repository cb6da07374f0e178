"""`explain` and `changes` after real searches over loopback, once the Engine has closed."""

import inspect
import io
import pickle

import httpx
import pytest
from aiohttp import web

import rolecast
from bench import explain as agent
from rolecast.engine.results import load_results
from tests.loopback import SSL, Server
from tests.searching import problem, same, search

PRICES = {name: {"input_price": usd, "output_price": usd} for name, usd in zip("abcd", (40, 4, 3, 2), strict=True)}
RULES = {role: rolecast.Role(model="a", caller=role) for role in agent.ROLES}


class Provider(Server):
    plant = None

    async def handle(self, request):
        return web.json_response(agent.reply(await request.json(), self.plant, seed=0))


@pytest.fixture
def provider():
    with Provider() as server, httpx.Client(base_url=server.url, verify=SSL) as client:

        def ask(model, messages, **settings):
            reply = client.post("/v1/chat/completions", json={"model": model, "messages": messages, **settings})
            return reply.json()["choices"][0]["message"]

        server.ask = ask
        yield server


def rows(count):
    return [(f"Question {i}", "right") for i in range(count)]


def as_it_is(provider, models, count, eval_fn=same):
    def answer(question):
        return agent.answer(lambda role, *args, **settings: provider.ask("a", *args, **settings), question)

    return rolecast.Problem(answer, models, rows(count), eval_fn, roles=RULES, version="1", tools="read")


def summary(results):
    results.print_summary(file := io.StringIO(), details=True)
    return file.getvalue()


@pytest.mark.parametrize(
    ("plant", "said"),
    [
        ("skipped", "research is never reached, because triage answers by itself"),
        ("malformed", "research makes malformed tool calls (the arguments of look_up are not JSON)"),
        ("loop", "research runs a longer loop ("),
        ("error", "the agent raises an error (json.decoder.JSONDecodeError"),
        ("cut_short", "the replies of write are cut short at the limit of 64 tokens"),
    ],
)
async def test_an_agent_as_it_is_has_its_planted_cause_named(provider, tmp_path, plant, said):
    provider.plant, role = plant, agent.PLANTS[plant]
    models = {role: ["d"], "research" if role == "write" else "write": ["b"]}
    engine = {"store": tmp_path / "s.db", "model_prices": PRICES}
    results = await search(as_it_is(provider, models, 36), engine=engine)
    loser = {each: labels[-1] for each, labels in models.items()}
    found = results.explain(loser)
    assert (found.role, found.cause) == (role, plant) and said in found.text
    assert said in " ".join(summary(results).split())
    assert load_results(tmp_path / "s.db").explain(loser) == pickle.loads(pickle.dumps(results)).explain(loser) == found


async def test_roles_that_hold_one_model_are_told_apart_in_an_agent_that_takes_models(provider):
    def answer(models, question):
        return agent.answer(lambda role, *args, **settings: provider.ask(models[role], *args, **settings), question)

    provider.plant = "skipped"
    models = {"triage": ["a", "d"], "research": ["a", "d"], "write": ["a"]}
    engine = {"model_prices": PRICES, "traces": False}
    results = await search(rolecast.Problem(answer, models, rows(36), same, version="1"), engine=engine)
    found = results.explain({"triage": "d", "research": "d", "write": "a"})
    assert (found.role, found.cause) == ("triage", "skipped") and "research is never reached" in found.text


async def test_a_proven_saving_lists_each_change_with_its_line_and_why_a_role_stayed(provider, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    provider.plant = "malformed"
    models = {"triage": ["b"], "research": ["d"], "write": ["a"]}
    results = await search(as_it_is(provider, models, 150), "auto", {"model_prices": PRICES}, goal="match:0.15")
    line = inspect.getsourcelines(agent.triage)[1] + 1
    triage, research, write = results.changes()
    assert (triage.before, triage.after, triage.sites) == ("a", "b", (f"bench/explain.py:{line}",))
    assert research.reason == "every cheaper candidate loses here, mostly by malformed tool calls"
    assert (write.after, write.reason) == ("a", "it has no other candidate")
    text = summary(results)
    assert text.startswith("Proven: ship")
    assert "The pick fails on at most 15 more inputs in 100" in " ".join(text.split())
    assert "We are 95% sure of that." in " ".join(text.split())
    assert f"\nWhat changes triage  a -> b  bench/explain.py:{line}\n" in text
    assert "Unchanged: research (a), write (a)." in text and f"research: {research.reason}\n" in text


async def test_with_nothing_worth_picking_outputs_are_shown_beside_their_expected_answers():
    async def shout(models, given):
        return f"{given}!\n"

    results = await search(problem(shout))
    text = summary(results)
    assert text.startswith("No pick: Every output scored 0.") and "ship" not in text.lower()
    assert "    expected  '2'\n    output    '2!\\n'\n" in text
    assert results.changes() == () and results.explain({"solver": "a"}).role is None


async def test_a_bad_combination_is_named_and_a_lost_store_still_leaves_a_summary(tmp_path):
    results = await search(problem(), engine={"store": tmp_path / "s.db"})
    with pytest.raises(rolecast.ConfigError, match="'z'"):
        results.explain({"solver": "z"})
    async with rolecast.Engine(tmp_path / "s.db") as engine:
        await engine.forget(results.search_id)
    forgotten = summary(results)
    (tmp_path / "s.db").unlink()
    assert results.decision.claim in " ".join(forgotten.split()) and summary(results) == forgotten
    with pytest.raises(rolecast.StoreError):
        results.explain({"solver": "b"})
