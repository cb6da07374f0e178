import itertools
import secrets
import time
import uuid
from datetime import datetime
from types import SimpleNamespace

import httpx
import pytest

import rolecast
from tests.loopback import PRICES, SSL, ChatServer
from tests.searching import problem, same, search

MODELS = list(PRICES)[:2]
CALLS = 2 * 2 * 10


def ends_with(expected, actual):
    return actual.endswith(f"Answer {expected}")


def two_steps(chat, prompt, eval_fn=ends_with, **more):
    """The version of an agent whose code never changes, whatever `prompt` gives."""
    HIDDEN.update(prompt=prompt, chat=chat)
    return problem(agent, MODELS, eval_fn=eval_fn, **more)


HIDDEN = {}


def agent(models, given):
    chat = globals()["HID" + "DEN"]["chat"]
    chat.ask(models["solver"], f"Plan {given}")
    return chat.ask(models["solver"], f"{globals()['HID' + 'DEN']['prompt'](given)} {given}")


@pytest.fixture
def engine(tmp_path):
    return {"store": tmp_path / "runs.db"}


def in_a_file(tmp_path):
    path = tmp_path / "prompt.txt"
    return lambda _: path.read_text(), path.write_text


def in_a_dict(_):
    prompts = {}
    return lambda _: prompts["answer"], lambda text: prompts.update(answer=text)


def in_an_attribute(_):
    settings = SimpleNamespace()
    return lambda _: settings.prompt, lambda text: setattr(settings, "prompt", text)


@pytest.mark.parametrize("place", [in_a_file, in_a_dict, in_an_attribute])
async def test_an_edit_is_noticed_and_only_the_changed_calls_are_paid_for(chat, engine, tmp_path, place):
    read, write = place(tmp_path)
    write("Answer")
    assert (await search(two_steps(chat, read), engine=engine)).best.score == 1
    unchanged = await search(two_steps(chat, read), engine=engine)
    assert (len(chat.requests), unchanged.best.score) == (CALLS, 1)
    assert not any("requests" in warning for warning in unchanged.warnings)

    write("Broken")
    edited = await search(two_steps(chat, read), engine=engine)
    assert [combo.score for combo in edited.combos] == [0, 0]
    assert {prompt.split()[0] for _, prompt in chat.requests[CALLS:]} == {"Broken"}
    assert len(chat.requests) == CALLS + CALLS // 2
    assert any("requests have changed" in warning for warning in edited.warnings)

    write("Answer")
    assert (await search(two_steps(chat, read), engine=engine)).best.score == 1
    assert len(chat.requests) == CALLS + CALLS // 2


async def test_an_edit_in_a_frameworks_graph_is_noticed(chat, engine):
    graphs = pytest.importorskip("langgraph.graph")

    def compiled(word):
        graph = graphs.StateGraph(dict)
        graph.add_node("answer", lambda state: {"text": chat.ask(state["model"], f"{word} {state['text']}")})
        return graph.set_entry_point("answer").compile()

    def run(models, given):
        return globals()["HID" + "DEN"]["graph"].invoke({"model": models["solver"], "text": given})["text"]

    for word, score in (("Answer", 1), ("Broken", 0)):
        HIDDEN["graph"] = compiled(word)
        results = await search(problem(run, MODELS, eval_fn=ends_with), engine=engine)
        assert [combo.score for combo in results.combos] == [score, score]


@pytest.mark.parametrize("varying", [uuid.uuid4, datetime.now, time.time, secrets.token_urlsafe])
async def test_a_time_or_an_id_in_a_prompt_is_no_edit_and_hides_none(chat, engine, tmp_path, varying):
    read, write = in_a_file(tmp_path)
    unsteady = two_steps(chat, lambda given: f"{varying()} {read(given)}")
    write("Answer")
    await search(unsteady, engine=engine)
    again = await search(unsteady, engine=engine)
    assert (len(chat.requests), again.best.score, again.warnings) == (CALLS, 1, ())
    write("Broken")
    assert [combo.score for combo in (await search(unsteady, engine=engine)).combos] == [0, 0]


async def test_scores_are_kept_on_the_next_day_and_an_edit_after_the_dated_call_is_noticed(chat, engine):
    def run(models, given):
        hidden = globals()["HID" + "DEN"]
        plan = hidden["chat"].ask(models["solver"], f"Today is {hidden['day']:%A, %B %d, %Y}. Plan {given}")
        return hidden["chat"].ask(models["solver"], f"{plan} {hidden['word']} {given}")

    found = []
    for day, word in ((30, "Answer"), (31, "Answer"), (31, "Broken")):
        HIDDEN.update(chat=chat, day=datetime(2030, 1, day), word=word)
        results = await search(problem(run, MODELS, eval_fn=ends_with), engine=engine)
        found.append((len(chat.requests), results.combos[0].score, len(results.warnings)))
    assert found[:2] == [(CALLS, 1, 0)] * 2
    assert found[2][:2] == (2 * CALLS, 0)


async def test_an_agent_whose_requests_cannot_be_lined_up_resumes_and_is_told(chat, engine):
    counter = itertools.count()
    unsteady = two_steps(chat, lambda _: f"{'very ' * next(counter)} Answer")
    await search(unsteady, engine=engine)
    again = await search(unsteady, engine=engine)
    assert (len(chat.requests), again.best.score) == (CALLS, 1)
    assert any("cannot be checked" in warning for warning in again.warnings)


async def test_an_edit_to_a_judges_prompt_is_noticed_and_pays_for_no_call_of_the_agent(chat, engine, tmp_path):
    path = tmp_path / "judge.txt"

    def judge(expected, actual):
        return "kindly" in globals()["HID" + "DEN"]["chat"].ask(MODELS[0], f"{path.read_text()} {actual}")

    for text, score in (("Judge kindly", 1), ("Judge harshly", 0)):
        path.write_text(text)
        chat.requests.clear()
        results = await search(two_steps(chat, lambda _: "Answer", judge), engine=engine)
        assert results.combos[0].score == score
    assert {prompt.split()[0] for _, prompt in chat.requests} == {"Judge"}


@pytest.mark.parametrize("more", [{"version": "v1"}, {}], ids=["version", "charge"])
async def test_nothing_is_run_again_with_a_version_or_a_charge(chat, engine, more):
    runs = []

    def prompt(given):
        runs.append(given)
        if not more:
            rolecast.charge(0.01)
        return "Answer"

    for _ in range(2):
        results = await search(two_steps(chat, prompt, **more), engine=engine)
    assert len(runs) == CALLS // 2
    assert any("cannot be checked" in warning for warning in results.warnings) == (not more)


async def test_an_agent_that_now_raises_keeps_its_scores_and_is_told(chat, engine):
    await search(two_steps(chat, lambda _: "Answer"), engine=engine)
    again = await search(two_steps(chat, lambda _: {}["API_KEY"]), engine=engine)
    assert again.best.score == 1
    assert any("KeyError" in warning for warning in again.warnings)


@pytest.mark.parametrize("how", ["ask", "stream"])
async def test_with_the_cache_off_an_edit_to_a_later_call_is_noticed(chat, engine, how):
    read, write = in_a_dict(None)
    engine["cache"] = False
    chat.ask = getattr(chat, how)
    write("Answer")
    for _ in range(2):
        results = await search(two_steps(chat, read), engine=engine)
    assert (len(chat.requests), results.best.score, results.warnings) == (CALLS, 1, ())
    write("Broken")
    assert [combo.score for combo in (await search(two_steps(chat, read), engine=engine)).combos] == [0, 0]


async def test_a_reply_that_was_masked_is_not_taken_for_an_edit(chat, engine):
    def run(models, given):
        ask = globals()["HID" + "DEN"]["chat"].ask
        return ask("a", ask("a", f"sk-zq8abcdefghij0123456789 Answer {given}"))

    HIDDEN["chat"] = chat
    for _ in range(2):
        await search(problem(run, "a", eval_fn=ends_with), engine=engine | {"cache": False})
    assert len(chat.requests) == 20


@pytest.mark.parametrize("traces", [True, False])
async def test_a_server_on_a_new_port_is_no_edit(chat, engine, traces):
    engine["traces"] = traces
    await search(two_steps(chat, lambda _: "Answer"), engine=engine)
    with ChatServer() as moved:
        again = await search(two_steps(moved, lambda _: "Answer"), engine=engine)
    assert (moved.requests, again.reused, again.warnings) == ([], CALLS // 2, ())


async def test_a_prompt_that_is_drawn_from_a_few_is_no_edit(chat, engine):
    await search(two_steps(chat, lambda _: "Heads. Answer"), engine=engine)
    draws = itertools.chain(["Tails"] * 7, itertools.repeat("Heads"))
    again = await search(two_steps(chat, lambda _: f"{next(draws)}. Answer"), engine=engine)
    assert len(chat.requests) == CALLS
    assert any("cannot be checked" in warning for warning in again.warnings)


async def test_references_whose_actions_the_agent_no_longer_takes_are_made_again(chat, engine):
    def run(models, given):
        hidden = globals()["HID" + "DEN"]
        answer = hidden["chat"].ask(models["solver"], given)
        httpx.post(f"{hidden['chat'].url}/orders", json={"queue": hidden["queue"]()}, verify=SSL)
        return answer.partition(":")[2]

    async def reused(queue):
        HIDDEN.update(chat=chat, queue=queue)
        acting = rolecast.Problem(run, {"solver": MODELS}, inputs=["x", "y"], eval_fn=same, tools="hold")
        return (await search(acting, engine=engine, baseline={"solver": MODELS[0]})).reused

    assert [await reused(queue) for queue in (lambda: "old", lambda: "old", lambda: "new")] == [0, 4, 0]
    assert await reused(lambda: secrets.token_hex()) == 4
