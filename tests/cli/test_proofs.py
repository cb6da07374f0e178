"""What `init` and then `run`, with no flag, advise for agents whose models and judges are scripted."""

import asyncio
import json
import random
import re
import sqlite3
import sys
from collections import Counter
from contextlib import closing

import pytest
from aiohttp import web

from rolecast.cli import main
from tests.loopback import Server

TODAY = "gpt-5.4"
QUEUES = ("billing", "shipping", "account", "other")
AGENT = f"""
import os, aiohttp

async def ask(system, text):
    messages = [{{"role": "system", "content": system}}, {{"role": "user", "content": text}}]
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    async with aiohttp.request("POST", url, json={{"model": "{TODAY}", "messages": messages}}) as reply:
        return (await reply.json())["choices"][0]["message"]["content"]

async def work(text):
    return await ask("Handle this ticket for the support desk.", text)

async def check(text):
    return await ask("Say whether a person must approve this.", text)

async def answer(text):
"""


class Models(Server):
    """`today`, `cheap`, `check` and `note` take a row's number and a source of chance, and `judge` what it is shown."""

    def __init__(self):
        self.calls = Counter()
        self.today = self.cheap = queue
        self.check = lambda number, rng: "no"
        self.note = letter
        self.judge = fair_judge
        self.cheap_delay_s = 0
        self._asked = Counter()

    async def handle(self, request):
        body = await request.json()
        model, system, prompt = body["model"], body["messages"][0]["content"], body["messages"][-1]["content"]
        self._asked[model, system, prompt] += 1
        rng = random.Random(f"{model} {system} {prompt} {self._asked[model, system, prompt]}")
        who = "judge" if '"verdict"' in prompt else "today" if model == TODAY else "cheap"
        self.calls[who] += 1
        if who == "judge":
            shown = dict(re.findall(r'^([\w ]+): "(.*)"$', prompt, re.MULTILINE))
            text = json.dumps({"reason": "", "verdict": self.judge(shown)})
        elif "approve" in system:
            text = "no" if who == "today" else self.check(number(prompt), rng)
        elif "a note" in system:
            text = self.note(number(prompt), rng)
        else:
            text = getattr(self, who)(number(prompt), rng)
        await asyncio.sleep(self.cheap_delay_s * (who == "cheap"))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return web.json_response({"model": model, "choices": [choice], "usage": usage})


def number(text):
    return int(re.search(r"\d+", text)[0])


def queue(number, rng):
    return QUEUES[number % 4]


def letter(number, rng):
    return f"Dear customer, we have looked into ticket {number} and will put it right. Our reference: {rng.random()}"


def nonsense(number, rng):
    return "bananas"


def fair_judge(shown):
    def worth(answer):
        return 2 * (f"ticket {number(shown['Input'])} " in answer) + ("Cheers" in answer)

    if "Answer" in shown:
        return "correct" if worth(shown["Answer"]) >= 2 else "incorrect"
    lead = worth(shown["Answer A"]) - worth(shown["Answer B"])
    return "A" if lead > 0 else "B" if lead < 0 else "tie"


class Desk:
    """A team's folder. `search` runs both commands, and gives what `run --json` prints."""

    def __init__(self, folder, models, command):
        self.folder, self.models, self.command = folder, models, command

    def write(self, numbers):
        (self.folder / "tickets.txt").write_text("".join(f"Help with ticket {n}, please\n" for n in numbers))

    def init(self, body="return await work(text)", numbers=range(400)):
        (self.folder / "proof_desk.py").write_text(f"{AGENT}    {body}\n")
        self.write(numbers)
        self.command("init", "--agent", "proof_desk:answer", "--inputs", "tickets.txt")

    def init_from_log(self, body, output, numbers=range(400)):
        """`output` gives the last reply that the log has for a row."""
        (self.folder / "proof_desk.py").write_text(f"{AGENT}    {body}\n")
        records = (
            {
                "run": f"run {n}",
                "request": {"model": TODAY, "messages": [{"role": "user", "content": f"Help with ticket {n}, please"}]},
                "response": {"choices": [{"message": {"role": "assistant", "content": output(n, random.Random(n))}}]},
            }
            for n in numbers
        )
        (self.folder / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        self.command("init", "--agent", "proof_desk:answer", "--log", "log.jsonl")

    def edit(self, pattern, replacement):
        path = self.folder / "search.toml"
        text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.MULTILINE)
        assert count
        path.write_text(text)

    def run(self, *flags):
        results = json.loads(self.command("run", "search.toml", "--json", *flags))
        assert sum(results["spent_by_purpose"].values()) == pytest.approx(results["spent_usd"])
        assert json.loads(self.command("report", "--json"))["decision"] == results["decision"]
        return results

    def search(self, *args, **options):
        self.init(*args, **options)
        return self.run()


@pytest.fixture
def desk(tmp_path, monkeypatch, capsys):
    def command(*args):
        monkeypatch.setattr(sys, "argv", ["rolecast", *args])
        with pytest.raises(SystemExit) as exit:
            main()
        out, err = capsys.readouterr()
        assert exit.value.code in ((0,) if args[0] == "init" else (0, 1)), out + err
        return out

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    with Models() as models:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{models.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "simulated-key")
        yield Desk(tmp_path, models, command)
    sys.modules.pop("proof_desk", None)


def unmet(results):
    """The conditions that the decision names. It must not advise a change."""
    decision = results["decision"]
    assert decision["status"] != "proven", decision
    assert all(each["remedy"] for each in decision["unmet"])
    return {each["condition"] for each in decision["unmet"]}


def swapped(results):
    """The roles that a proven pick changes."""
    assert (results["decision"]["status"], results["decision"]["unmet"]) == ("proven", []), results["decision"]
    return {role for role, model in results["best"]["models"].items() if model != TODAY}


def test_sound_labels_are_proven_and_a_resume_pays_nothing(desk):
    results = desk.search()
    decision, calls = results["decision"], desk.models.calls.copy()
    assert len(swapped(results)) == 1
    assert decision["passed"] == decision["baseline_passed"] == decision["rows"]
    assert decision["saving_interval"][0] <= decision["saving"] <= decision["saving_interval"][1] + 1e-9
    saved_usd = results["baseline"]["other"]["cost_usd"] - results["best"]["cost_usd"]
    assert decision["payback_runs"] == pytest.approx(results["spent_usd"] / saved_usd, abs=1)
    assert (desk.run()["decision"], desk.models.calls) == (decision, calls)


@pytest.mark.parametrize(
    "output",
    ['f"Ticket {text.split()[3]} was handled"', '{"status": "ok", "id": sum(map(ord, text))}'],
    ids=["text", "object"],
)
def test_an_output_that_is_made_from_the_input_alone_proves_nothing(desk, output):
    desk.models.today, desk.models.cheap = letter, nonsense
    results = desk.search(f"await work(text); return {output}")
    assert unmet(results) == {"sensitivity"}
    assert "does not depend on what the model says" in results["decision"]["unmet"][0]["remedy"]
    assert desk.models.calls["today"] < 250


IGNORES_THE_MODEL = f"await work(text); return {QUEUES}[int(text.split()[3][:-1]) % 4]"


@pytest.mark.parametrize("first", [(), ("--no-traces", "--estimate")], ids=["at once", "after a pilot"])
def test_nor_does_it_where_no_traces_are_kept(desk, first):
    desk.models.today, desk.models.cheap = letter, nonsense
    desk.init(IGNORES_THE_MODEL)
    if first:
        desk.command("run", "search.toml", *first)
    results = desk.run("--no-traces")
    assert unmet(results) == {"sensitivity"}
    assert "does not depend on what the model says" in results["decision"]["unmet"][0]["remedy"]
    [store] = desk.folder.rglob("*.db")
    with closing(sqlite3.connect(store)) as db:
        assert db.execute("SELECT count(*) > 0, count(trace) FROM evaluations").fetchone() == (1, 0)


@pytest.mark.parametrize("flags", [(), ("--no-traces",)])
def test_nor_where_a_log_gave_todays_outputs(desk, flags):
    desk.models.today, desk.models.cheap = letter, nonsense
    desk.init_from_log(IGNORES_THE_MODEL, queue)
    results = desk.run(*flags)
    assert unmet(results) == {"sensitivity"}
    assert "does not depend on what the model says" in results["decision"]["unmet"][0]["remedy"]


def test_a_sound_change_is_proven_from_a_log_and_a_resume_pays_nothing(desk):
    desk.init_from_log("return await work(text)", queue)
    before = desk.models.calls["today"]
    results = desk.run()
    decision, calls = results["decision"], desk.models.calls.copy()
    assert len(swapped(results)) == 1
    assert calls["today"] - before <= decision["rows"] + 60
    assert (desk.run()["decision"], desk.models.calls) == (decision, calls)


@pytest.mark.parametrize(
    "output", ["len(await work(text))", "[text.split()[3], len(await work(text))]"], ids=["alone", "with the input"]
)
def test_an_output_that_is_worked_out_from_the_reply_is_proven(desk, output):
    assert swapped(desk.search(f"return {output}"))


def test_sound_skewed_labels_are_proven(desk):
    desk.models.today = desk.models.cheap = lambda n, rng: "other" if n % 7 else QUEUES[n % 2]
    assert swapped(desk.search())


def test_reworded_free_text_is_proven_as_far_as_the_judge_can_tell(desk):
    desk.models.today = desk.models.cheap = letter
    results = desk.search()
    assert swapped(results)
    assert "judge" in results["decision"]["claim"]
    assert results["decision"]["controls"] == results["decision"]["controls_caught"] == 20
    assert results["spent_by_purpose"].keys() == {"candidates", "references", "judge", "controls"}


@pytest.mark.parametrize("verdicts", [("correct", "A"), ("incorrect", "tie")])
def test_a_judge_that_always_says_the_same_is_found_in_the_first_rows(desk, verdicts):
    desk.models.today, desk.models.cheap = letter, nonsense
    desk.models.judge = lambda shown: verdicts["Answer" not in shown]
    assert unmet(desk.search()) == {"sensitivity"}
    assert desk.models.calls["cheap"] == 0
    assert desk.models.calls["judge"] <= 80


def test_an_output_that_does_not_show_the_work_proves_nothing(desk):
    desk.models.cheap = nonsense
    results = desk.search('return await work(text) and "done"')
    assert unmet(results) == {"sensitivity"}
    assert "does not show" in results["decision"]["reason"]


def test_titles_that_today_seldom_repeats_prove_nothing_under_exact(desk):
    desk.models.today, desk.models.cheap = lambda n, rng: f"Title {rng.randrange(100)}", lambda n, rng: "asdf"
    desk.init()
    desk.edit(r"^scorer = .*$", 'scorer = "exact"')
    assert unmet(desk.run()) == {"sensitivity"}


def test_a_label_that_is_spelt_differently_falls_short(desk):
    desk.models.cheap = lambda n, rng: f"<think>Hm.</think> **{queue(n, rng).title()}**."
    decision = desk.search()["decision"]
    assert (decision["status"], "fall short" in decision["reason"]) == ("open", True)


def test_the_commonest_label_does_not_match_a_noisy_labeller(desk):
    desk.models.today = lambda n, rng: rng.choices(QUEUES, (6, 2, 1, 1))[0]
    desk.models.cheap = lambda n, rng: "billing"
    assert unmet(desk.search()) == {"sensitivity"}


@pytest.mark.parametrize("finds_fraud", [False, True])
def test_a_rare_label_blocks_the_proof_if_it_is_lost_and_is_named_if_not(desk, finds_fraud):
    desk.models.today = lambda n, rng: "fraud" if n % 100 == 7 else queue(n, rng)
    desk.models.cheap = desk.models.today if finds_fraud else queue
    results = desk.search()
    if finds_fraud:
        assert swapped(results)
        assert (results["decision"]["rare_labels"], "'fraud'" in results["decision"]["claim"]) == (["fraud"], True)
    else:
        assert unmet(results) == {"sensitivity"}
        assert "'fraud'" in results["decision"]["reason"]


@pytest.mark.parametrize(
    "shape", ["(text, await work(text))", '{"found": [{"in": text * 3, "queue": await work(text)}]}']
)
def test_a_rare_label_inside_a_list_blocks_the_proof_if_it_is_lost(desk, shape):
    desk.models.today = lambda n, rng: "fraud" if n % 50 == 7 else queue(n, rng)
    desk.init(f"return {shape}")
    desk.edit(r"^scorer = .*$", 'scorer = "exact"')
    results = desk.run()
    assert unmet(results) == {"sensitivity"}
    assert "fraud" in results["decision"]["reason"]


def test_a_judge_that_fails_todays_own_output_is_named_as_the_cause(desk):
    desk.models.today, desk.models.judge = letter, lambda shown: "incorrect"
    results = desk.search()
    assert unmet(results) == {"sensitivity"}
    assert "stronger judge" in results["decision"]["reason"]


def test_under_prefer_wins_do_not_pay_for_faults(desk):
    desk.models.today = letter
    desk.models.cheap = lambda n, rng: letter(n, rng) + " Cheers" * (n % 5 > 2) if n % 5 else "asdf"
    desk.init()
    desk.edit(r"^scorer = .*$", f'scorer = {{ name = "prefer", model = "{TODAY}" }}')
    results = desk.run()
    assert results["decision"]["status"] == "open"
    assert max(combo["score"] for combo in results["combos"]) > 0.5  # prefer keeps its scores


def judge_with_a_taste(shown):
    """Like `fair_judge`, but it has a favourite in a third of the pairs that are equally good."""
    pair = sorted(shown.get(name, "") for name in ("Answer A", "Answer B"))
    if (verdict := fair_judge(shown)) != "tie" or random.Random(str(pair)).random() > 1 / 3:
        return verdict
    return "A" if shown["Answer A"] == random.Random(pair[0]).choice(pair) else "B"


@pytest.mark.parametrize("has_faults", [False, True])
def test_under_prefer_a_liked_style_does_not_turn_todays_chance_losses_into_room_for_faults(desk, has_faults):
    desk.models.today, desk.models.judge = letter, judge_with_a_taste
    desk.models.cheap = lambda n, rng: "asdf" if has_faults and n % 7 == 0 else letter(n, rng) + " Cheers"
    desk.init(numbers=range(700))
    desk.edit(r"^scorer = .*$", f'scorer = {{ name = "prefer", model = "{TODAY}" }}')
    results = desk.run("--goal", "match:0.08", "--seed", "0")
    if has_faults:
        assert unmet(results) == {"margin"}
        assert "faults=True" in results["decision"]["reason"]
    else:
        assert swapped(results)


@pytest.mark.parametrize("handles_them", [False, True])
def test_stock_messages_weigh_as_much_as_they_come(desk, handles_them):
    desk.models.cheap = lambda n, rng: queue(n, rng) if handles_them or n >= 3 else "bananas"
    results = desk.search(numbers=[*range(3, 403), *[0, 1, 2] * 200])
    assert swapped(results) if handles_them else unmet(results) == {"traffic"}


def test_copies_of_a_few_inputs_prove_nothing(desk):
    results = desk.search(numbers=[*range(40)] * 20 + [0])
    assert (results["decision"]["status"], results["decision"]["rows"]) == ("open", 40)


@pytest.mark.parametrize("handles_them", [False, True])
def test_rows_that_are_added_to_a_proven_file_are_read(desk, handles_them):
    desk.models.cheap = lambda n, rng: queue(n, rng) if handles_them or n < 400 else "bananas"
    assert swapped(desk.search())
    calls = desk.models.calls["cheap"]
    desk.write(range(1600))
    results = desk.run()
    assert desk.models.calls["cheap"] > calls
    assert swapped(results) if handles_them else unmet(results) <= {"traffic"}


@pytest.mark.parametrize("in_100", [60, 3])
def test_rows_on_which_today_raises_block_the_proof_if_many_and_are_named_if_few(desk, in_100):
    results = desk.search(f"return [await work(text)][int(text.split()[3][:-1]) * 7 % 100 < {in_100}]")
    if in_100 == 60:
        assert unmet(results) == {"traffic"}
    else:
        assert swapped(results)
        assert f"says nothing of {results['decision']['unrun_rows']} input" in results["decision"]["claim"]


CHECKED = 'return await work(text) if {} == "no" else "escalated"'


def test_rows_share_no_reply_though_a_role_has_only_three_prompts(desk):
    desk.models.check = lambda n, rng: "yes" if rng.random() < 0.3 else "no"
    assert swapped(desk.search(CHECKED.format('await check(f"Kind {len(text) % 3}")'), range(250))) == {"answer"}


@pytest.mark.parametrize("logged", [False, True])
def test_a_memoised_role_stays_as_it_is_at_its_full_cost(desk, logged):
    desk.models.check = lambda n, rng: "yes"
    memoised = "(answer.__dict__.get(text) or answer.__dict__.setdefault(text, await check(text)))"
    if logged:
        desk.init_from_log(CHECKED.format(memoised), queue, range(200))
    else:
        desk.init(CHECKED.format(memoised), range(200))
    results = desk.run()
    assert (swapped(results), results["decision"]["kept_roles"]) == ({"answer"}, ["check"])
    assert 0.3 < results["decision"]["saving"] < 0.5
    assert results["best"]["cost_usd"] > 0.5 * results["baseline"]["other"]["cost_usd"]


def test_a_rare_role_stays_as_it_is_while_the_common_one_is_swapped(desk):
    desk.models.check = lambda n, rng: "yes"
    # `init` meets the role in its sample, since at first every row reaches it.
    desk.init(CHECKED.format('(await check(text) if "07," in text or not os.path.exists("search.toml") else "no")'))
    results = desk.run()
    assert (swapped(results), results["decision"]["kept_roles"]) == ({"answer"}, ["check"])


def test_a_much_slower_pick_is_advised_only_if_that_is_allowed(desk):
    desk.models.cheap_delay_s = 0.8
    desk.init(numbers=range(160))
    results = desk.run("--max-concurrent", "100")
    assert unmet(results) == {"production"}
    assert "--allow-slower" in results["decision"]["reason"]
    assert swapped(desk.run("--allow-slower", "--max-concurrent", "100"))


ROLES = """
async def note(text):
    return await ask("Write a note on this.", text)

async def polish(text):
    return await ask("Write a note that reads well from this draft.", text)

async def review(text):
    return await ask("Write a note of any fault in this.", text)

async def vote(text):
    return await ask("Pick the queue for this.", text)

async def second(text):
    return await ask("Name the team that this belongs to.", text)

FILED = []
"""


def with_roles(body):
    return f"{body}\n{ROLES}"


def test_a_role_whose_reply_is_only_filed_keeps_todays_model_and_a_resume_runs_nothing(desk):
    results = desk.search(with_roles("FILED.append(await note(text)); return await work(text)"))
    assert swapped(results) == {"answer"}
    assert "'note' keeps today's model" in results["decision"]["claim"]
    calls = desk.models.calls.copy()
    assert (desk.run()["decision"], desk.models.calls) == (results["decision"], calls)


def test_nor_is_it_swapped_because_its_reply_reaches_another_such_role(desk):
    body = "FILED.append(await polish(text + await note(text))); return await work(text)"
    assert swapped(desk.search(with_roles(body))) == {"answer"}


def test_nor_where_the_rows_have_labels(desk):
    desk.init(with_roles("FILED.append(await note(text)); return await work(text)"))
    rows = "".join(json.dumps({"input": f"Help with ticket {n}", "expected": QUEUES[n % 4]}) + "\n" for n in range(400))
    (desk.folder / "rows.jsonl").write_text(rows)
    desk.edit(r"^inputs = .*$", 'dataset = "rows.jsonl"')
    assert swapped(desk.run()) == {"answer"}


@pytest.mark.parametrize("flags", [(), ("--no-traces",)])
def test_a_rule_that_overrides_the_model_proves_nothing_though_the_two_agree(desk, flags):
    desk.models.cheap = nonsense
    desk.init(IGNORES_THE_MODEL)
    results = desk.run(*flags)
    assert unmet(results) == {"changes"}
    assert "any model would pass" in results["decision"]["reason"]
    assert desk.models.calls["cheap"] == 0


@pytest.mark.parametrize(
    "body",
    [
        'return await work(f"{text} {await note(text)}")',
        'return "escalated" if "fault" in await review(text) else await work(text)',
        "votes = [await work(text), await vote(text), await second(text)]; return max(votes, key=votes.count)",
    ],
    ids=["a planner", "a critic that seldom objects", "voters that always agree"],
)
def test_a_role_that_affects_the_output_at_one_remove_may_be_swapped(desk, body):
    desk.models.note = lambda n, rng: f"Looks {'like a fault' if n % 5 == 3 else 'fine'}, as in case {rng.random()}"
    desk.init(with_roles(body))
    results = desk.run()
    assert swapped(results) == set(results["best"]["models"])
