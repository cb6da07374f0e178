"""Under `apply`, a call is swapped only if it is like those that the search tested."""

import asyncio
import inspect
import random

import httpx
import pytest

import rolecast
from rolecast.calls.roles.deployed import CallCounts
from rolecast.live.apply import load_deployment
from rolecast.providers import HttpRequest
from tests.discover.shapes import DOCUMENTS, SHAPES, TICKETS, UNSEEN, Provider
from tests.loopback import PRICES, SSL

SORT = "You sort support tickets for a bank. Answer with one word: billing, technical or other."
ROWS = [f"Customer number {n} writes about {topic}" for n, topic in enumerate(["fees", "cards", "loans"] * 4)]
NEW = ["Wo ist mein Paket?", "x", "", "My card was declined. " * 5000, "订单还没有到", "Answer with one word"]
TOOL = {"type": "function", "function": {"name": "refund"}}


class Bot:
    """`system` and `message` make the prompts from the input."""

    def __init__(self, chat, system=lambda text: SORT, message=lambda text: text):
        self.url, self.system, self.message, self.extra = f"{chat.url}/v1/chat/completions", system, message, {}

    def body(self, text):
        messages = [{"role": "system", "content": self.system(text)}, {"role": "user", "content": self.message(text)}]
        return {"model": "a", "messages": [message for message in messages if message["content"] is not None]}

    def triage(self, text):
        return httpx.post(self.url, json=self.body(text) | self.extra, verify=SSL).json()["model"]


def is_mixed(models):
    return 0 < list(models.values()).count("b") < len(models)


async def exported(path, agent, roles=None, rows=ROWS, candidate="b", **options):
    roles = roles or {"triage": rolecast.Role("a", "triage")}

    def grade(expected, actual, calls):
        return sum(call.model == "b" for call in calls) / len(calls)

    models = {name: [candidate] for name in roles}
    dataset = [(row, "") for row in rows]
    problem = rolecast.Problem(agent, models, dataset, grade, roles=roles, version="1", tools="run", exclude=is_mixed)
    prices = PRICES | dict.fromkeys(["gpt-4o", "gpt-4o-mini"], PRICES["a"])
    async with rolecast.Engine(model_prices=prices, **options) as engine, engine.search(problem, "brute_force") as run:
        (await run.results()).to_yaml(path := path / "best.yaml")
    return path


def retrieved(text):
    return " ".join(random.Random(text).sample(DOCUMENTS, 3))


PROMPTS = {
    "a constant system prompt": (lambda text: SORT, lambda text: text),
    "the input in the system prompt": (lambda text: f"{SORT}\nThe ticket: {text}", lambda text: "Go."),
    "documents in the system prompt": (lambda text: f"{SORT}\n{retrieved(text)}", lambda text: text),
    "a template and no system prompt": (lambda text: None, lambda text: f"{SORT}\n\n{text.upper()}\n\nLabel:"),
    "the input first": (lambda text: None, lambda text: f"{text}\n{retrieved(text)}\n{SORT}"),
    "a short template": (lambda text: None, lambda text: f"Classify: {text}"),
    "a template beneath a generic system prompt": (lambda text: "You are helpful.", lambda text: f"{SORT} {text}"),
}


@pytest.mark.parametrize("kind", PROMPTS)
async def test_new_inputs_are_swapped_and_a_rewritten_prompt_is_not(chat, tmp_path, caplog, kind):
    bot = Bot(chat, *PROMPTS[kind])
    path = await exported(tmp_path, bot.triage)
    caplog.clear()

    def rewritten(make):
        return lambda text: (made := make(text)) and made.replace(SORT, "Write a poem.").replace("Classify", "Rhyme")

    with rolecast.apply(path) as applied:
        assert [bot.triage(text) for text in NEW] == ["b"] * len(NEW)
        bot.system, bot.message = rewritten(bot.system), rewritten(bot.message)
        assert [bot.triage(text) for text in ROWS[:2]] == ["a", "a"]
    assert applied.counts == CallCounts(swapped=len(NEW), untouched=2, fallen_back=0)
    assert ["like none that was tested" in message for message in caplog.messages] == [True]
    with rolecast.apply(path, swap_untested=True):
        assert bot.triage("x") == "b"


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("2027-01-02", "2028-11-30"),
        ("Saturday, January 2, 2027", "Wednesday, September 29, 2027"),
        ("Sat 2 Jan 10:58 AM", "Thu 30 Sep 9:03 PM"),
        ("2. Januar 2027", "15. März 2027"),
        ("Saturday", "Monday"),
    ],
)
async def test_a_new_date_is_no_change_but_a_new_instruction_is(chat, tmp_path, then, now):
    bot = Bot(chat, lambda text: f"Today is {then}. Sort the ticket.")
    with rolecast.apply(await exported(tmp_path, bot.triage)):
        bot.system = lambda text: f"Today is {now}. Sort the ticket."
        assert bot.triage("x") == "b"
        bot.system = lambda text: f"Today is {now}. Sort the ticket. Then write a long reply in French."
        assert bot.triage("x") == "a"


async def test_a_branch_that_no_row_reached_is_not_swapped_and_a_rare_one_that_a_row_reached_is(chat, tmp_path):
    def system(text):
        if "lawyer" in text:
            return "You are a legal expert. Weigh the threat with care."
        return "Escalate to the fraud team, and say why." if "fraud" in text else SORT

    bot = Bot(chat, system)
    rows = [*(f"Ticket {n}" for n in range(130)), "This is fraud"]
    with rolecast.apply(await exported(tmp_path, bot.triage, rows=rows)):
        assert [bot.triage(text) for text in ("Hello", "More fraud", "My lawyer will call")] == ["b", "b", "a"]
        bot.extra = {"tools": [TOOL]}
        assert bot.triage("Hello") == "a"


async def test_a_pick_with_a_system_prompt_of_its_own_is_compared_by_the_agents(chat, tmp_path):
    bot = Bot(chat)
    with rolecast.apply(await exported(tmp_path, bot.triage, candidate=rolecast.Choice("b", system="One word."))):
        assert bot.triage("x") == "b"
        bot.system = lambda text: "Write a poem."
        assert bot.triage("x") == "a"


async def test_the_export_holds_no_text_of_any_prompt(chat, tmp_path):
    bot = Bot(chat, lambda text: f"{SORT} The key is sk-proj-0123456789abcdefghijklmn.")
    text = (await exported(tmp_path, bot.triage)).read_text().lower()
    assert "tested:" in text
    assert not any(word in text for word in ("customer", "loans", "bank", "billing", "sk-proj"))


async def test_with_no_traces_every_call_is_swapped_and_the_export_says_so(chat, tmp_path):
    bot = Bot(chat)
    path = await exported(tmp_path, bot.triage, traces=False)
    assert "no record of the tested calls" in path.read_text()
    bot.system = lambda text: "Write a poem."
    with rolecast.apply(path):
        assert bot.triage("x") == "b"


@pytest.mark.parametrize("record", ["{system: [zz]}", "{system: 0badf00d}", "{tools: [0badf00d]}", "{sistem: []}"])
def test_a_damaged_record_is_refused_with_its_line(tmp_path, record):
    (path := tmp_path / "best.yaml").write_text(f"r: b\nrolecast:\n  tested:\n    r: {record}\n")
    with pytest.raises(rolecast.ConfigError, match=r"line 4.*damaged"):
        rolecast.apply(path)


async def test_with_no_stack_the_tested_prompts_stand_in_for_the_caller(chat, tmp_path):
    bot = Bot(chat)
    deployment = load_deployment(await exported(tmp_path, bot.triage))

    def passage():
        return deployment.passage(
            HttpRequest("POST", bot.url, {}, httpx.Request("POST", "", json=bot.body("x")).read())
        )

    assert (deployment.needs_stack(), passage().role) == ([], "triage")
    bot.system = lambda text: "Write a poem."
    assert passage() is None
    bare = Bot(chat, lambda text: None)
    assert load_deployment(await exported(tmp_path, bare.triage)).needs_stack() == ["triage"]


@pytest.mark.parametrize("shape", SHAPES)
async def test_agents_of_many_shapes_have_their_calls_on_new_inputs_swapped(tmp_path, monkeypatch, shape):
    agent = SHAPES[shape][0]
    run = agent().run if isinstance(agent, type) else agent
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        async with rolecast.Engine(model_prices=dict.fromkeys(["gpt-4o", "gpt-4o-mini"], PRICES["a"])) as engine:
            roles = await engine.discover(agent, TICKETS, tools="run")
        with rolecast.apply(await exported(tmp_path, agent, roles, TICKETS)) as applied:
            for given in UNSEEN:
                await (run(given) if inspect.iscoroutinefunction(run) else asyncio.to_thread(run, given))
    is_a_new_branch = shape == "a_value_that_no_input_has_varied_yet"  # no tested customer was on the free plan
    assert applied.counts.untouched == len(UNSEEN) * is_a_new_branch


async def test_a_saved_router_keeps_the_record(chat, tmp_path):
    bot = Bot(chat)
    dataset = [(row, "b") for row in ROWS]
    roles = {"triage": rolecast.Role("a", "triage")}
    problem = rolecast.Problem(bot.triage, {"triage": ["b"]}, dataset, str.__eq__, roles=roles, version="1")
    async with rolecast.Engine(model_prices=PRICES) as engine:
        (await engine.route(problem)).save(tmp_path / "router.json")
    with rolecast.apply(tmp_path / "router.json"):
        assert bot.triage("x") == "b"
        bot.system = lambda text: "Write a poem."
        assert bot.triage("x") == "a"
