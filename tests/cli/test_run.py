"""The flags of `run`, and what `report` then says of its search."""

import itertools
import json
import re
import sys
import time

import pytest

from rolecast.cli.options import bounds

GRADED = """
import rolecast
from desk.bot import ask

def grade(expected, actual):
    return {"correct": 100 * (expected in actual), "tone": float("please" in actual)}

problem = rolecast.Problem(
    lambda models, text: ask(text, models["sort"]),
    {"sort": ["gpt-4o", "gpt-4o-mini"]},
    [rolecast.Datapoint(f"n{n}", f"n{n}", tags={"lang": "de" if n % 2 else "en"}) for n in range(12)],
    grade,
)
"""
UNLABELLED = """
agent = "desk.bot:answer"
inputs = "many.txt"
scorer = SCORER
goal = "GOAL"

[models]
sort = ["gpt-4o-mini", "gpt-4.1-nano"]

[roles.sort]
model = "gpt-4o"
"""
RUN = ("run", "desk.graded:problem", "--method", "brute_force", "--score-range", 0, 100, "--metric", "correct")


@pytest.fixture
def graded(tmp_path, here, provider):
    (tmp_path / "desk/graded.py").write_text(GRADED)
    provider.reply = lambda model, prompt: prompt if model == "gpt-4o" else "please " + prompt * (prompt[-1] in "02468")
    yield
    sys.modules.pop("desk.graded", None)


def test_metrics_bounds_and_repeats(here, provider, graded):
    results = json.loads(here(*RUN, "--repeats", 2, "--json"))
    assert (results["best"]["metrics"], len(provider.requests)) == ({"correct": 100, "tone": 0}, 48)
    polite = json.loads(here(*RUN, "--repeats", 2, "--require", "tone>=0.5", "--json"))
    assert (polite["best"]["models"], polite["bounds"]) == ({"sort": "gpt-4o-mini"}, ["tone >= 0.5"])
    none = json.loads(here(*RUN, "--require", "tone>=0.5", "--require", "correct by lang >= 50", "--json", code=1))
    assert (none["decision"]["status"], len(provider.requests)) == ("none", 48)


def test_a_search_in_which_all_is_wrong_exits_with_1_and_shows_outputs(here, provider, graded):
    provider.reply = lambda model, prompt: "no idea"
    results = json.loads(here(*RUN, "--json", code=1))
    assert (results["decision"]["status"], results["samples"][0]["output"]) == ("none", "no idea")


@pytest.mark.parametrize("kept", [True, False])
def test_traces_are_exported_unless_none_were_kept(here, graded, tmp_path, kept):
    here(*RUN, *["--no-traces"] * (not kept))
    here("report", "--explain", "sort=gpt-4o-mini", "--traces", "t.jsonl")
    calls = [json.loads(line)["calls"][0] for line in (tmp_path / "t.jsonl").read_text().splitlines()]
    assert [call["request"] and call["request"]["model"] for call in calls] == ["gpt-4o-mini" if kept else None] * 12


def test_report_explains_a_loss(here, graded):
    here(*RUN)
    explanation = json.loads(here("report", "--explain", "sort=gpt-4o-mini", "--json"))["explanation"]
    assert explanation["role"] == "sort"
    assert here("report", "--explain", "sort=gpt-4o-mini") == f"sort=gpt-4o-mini\n{explanation['text']}\n"
    assert "Did you mean 'gpt-4o-mini'" in here("report", "--explain", "sort=gpt-4o-mni", code=2)


def test_the_assumed_output_limit_decides_how_many_calls_a_budget_lets_fly(here, provider, graded):
    class Crowd(list):
        def append(self, request):
            super().append(request)
            arrivals.append(time.monotonic())

    provider.requests, provider.delay_s = Crowd(), 0.2
    gaps = []
    for tokens in (10_000_000, 100):
        arrivals = []
        flags = ("--fresh", "--no-cache", "--store", f"{tokens}.db", "--assumed-output-tokens", tokens)
        here(*RUN, "--budget-usd", 0.5, *flags)
        gaps.append(min(later - earlier for earlier, later in itertools.pairwise(arrivals)))
    assert gaps[0] >= provider.delay_s > gaps[1]


@pytest.mark.parametrize("text", ["tone>=0.8", " tone >=0.8", "tone=>=0.8"])
def test_a_bound_as_people_type_it(text):
    assert bounds([text]) == {"tone": ">=0.8"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--require", "tone"), "in quotes"),
        (("--require", "tone=0.8"), "a sign"),
        (("--require", "tone>=high"), "a number"),
        (("--require", "tone>0", "--require", "tone<1"), "twice"),
        (("--repeats", 0), "repeats"),
        (("--assumed-output-tokens", 0), "assumed_output_tokens"),
        (("--score-range", 5, 1), "score_range"),
    ],
)
def test_a_bad_flag_costs_nothing(here, provider, graded, flags, message):
    assert message in here(*RUN, *flags, code=2)
    assert provider.requests == []


@pytest.mark.parametrize(
    ("scorer", "goal", "method"),
    [
        ('"exact"', "match:0.1", "auto"),
        ('{ name = "prefer", model = "gpt-4.1" }', "match:0.1", "auto"),
        ('{ name = "prefer", model = "gpt-4.1" }', "best", "brute_force"),
    ],
)
def test_an_estimate_with_no_labels_holds_what_is_then_spent(here, provider, tmp_path, scorer, goal, method):
    (tmp_path / "many.txt").write_text("\n".join(f"ticket {n}" for n in range(80)))
    (tmp_path / "search.toml").write_text(UNLABELLED.replace("SCORER", scorer).replace("GOAL", goal))

    def reply(model, prompt):
        """Every model is sound, and the judge prefers the answer that is about the input."""
        tickets = re.findall(r"ticket \d+", prompt)
        if model != "gpt-4.1":
            return f"{model if 'prefer' in scorer else 'Any model'} says that we have dealt with {tickets[0]}"
        asked, first, second = tickets
        return json.dumps({"verdict": "tie" if first == second else "A" if first == asked else "B"})

    provider.reply = reply
    estimate = json.loads(here("run", "--method", method, "--estimate", "--json"))
    results = json.loads(here("run", "--method", method, "--json"))
    low, high = estimate["search"]["cost_usd"]
    assert estimate["pilot"]["spent_usd"] < results["spent_usd"]
    assert low <= results["spent_usd"] <= high <= 3 * results["spent_usd"]
