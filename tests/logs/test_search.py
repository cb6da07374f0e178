import pickle
from dataclasses import replace

import openai
import pytest

import rolecast
from rolecast import ConfigError, Problem, Role
from rolecast.logs.loading import load_log
from rolecast.logs.survey import survey
from rolecast.report.decision import as_shown
from rolecast.report.examples import examples
from tests.logs import shop
from tests.searching import by_label, search

ROLES = {"triage": Role(shop.TODAY, prompt="You sort"), "support": Role(shop.TODAY, prompt="support agent")}


@pytest.fixture
def runs(write):
    return load_log(write(shop.recorded(80)))


async def match(problem, store=None, **options):
    engine = {"store": store, "model_prices": shop.PRICES}
    return await search(problem, engine=engine, **{"method": "auto", "goal": "match:0.15"} | options)


async def test_a_faithful_candidate_is_proven_and_its_export_swaps_the_live_agents_roles(provider, write, tmp_path):
    records = shop.recorded(80)
    for record in records:  # as in Langfuse, which keeps the name that the reply gave
        record["request"]["model"] += "-2026-03-05"
    runs = load_log(write(records))
    problem = Problem.from_log(runs, {name: ["faithful"] for name in survey(runs).roles}, tools={"look_up": "read"})
    results = await match(problem)
    assert (results.decision.status, results.decision.scope) == ("proven", "steps")
    assert set(results.best.models.values()) == {"faithful"} and len(results.best.models) == 2
    results.to_yaml(tmp_path / "best.yaml")

    provider.requests.clear()
    with rolecast.apply(tmp_path / "best.yaml"), openai.OpenAI() as client:
        assert shop.answer(client.chat.completions.create, shop.ticket(1001)).startswith("Hello! I have refunded")
    assert [request["model"] for request in provider.requests] == ["faithful"] * 4


@pytest.mark.parametrize("rival", ["careless", "babbler"])
async def test_a_wrong_argument_or_a_nonsense_answer_is_not_proven(provider, runs, rival):
    results = await match(Problem.from_log(runs, {"support": [rival]}, roles=ROLES))
    assert results.decision.status != "proven"


async def test_a_log_with_many_unusable_runs_proves_nothing_and_costs_nothing(provider, write, capsys):
    path = write(shop.recorded(80))
    path.write_text(path.read_text() + '{"run": "cut", "request": {"mess\n' * 20)
    runs = load_log(path)
    assert "can prove nothing" in runs.warnings[-1]
    results = await match(Problem.from_log(runs, {"support": ["faithful"]}, roles=ROLES))
    assert (results.spent_usd, provider.requests, provider.judged) == (0, [], [])
    results.print_summary()
    assert "20 of the log's 100 runs could not be used" in " ".join(capsys.readouterr().out.split())
    assert [unmet.condition for unmet in results.decision.unmet] == ["traffic"]


async def test_each_call_is_sent_on_its_recorded_context_whatever_the_candidate_answered(provider, runs):
    provider.script = lambda model, messages: shop.saying("No.")
    problem = Problem.from_log(runs[:1], {"support": ["careless"]}, roles=ROLES)
    results = await match(problem, goal="best", method="brute_force")
    sent = [request for request in provider.requests if request["model"] == "careless"]
    logged = [record["request"] for record in shop.recorded(1)[1:]]
    assert [[each.get("content") for each in request["messages"]] for request in sent] == [
        [each.get("content") for each in request["messages"]] for request in logged
    ]
    assert all(request["tools"] == shop.TOOLS for request in sent)
    assert by_label(results)["careless"].metrics["actions"] == 0


async def test_a_judge_that_passes_everything_proves_nothing(provider, runs):
    provider.verdict = lambda prompt: "correct"
    results = await match(Problem.from_log(runs, {"support": ["babbler"]}, roles=ROLES))
    assert results.decision.status != "proven" and results.decision.unmet


async def test_once_todays_model_is_shut_down_the_pick_is_held_to_the_log(provider, runs):
    provider.gone = {shop.TODAY}
    results = await match(Problem.from_log(runs, {"triage": ["faithful"], "support": ["faithful"]}, roles=ROLES))
    assert results.decision.status == "proven" and "log" in results.decision.claim
    assert results.best.models == {"triage": "faithful", "support": "faithful"}
    assert any("faithful judges in its place" in warning for warning in results.warnings)
    assert "faithful judges" in next(warning for warning in results.warnings if warning.startswith("The judge"))


async def test_many_runs_that_cannot_be_replayed_leave_the_rest_proving_nothing(provider, write):
    records = shop.recorded(120)
    for record in records[: len(records) // 3]:
        record["response"] = None
    results = await match(Problem.from_log(load_log(write(records)), {"support": ["faithful"]}, roles=ROLES))
    assert results.decision.status != "proven"
    assert "reply to a call was not recorded" in str(results.decision)


async def test_a_search_resumes_for_nothing_from_the_same_log(provider, write, tmp_path):
    def problem():
        return Problem.from_log(load_log(write(shop.recorded(80))), {"support": ["faithful"]}, roles=ROLES)

    first = await match(problem(), tmp_path / "store.db")
    provider.requests.clear(), provider.judged.clear()
    again = await match(problem(), tmp_path / "store.db")
    assert first.decision.status == again.decision.status == "proven"
    assert provider.requests == provider.judged == []


async def test_a_log_of_requests_alone_gets_its_replies_from_todays_model(provider, write, capsys):
    asked = [record["request"] for record in shop.recorded(80) if len(record["request"]["messages"]) == 2]
    problem = Problem.from_log(load_log(write(asked)), {"triage": ["faithful"]}, roles=ROLES)
    results = await match(problem)
    results.print_summary()
    assert results.decision.status == "proven" and "logged output" not in " ".join(capsys.readouterr().out.split())


async def test_the_report_shows_the_steps_that_differ_as_text(provider, runs, tmp_path):
    problem = Problem.from_log(runs[:2], {"support": ["faithful"]}, roles=ROLES)
    results = await match(problem, goal="best", method="brute_force")
    [faithful] = (combo for combo in results.combos if combo.models["support"] == "faithful")
    example = examples(as_shown(replace(results, best=faithful)), results._evidence, faithful).shown[0]
    assert example.input == shop.ticket(1)
    assert example.theirs == "Step 4, support: I have refunded order 1, and I am sorry for the wait."
    assert example.ours == example.theirs.replace("I have", "Hello! I have")
    results.to_html(tmp_path / "report.html")
    assert "Step 1, triage: billing" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("models", "roles", "message"),
    [
        ({"suport": ["a"]}, ROLES, "Did you mean 'support'"),
        ({"critic": ["a"]}, {"critic": Role(prompt="You criticise")}, "No call in the log fits .* 'critic'"),
    ],
)
def test_a_role_that_the_log_does_not_have_is_refused(provider, runs, models, roles, message):
    with pytest.raises(ConfigError, match=message):
        Problem.from_log(runs, models, roles=roles)


def test_a_missing_key_is_named_before_the_search(runs, monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        Problem.from_log(runs, {"support": ["a"]}, roles=ROLES)


def test_calls_that_went_to_a_private_server_are_not_sent_to_openai(write, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    records = [record | {"url": "https://llm.shop.example/v1/chat/completions"} for record in shop.recorded(2)]
    with pytest.raises(ConfigError, match=r"went to llm\.shop\.example.* Set OPENAI_BASE_URL"):
        Problem.from_log(load_log(write(records)), {"support": ["a"]}, roles=ROLES)


async def test_a_rare_label_that_the_candidate_never_gives_prevents_a_proof(provider, write):
    def label(model, text):
        number = int(text.split()[-1])
        return "fraud" if number % 20 == 0 and model == shop.TODAY else ("billing", "shipping")[number % 2]

    provider.script = lambda model, messages: shop.saying(label(model, messages[-1]["content"]))
    asked = [
        [{"role": "system", "content": shop.TRIAGE}, {"role": "user", "content": f"Order {n}"}] for n in range(200)
    ]
    records = [{"model": shop.TODAY, "messages": m, "response": label(shop.TODAY, m[1]["content"])} for m in asked]
    results = await match(Problem.from_log(load_log(write(records)), {"triage": ["careless"]}, roles=ROLES))
    assert results.decision.status != "proven" and "fraud" in str(results.decision.unmet)
    assert provider.judged == []


async def test_a_log_of_claudes_calls_is_replayed_at_anthropic_and_tried_on_another_provider(standins, write):
    asked = {"model": "claude-sonnet-4-6", "max_tokens": 100, "messages": [{"role": "user", "content": "Hello"}]}
    runs = load_log(
        write([{"url": "https://api.anthropic.com/v1/messages", "request": asked, "response": shop.saying("Hi")}])
    )
    rival = rolecast.Choice("gpt-5.1", provider="openai")
    problem = Problem.from_log(runs, {"agent": [rival]}, roles={"agent": Role()}, eval_fn=lambda old, new: bool(new))
    results = await search(problem)
    assert [combo.score for combo in results.combos] == [1, 1]
    assert [seen.body["model"] for seen in (*standins.anthropic.requests, *standins.openai.requests)] == [
        asked["model"],
        rival.model,
    ]


async def test_only_a_few_of_a_long_conversations_replies_go_to_the_judge(provider, write):
    turns = [{"role": ("user", "assistant")[i % 2], "content": f"This is what is said in turn {i}."} for i in range(40)]
    provider.script = lambda model, messages: shop.saying(f"Well. {turns[len(messages)]['content']}")
    runs = load_log(write([{"model": shop.TODAY, "messages": turns}]))
    results = await match(Problem.from_log(runs, {"agent": [shop.TODAY]}, roles={"agent": Role()}), goal="best")
    assert (len(provider.requests), len(provider.judged), results.best.score) == (20, 3, 1)
    assert "turn 0." not in max(provider.judged, key=len)


async def test_a_replay_can_be_pickled_for_rays_workers(provider, runs):
    problem = Problem.from_log(runs[:4], {"support": ["faithful"]}, roles=ROLES)
    problem.agent, problem.eval_fn = pickle.loads(pickle.dumps((problem.agent, problem.eval_fn)))
    assert [combo.score for combo in (await match(problem, goal="best", method="brute_force")).combos] == [1, 1]
