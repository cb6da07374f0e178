"""Discovery through a real Engine, judged by where the calls of inputs that it has not seen end up."""

import asyncio
import inspect
import linecache

import pytest

import rolecast
from rolecast.calls.roles.deployed import Deployment
from rolecast.live.apply import Applied
from tests.discover import shapes
from tests.discover.shapes import SHAPES, TICKETS, UNSEEN, Provider, ask
from tests.wire_server import CALL_USD, RATES

PRICES = dict.fromkeys(["gpt-4o", "gpt-4o-mini", "a", "b"], RATES)


@pytest.fixture(scope="module")
def running():
    with Provider() as server:
        yield server


@pytest.fixture
def provider(running, monkeypatch):
    running.calls.clear()
    monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
    return running


async def discover(agent, inputs=TICKETS, **options):
    async with rolecast.Engine(model_prices=PRICES) as engine:
        return await engine.discover(agent, inputs, tools="run", **options)


async def assert_sorts_calls_truly(provider, agent, found, true_roles, inputs=UNSEEN):
    """With a model of its own for each role that was found, each true role gets one, and no two the same."""
    provider.calls.clear()
    run = agent().run if isinstance(agent, type) else agent
    with Applied(Deployment(found, {name: f"for-{name}" for name in found})):
        for given in inputs:
            await (run(given) if inspect.iscoroutinefunction(run) else asyncio.to_thread(run, given))
    pairs = set(provider.calls)
    assert sorted(role for role, _ in pairs) == sorted(true_roles), found
    assert sorted(model for _, model in pairs) == sorted(f"for-{name}" for name in found), found
    return {role: model.removeprefix("for-") for role, model in pairs}


@pytest.mark.parametrize("shape", SHAPES)
async def test_the_rules_sort_the_calls_of_other_inputs_into_their_true_roles(provider, shape):
    agent, true_roles, named = SHAPES[shape]
    found = await discover(agent)
    names = await assert_sorts_calls_truly(provider, agent, found, true_roles)
    assert list(found) == [names[role] for role in true_roles]
    assert not named or tuple(found) == true_roles
    assert all(role.site.startswith(("tests/discover/shapes.py:", shapes.__file__)) for role in found.values())
    rolecast.Problem(agent, {next(iter(found)): ["a"]}, inputs=TICKETS, eval_fn=lambda expected, actual: 1, roles=found)


# Only the code says what their roles are.
NEED_A_STACK = {
    "a_class_for_each_role",
    "a_pool_a_thread_and_a_loop",
    "a_whole_prompt_chosen_by_input",
    "branches_that_differ_in_the_routers_word",
    "functions_named_as_the_http_clients_are",
    "one_conversation_in_two_functions",
    "tasks_and_a_thread",
    "the_same_documents_every_time",
    "a_value_that_no_input_has_varied_yet",
}


@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape not in NEED_A_STACK])
async def test_prompts_alone_will_do_as_they_must_for_a_command(provider, shape, monkeypatch):
    monkeypatch.setattr("rolecast.calls.roles.stack.frames", lambda wanted: ())
    agent, true_roles, _ = SHAPES[shape]
    await assert_sorts_calls_truly(provider, agent, await discover(agent), true_roles)


@pytest.mark.parametrize("shape", ["a_function_for_each_role", "all_in_one_function", "one_line_and_no_system_prompt"])
async def test_one_input_is_enough_for_an_agent_with_no_branches(provider, shape):
    agent, true_roles, _ = SHAPES[shape]
    await assert_sorts_calls_truly(provider, agent, await discover(agent, TICKETS[:1] * 3), true_roles)


async def test_rules_are_readable_and_sites_are_the_lines_to_edit(provider):
    by_function = await discover(shapes.a_function_for_each_role)
    by_prompt = await discover(shapes.all_in_one_function)
    assert by_function == {name: rolecast.Role("gpt-4o", caller=name) for name in ("triage", "research", "write")}
    prompts = [role.prompt for role in by_prompt.values()]
    assert prompts == [shapes.TRIAGE_PROMPT, shapes.RESEARCH_PROMPT, "Write a reply to"]
    for name, role in (*by_function.items(), *by_prompt.items()):
        assert f'("{name}", ' in linecache.getline(shapes.__file__, int(role.site.rpartition(":")[2]))


@pytest.mark.parametrize("shape", ["a_function_for_each_role", "all_in_one_function"])
async def test_the_truly_best_combination_wins_and_discoverys_calls_are_not_paid_for_again(provider, shape, tmp_path):
    agent = SHAPES[shape][0]
    best = {"triage": "a", "research": "b", "write": "gpt-4o"}

    def grade(expected, actual, calls):
        return sum(call.model == best[call.request["user"]] for call in calls) / len(calls)

    async with rolecast.Engine(model_prices=PRICES) as engine:
        roles = await engine.discover(agent, TICKETS[:3], tools="run")
        assert (len(provider.calls), roles.spent_usd) == (12, pytest.approx(12 * CALL_USD))
        assert [len(calls) for calls in roles.calls.values()] == [3, 6, 3]
        rows = [(ticket, "") for ticket in TICKETS[:3]]
        problem = rolecast.Problem(agent, dict.fromkeys(roles, ("a", "b")), rows, grade, roles=roles, tools="run")
        async with engine.search(problem, "brute_force") as search:
            results = await search.results()
    assert (results.best.models, results.best.score) == (best, 1)
    assert provider.calls.count(("triage", "gpt-4o")) == 3
    assert not [warning for warning in results.warnings if "rule" in warning]
    results.to_yaml(tmp_path / "best.yaml")
    provider.calls.clear()
    with rolecast.apply(tmp_path / "best.yaml"):
        agent(UNSEEN[0])
    assert dict(provider.calls) == best


async def test_a_rule_of_last_resort_survives_an_export(provider, tmp_path):
    agent = shapes.a_role_that_sends_the_input_alone
    async with rolecast.Engine(model_prices=PRICES) as engine:
        roles = await engine.discover(agent, TICKETS[:2], tools="run")
        first = next(iter(roles))
        assert roles[first].otherwise

        def grade(expected, actual, calls):
            return calls[0].model == "a"

        problem = rolecast.Problem(agent, {first: ["a"]}, [(TICKETS[0], "")], grade, roles=roles, tools="run")
        async with engine.search(problem, "brute_force") as search:
            (await search.results()).to_yaml(tmp_path / "best.yaml")
    with rolecast.apply(tmp_path / "best.yaml"):
        agent(UNSEEN[0])
    assert provider.calls[-2:] == [("draft", "a"), ("improve", "gpt-4o")]


async def test_calls_that_no_rule_can_tell_apart_are_one_role_and_a_warning(provider):
    def agent(ticket):
        text = ask("one", None, ticket["text"])
        return ask("other", None, text)

    found = await discover(agent)
    assert len(found) == 1
    assert ["No rule can tell apart" in warning and "rolecast.role" in warning for warning in found.warnings] == [True]


async def test_a_secret_in_a_prompt_stays_out_of_the_rules(provider, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "qzXvWbNmKjHgFdSaPoIu")

    def run(ticket):
        return [ask(role, f"Use {secret} to {role} the order.", ticket["text"]) for role in ("cancel", "repeat")]

    found = await discover(run)
    assert secret not in repr(found)
    await assert_sorts_calls_truly(provider, run, found, ("cancel", "repeat"))


async def test_an_agent_that_fails_on_some_inputs_gives_its_roles_and_a_warning(provider):
    def agent(ticket):
        return shapes.triage(ticket), {"English": 1}[ticket.pop("language")]

    found = await discover(agent)
    assert list(found) == ["triage"]
    assert "2 of 5 inputs" in found.warnings[0] and "KeyError" in found.warnings[0]
    assert all("language" in ticket for ticket in TICKETS)


async def test_the_budget_holds(provider):
    def agent(ticket):
        return [ask("loop", None, f"{n} {ticket['text']}", max_tokens=100) for n in range(50)]

    found = await discover(agent, TICKETS[:1], budget_usd=10 * CALL_USD)
    assert 0 < found.spent_usd <= 10 * CALL_USD + 1e-12
    assert found.spent_usd == pytest.approx(len(provider.calls) * CALL_USD)
    assert "budget" in found.warnings[0]


async def slow(ticket):
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("agent", "inputs", "options", "message"),
    [
        (lambda models, ticket: 1, TICKETS, {}, r"must take \(input\)"),
        (shapes.run, [], {}, "inputs is empty"),
        (shapes.run, "tickets.jsonl", {}, "load_inputs"),
        (shapes.run, TICKETS, {"budget_usd": 0}, "budget_usd"),
        (rolecast.Command(["echo", "{models[a]}"]), TICKETS, {}, r"Take \{models\[a\]\} out"),
        (lambda ticket: "no model", TICKETS, {}, "made no LLM call"),
        (lambda ticket: ticket["body"], TICKETS, {}, "KeyError: 'body'"),
        (slow, TICKETS, {"timeout_s": 0.01}, "timeout_s=0.01"),
    ],
)
async def test_what_cannot_be_discovered_is_an_error_that_names_the_cause(provider, agent, inputs, options, message):
    with pytest.raises(rolecast.RolecastError, match=message):
        await discover(agent, inputs, **options)
    assert provider.calls == []


async def test_a_role_is_not_named_after_a_string_that_is_handled_on_its_line(provider):
    def translate(text):
        return ask("translate", "Translate this.", text)

    def agent(ticket):
        return translate(ticket.strip()), ask("summarise", "Summarise this.", ticket.strip())

    found = await discover(agent, ["My parcel is late.", "I cannot log in."])
    assert list(found) == ["translate", "summarise"]
