import json
import random

import httpx
import pytest

import rolecast
from rolecast.engine.results import load_results
from rolecast.store.location import locate
from tests.loopback import CALL_USD, SSL
from tests.searching import problem, search


async def test_a_trace_holds_the_evaluation_and_each_of_its_calls(chat, each_store):
    def agent(models, given):
        plan = chat.ask(models["planner"], given["q"])
        with rolecast.role("solver"):
            return {"answer": chat.ask(models["solver"], plan)}

    def grade(expected, actual):
        return {"correct": chat.ask("c", "right?") == "c:right?", "tone": 0.5}

    rows = [rolecast.Datapoint({"q": "čaj"}, ["tea"], tags={"lang": "cs"})]
    live = await search(
        rolecast.Problem(agent, {"planner": ["a"], "solver": ["b"]}, rows, grade), engine={"store": each_store}
    )
    [trace] = live.traces(live.best.models)
    assert [trace] == list(load_results(each_store).traces(live.best.models))
    assert (trace.input, trace.expected, trace.tags) == ({"q": "čaj"}, ["tea"], {"lang": "cs"})
    assert (trace.output, trace.score, trace.metrics) == ({"answer": "b:a:čaj"}, 1, {"correct": 1, "tone": 0.5})
    assert [(call.role, call.model) for call in trace.calls] == [("planner", "a"), ("solver", "b"), ("judge", "c")]
    call = trace.calls[1]
    assert call.request == {"model": "b", "messages": [{"role": "user", "content": "a:čaj"}]}
    assert call.reply["choices"][0]["message"]["content"] == "b:a:čaj"
    assert (call.input_tokens, call.output_tokens, call.finish_reason) == (1000, 100, "stop")
    assert (call.cost_usd, trace.cost_usd) == pytest.approx((CALL_USD, 2 * CALL_USD))


async def test_cached_regraded_and_failed_runs_keep_their_calls(chat, tmp_path):
    def agent(models, given):
        return chat.ask("a", given) + str(1 / given)

    store = {"store": tmp_path / "s.db"}
    variants = [{}, {"eval_fn": lambda expected, actual: 0.5}, {"version": "2"}]
    for variant in variants:
        results = await search(problem(agent, "a", 2, **variant), engine=store)
        failed, scored = results.traces({"solver": "a"})
        assert (failed.error, failed.output, failed.score) == ("ZeroDivisionError: division by zero", None, 0)
        for given, trace in enumerate((failed, scored)):
            [call] = trace.calls
            assert call.request["messages"][0]["content"] == str(given)
            assert call.reply["choices"][0]["message"]["content"] == f"a:{given}"
    assert len(chat.requests) == 2


async def test_without_traces_no_request_is_kept(chat, tmp_path):
    chat.reply = lambda model, prompt: "fine"
    asking = problem(lambda models, given: chat.ask("a", "a private prompt"), "a", 1)
    results = await search(asking, engine={"store": tmp_path / "s.db", "traces": False})
    [trace] = results.traces({"solver": "a"})
    assert [(call.request, call.reply, call.input_tokens) for call in trace.calls] == [(None, None, 1000)]
    with locate(tmp_path / "s.db").reading() as db:
        assert db.execute("SELECT trace FROM evaluations").fetchall() == [(None,)]


async def test_secrets_are_masked_however_json_spells_them(chat, monkeypatch):
    password, header, shaped = 'zq8"pä}ss\\zq8word', "zq8-0123456789abcdef", "sk-zq8abcdefghij0123456789"
    monkeypatch.setenv("DB_PASSWORD", password)
    chat.reply = lambda model, prompt: prompt

    def agent(models, given):
        prompt = f"{password} {json.dumps(password)} {header} key:\t{shaped} then\n{shaped}"
        chat.ask("a", prompt, {"authorization": f"Bearer {header}"})
        chat.ask("a", f"no known secret:\t{shaped}")

    [trace] = (await search(problem(agent, "a", 1))).traces({"solver": "a"})
    assert "zq8" not in repr(trace)
    assert [call.request["messages"][0]["content"].count("[redacted]") for call in trace.calls] == [5, 1]


async def test_a_combination_that_the_search_lacks_is_named_at_once():
    results = await search(problem())
    for models, message in (({"solver": "z"}, "'z'"), ({"solvr": "a"}, "solver"), ("a", "must map")):
        with pytest.raises(rolecast.ConfigError, match=message):
            results.traces(models)


@pytest.mark.parametrize("separator", [" ", "\n"])
async def test_a_conversation_takes_space_in_step_with_its_last_request(chat, tmp_path, separator):
    rng, sent = random.Random(0), []
    chat.reply = lambda model, prompt: rng.randbytes(50).hex()

    def agent(models, given):
        messages = []
        with httpx.Client(verify=SSL) as client:
            for _ in range(50):
                messages.append({"role": "user", "content": separator.join(rng.randbytes(5).hex() for _ in range(300))})
                sent.append(json.dumps({"messages": messages, "model": "a"}))
                reply = client.post(f"{chat.url}/v1/chat/completions", content=sent[-1]).json()
                messages.append(reply["choices"][0]["message"])

    results = await search(problem(agent, "a", 1), engine={"store": tmp_path / "s.db"})
    [trace] = results.traces({"solver": "a"})
    assert [json.dumps(call.request) for call in trace.calls] == sent
    with locate(tmp_path / "s.db").reading() as db:
        [(size,)] = db.execute("SELECT length(trace) FROM evaluations")
    print(size / len(sent[-1]), (tmp_path / "s.db").stat().st_size / len(sent[-1]))
    assert size < len(sent[-1]) < sum(map(len, sent)) / 20


@pytest.mark.parametrize("known", [True, False])
async def test_a_secret_that_is_streamed_back_in_pieces_is_masked(chat, tmp_path, monkeypatch, known):
    secret = "zq8Xv3Lp9Rt2Wm7K" if known else "sk-zq8abcdefghij0123456789"
    monkeypatch.setenv("SOME_API_KEY", secret if known else "")
    echoing = problem(lambda models, given: chat.stream("a", f"my key is {secret}"), "a", 1, lambda *_: 1)
    results = await search(echoing, engine={"store": tmp_path / "s.db"})
    results.to_html(tmp_path / "report.html")
    assert "zq8" not in (tmp_path / "report.html").read_text("utf-8")
    [trace] = results.traces({"solver": "a"})
    assert trace.calls[0].reply["choices"][0]["message"]["content"] == "a:my key is [redacted]"
    with locate(tmp_path / "s.db").reading() as db:
        assert db.execute("SELECT count(*) FROM responses").fetchall() == [(0,)]


async def test_a_huge_reply_is_scored_whole_and_neither_cached_nor_traced_whole(chat, tmp_path):
    text = random.Random(0).randbytes(9_000_000).hex()
    chat.reply = lambda model, prompt: text
    huge = problem(lambda models, given: chat.ask("a", given), "a", 1, lambda _, actual: actual == text, version="1")
    assert (await search(huge, engine={"store": tmp_path / "s.db"})).best.score == 1
    assert (tmp_path / "s.db").stat().st_size < 3_000_000


async def test_a_secret_in_a_choice_or_a_tag_reaches_no_file(tmp_path, monkeypatch):
    secret = "zq8Xv3Lp9Rt2Wm7K"
    monkeypatch.setenv("SOME_API_KEY", secret)
    choice = rolecast.Choice("a", system=f"Log in with {secret}.", params={"metadata": {"notes": [secret]}})
    rows = [rolecast.Datapoint(1, 1, tags={"customer": secret})]
    tagged = rolecast.Problem(lambda models, given: given, {"solver": [choice]}, rows, lambda a, b: a == b)
    results = await search(tagged, engine={"store": tmp_path / "s.db"})
    results.to_html(tmp_path / "report.html")
    results.to_yaml(tmp_path / "best.yaml")
    assert [path.name for path in tmp_path.iterdir() if path.is_file() and secret.encode() in path.read_bytes()] == []
    assert "Left out of solver: a credential in system, a credential in params." in (tmp_path / "best.yaml").read_text()
    assert rolecast.load_config(tmp_path / "best.yaml")["solver"].system == "Log in with [redacted]."
