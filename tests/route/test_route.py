"""`engine.route`, on simulated traffic."""

import asyncio
import random
import sys
from collections import Counter

import pytest

import rolecast
from tests.loopback import PRICES
from tests.searching import search, until
from tests.traffic import HALFWAY_USD, TWO, is_right, route, texts, topic, traffic

MANY = TWO | {f"poor{i}": (0.002 * (i + 1), {"chat": 0.3, "math": 0.1}) for i in range(12)}


def on_new_inputs(router, skills=TWO):
    chosen = [(router.choose(text)["solver"], text) for text in texts(400, seed=9)]
    return sum(is_right(skills, *run) for run in chosen) / 400, sum(skills[model][0] for model, _ in chosen) / 400


def hidden(text):
    """A topic that no word gives away."""
    return random.Random(text.lower()).choice(["chat", "math"])


async def test_the_gain_that_is_reported_is_the_gain_on_new_inputs():
    router = await route(traffic(texts(200)), max_cost_usd=HALFWAY_USD)
    score, cost_usd = on_new_inputs(router)
    blind = 0.525 + 0.425 * (cost_usd - 0.001) / 0.009
    assert (router.kind, router.gain.claimed, router.gain.n) == ("routed", True, 200)
    assert router.gain.interval[0] < score - blind < router.gain.interval[1]
    assert score > 0.88
    assert cost_usd < 1.15 * HALFWAY_USD
    for odd in ("", "  ", None, [], "qzx vbnk wrtplk", "Где вокзал?", "駅はどこですか", "???", "\ud800"):
        assert router.choose(odd) == {"solver": "small"}
    assert router.choose([{"role": "user", "content": "tell me the proof of this prime theorem"}])["solver"] == "large"


async def test_a_margin_gets_the_score_for_less_and_a_goal_out_of_reach_is_said(tmp_path):
    engine, runs = {"store": tmp_path / "runs.db"}, []
    router = await route(traffic(texts(200), runs=runs), engine, goal="within:0.03")
    score, cost_usd = on_new_inputs(router)
    assert score > 0.88
    assert cost_usd < 0.0065
    assert router.choose("") == {"solver": "large"}
    beyond = await route(traffic(texts(200), runs=runs), engine, goal="above:0.999")
    assert "short of the goal above:0.999" in beyond.warnings[0]
    with pytest.raises(rolecast.ConfigError, match=r"cheapest combination costs \$0.0010"):
        await route(traffic(texts(200), runs=runs), engine, max_cost_usd=0.0001)
    assert len(runs) == 400


async def test_a_specialist_with_a_low_mean_stays_and_the_useless_are_dropped_early():
    skills = MANY | {"coder": (0.001, {"chat": 0.0, "math": 0.8})}
    inputs = [text for i, text in enumerate(texts(600)) if topic(text) == "chat" or i % 2]
    runs = []
    router = await route(traffic(inputs, skills, runs=runs), max_cost_usd=0.0011)
    assert {models["solver"] for models in router.combinations} == {"small", "large", "coder"}
    assert on_new_inputs(router, skills)[0] > 0.8
    assert len(runs) == len(set(runs)) < 0.4 * len(skills) * len(inputs)
    assert router.gain.n == len(inputs) - len({text for model, text in runs if model.startswith("poor")})


async def test_a_template_around_every_input_does_not_make_a_strange_one_familiar():
    form = "Kindly answer as a helpful and careful assistant would: {}"
    router = await route(traffic([form.format(text) for text in texts(80)]), max_cost_usd=0.007)
    asked = ["a prime theorem proof", "", "matrix proof qzx vbnk wrtplk"]
    assert [router.choose(form.format(text))["solver"] for text in asked] == ["large", "small", "small"]


async def test_copies_of_an_input_are_one_row_and_are_paid_for_once():
    inputs, runs = texts(60), []
    copies = [copy for text in inputs for copy in (text, text, text.upper(), text.replace(" ", "  "))]
    router = await route(traffic(copies, topic_of=hidden, runs=runs), max_cost_usd=HALFWAY_USD)
    assert (router.gain.n, router.gain.claimed, len(runs)) == (60, False, 120)


async def test_too_few_inputs_give_a_blind_mixture_and_no_figure():
    router = await route(traffic(texts(25)), max_cost_usd=HALFWAY_USD)
    assert (router.kind, router.gain) == ("mixture", None)
    assert "Routing was not tried" in router.warnings[0]
    assert 0.002 < on_new_inputs(router)[1] < HALFWAY_USD


async def test_a_model_that_is_best_and_cheapest_is_the_fixed_choice_without_a_full_run():
    skills, runs = {"ace": (0.0005, {"chat": 1, "math": 1})} | {name: MANY[name] for name in ("poor0", "poor1")}, []
    router = await route(traffic(texts(200), skills, runs=runs))
    assert (router.kind, router.choose("tell me"), len(runs)) == ("fixed", {"solver": "ace"}, 180)


async def test_the_budget_holds_and_asking_again_pays_for_nothing_twice(tmp_path):
    engine, runs, inputs = {"store": tmp_path / "runs.db"}, [], texts(300)
    first = await route(traffic(inputs, MANY, runs=runs), engine, max_cost_usd=HALFWAY_USD, budget_usd=3)
    assert 2.8 < sum(MANY[model][0] for model, _ in runs) == pytest.approx(first.spent_usd)
    assert first.spent_usd <= 3
    assert "The budget paid for" in first.warnings[0]
    paid = len(runs)
    again = await route(traffic(inputs[::-1], MANY, runs=runs), engine, max_cost_usd=HALFWAY_USD, budget_usd=3)
    assert (len(runs), again.gain, again.combinations) == (paid, first.gain, first.combinations)
    more = await route(traffic(inputs, MANY, runs=runs), engine, max_cost_usd=0.003, budget_usd=5)
    assert more.gain.n > first.gain.n
    assert (len(runs), more.search_id) == (len(set(runs)), first.search_id)


async def test_it_reuses_a_search_of_the_same_tenant_and_leaves_that_search_alone(tmp_path):
    engine, runs = {"store": tmp_path / "runs.db"}, []
    problem = traffic(texts(60), runs=runs)
    results = await search(problem, engine=engine, goal="pareto", tenant="acme")
    async with rolecast.Engine(**engine) as opened:
        router = await opened.route(problem, tenant="acme", budget_usd=0.01)
        assert (len(runs), router.spent_usd, router.gain.n) == (120, 0, 60)
        found = await opened.searches(tenant="acme")
        assert [(s.search_id, s.method) for s in found] == [
            (router.search_id, "route"),
            (results.search_id, "brute_force"),
        ]
        await opened.route(problem, tenant="other")
    assert len(runs) == 240


async def test_a_cancelled_call_keeps_its_evaluations(tmp_path):
    engine, runs = {"store": tmp_path / "runs.db", "max_concurrent": 1}, []
    problem = traffic(texts(60), runs=runs)
    task = asyncio.create_task(route(problem, engine))
    await until(lambda: len(runs) > 30)
    task.cancel()
    await asyncio.wait([task])
    assert (await route(problem, engine)).gain.n == 60
    assert len(runs) <= 121


async def test_tags_are_learnt_from_and_an_input_without_them_gets_the_fixed_choice(caplog):
    rows = [rolecast.Datapoint(text, True, {"kind": hidden(text), "id": i}) for i, text in enumerate(texts(150))]
    router = await route(traffic(rows, topic_of=hidden), max_cost_usd=0.007)
    assert (router.gain.claimed, router.to_dict()["tags"]) == (True, ["kind"])
    chosen = [router.choose("tell me about this", tags)["solver"] for tags in ({"kind": "math"}, {"kind": "law"}, None)]
    assert chosen == ["large", "small", "small"]
    assert "the tag 'kind'" in caplog.text
    assert not (await route(traffic(rows, topic_of=hidden), max_cost_usd=0.007, tags=[])).gain.claimed


async def test_an_embedding_is_learnt_from_once_for_each_input_and_is_needed_again(tmp_path):
    embedded = []

    def embed(text):
        embedded.append(text)
        return [100 * (hidden(text) == "math"), 7]

    router = await route(traffic([*texts(150), ""], topic_of=hidden), max_cost_usd=0.007, embed=embed)
    assert (router.gain.claimed, len(embedded)) == (True, 150)
    router.save(path := tmp_path / "router.json")
    loaded = rolecast.load_router(path, embed=embed)
    assert {loaded.choose(text)["solver"] for text in texts(50, 3) if hidden(text) == "math"} == {"large"}
    assert loaded.choose("") == {"solver": "small"}
    with pytest.raises(rolecast.ConfigError, match="fitted on embeddings"):
        rolecast.load_router(path)
    with pytest.raises(rolecast.ConfigError, match="gave 3 numbers"):
        rolecast.load_router(path, embed=lambda text: [1, 2, 3]).choose("tell me about this")


@pytest.mark.parametrize("listed", [[*TWO], ["broken", *TWO]])
async def test_a_candidate_that_always_fails_is_left_out_and_an_ungraded_output_does_not_win(listed):
    async def agent(models, text):
        if models["solver"] == "broken":
            raise ValueError("no such model")
        rolecast.charge(TWO[models["solver"]][0])
        return is_right(TWO, models["solver"], text)

    def grade(expected, right):
        return 1 / right

    problem = rolecast.Problem(agent, {"solver": listed}, [(text, 1) for text in texts(80)], grade)
    router = await route(problem, max_cost_usd=0.007)
    assert [models["solver"] for models in router.combinations] == list(TWO)
    assert router.choose("the proof of this prime theorem") == {"solver": "large"}


async def test_a_large_space_is_sampled_within_the_budget():
    async def agent(models, text):
        rolecast.charge(sum(MANY[model][0] for model in models.values()))
        return all(is_right(MANY, model, text) for model in models.values())

    models = dict.fromkeys("abc", tuple(MANY))
    problem = rolecast.Problem(agent, models, [(text, 1) for text in texts(120)], lambda _, right: right, version="1")
    router = await route(problem, budget_usd=60, baseline=dict.fromkeys("abc", "large"))
    assert router.spent_usd <= 60
    assert router.score > 0.7
    assert any("Only 128 combinations" in warning for warning in router.warnings)


async def test_an_unchanged_agent_with_no_labels_is_routed_and_a_run_keeps_one_combination(chat, tmp_path):
    chat.reply = lambda model, prompt: "wrong" if model == "b" and topic(prompt) == "math" else "right"

    def agent(text):
        return chat.ask("a", text) + chat.ask("a", "again")

    cheap = rolecast.Choice("b", temperature=0.5)
    roles = {"solver": rolecast.Role(model="a")}
    problem = rolecast.Problem(agent, {"solver": [cheap]}, inputs=texts(50), roles=roles, eval_fn=str.__eq__, version=1)
    engine = {"model_prices": PRICES | {"a": {"input_price": 10, "output_price": 20}}}
    router = await route(problem, engine, max_cost_usd=0.018)
    assert router.gain.claimed
    router.save(tmp_path / "router.json")

    async def serve(applied, text):
        with applied.routing(text):
            await asyncio.to_thread(agent, text)

    hard, easy = "the proof of this prime theorem", "hello friend tell me about the weather"
    for source in (router, tmp_path / "router.json"):
        chat.requests.clear()
        with rolecast.apply(source) as applied:
            await asyncio.gather(serve(applied, hard), serve(applied, hard), serve(applied, easy))
            chat.ask("a", "outside")
        expected = {("a", hard): 2, ("a", "again"): 2, ("b", easy): 1, ("b", "again"): 1, ("b", "outside"): 1}
        assert Counter(chat.requests) == expected


async def test_an_agent_with_no_costs_is_stopped_early_and_told_why():
    runs = []

    async def agent(models, text):
        runs.append(text)
        return True

    problem = rolecast.Problem(agent, {"solver": list(TWO)}, [(text, 1) for text in texts(200)], lambda _, x: x)
    with pytest.raises(rolecast.RolecastError, match=r"known costs.*No LLM call"):
        await route(problem)
    assert len(runs) <= 32


async def unawaited(text):
    return [1.0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "match:0.03"}, "A router's goal"),
        ({"max_cost_usd": 0}, "max_cost_usd"),
        ({"budget_usd": -1}, "budget_usd"),
        ({"tags": ["lang"]}, "Unknown tag"),
        ({"tags": "lang"}, "tags must list"),
        ({"embed": "model"}, "embed must be a function"),
        ({"embed": unawaited}, "not an async one"),
        ({"embed": lambda text: [[1.0]]}, "one flat list"),
        ({"embed": lambda text: [float("nan")]}, "finite"),
        ({"embed": lambda text: [1.0] * len(text)}, "one length"),
    ],
)
async def test_a_bad_argument_is_refused_before_any_spend(options, message):
    runs = []
    with pytest.raises(rolecast.ConfigError, match=message):
        await route(traffic(texts(40), runs=runs), **options)
    assert runs == []


async def test_the_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    with pytest.raises(rolecast.ConfigError, match=r'pip install "\.\[route\]"'):
        await route(traffic(texts(40)))
