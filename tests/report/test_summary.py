"""Each kind of summary fits one screen, and tells a stranger what to do and what is claimed."""

import re
from contextlib import nullcontext
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rolecast
from rolecast.core.results import Decision, ModelEnd, Unmet
from rolecast.report.next_steps import Commands
from rolecast.report.notation import split_dollars
from tests.report.samples import scored
from tests.report.test_text import CRASH, GOOD, POOR, plain_80_columns, summary, words  # noqa: F401
from tests.searching import same, search

CLI = Commands("rolecast report", "rolecast run search.toml --budget-usd 2")
HEADINGS = ("What changes", "You save", "How we know", "Not checked", "Spent", "Next", "Ranking")
JARGON = r"datapoint|baseline|combination|frontier|contender|interval|sequential|% error"
PASSING = [1] * 200


def proven(**fields):
    """A real proof that `new` matches `old`, with other `fields` in its decision."""
    sample = scored(("old", PASSING, 0.01), ("new", PASSING, 0.002), goal="match:0.05", baseline=0)
    found = sample.findings
    old, new = sorted(found.combos, key=lambda combo: -combo.cost_usd)
    decided = Decision(
        "proven",
        "The pick fails on at most 5 more inputs in 100 than today's setup does.",
        rows=200,
        passed=198,
        baseline_passed=199,
        saving=0.8,
        saving_interval=(0.78, 0.82),
        saving_rows=200,
        saving_usd=0.008,
    )
    decided = replace(decided, **fields)
    is_waiting = decided.status == "open" and not decided.forced
    decided = replace(decided, contender=new if decided.status == "open" else None)
    sample.findings = replace(found, best=old if is_waiting else new, decision=decided, budget_usd=2.5)
    return sample


BLIND = Unmet("sensitivity", "The judge passed another input's output 20 times in 20.", "Use a stronger judge.")
END = (ModelEnd("agent", "old", "2031-03-31"),)
DEARER = {"saving": -0.5, "saving_interval": (-0.6, -0.4), "saving_usd": -0.005, "max_cost_ratio": 2.0}
KINDS = {
    "proven": (
        proven(),
        "Proven: ship the pick",
        "agent old -> new",
        "80% less: $2.00 per 1,000 runs, against $10.00 today. That is measured on 200 inputs (probably 78% to 82%)",
        "It passed on 198 of 200 inputs, and today's setup on 199. The pick fails on at most 5 more inputs in 100",
        "We are 95% sure",
        "rarer than about 1 in 66, could undo the saving",
        "rolecast report --yaml best.yaml",
    ),
    "steps only": (
        proven(scope="steps", compared_with="replay", judged=True),
        "Proven: start a rollout",
        "Not checked Whole conversations",
        "Whether today's outputs are right.",
        "Faults that the judge (the model that graded the outputs) cannot see.",
        "rolecast report --yaml best.yaml rolecast serve best.yaml --store live.db",
    ),
    "open": (
        proven(status="open", reason="200 inputs did not prove it.", more_rows=300, more_usd=3.0, new_rows=0),
        "Open: keep today's setup for now.",
        "Nothing yet. This came closest: agent old -> new",
        'Not yet shown: "The pick fails',
        "About 300 more inputs could settle it, for about $3.00",
        "rolecast run search.toml --budget-usd 7 Ranking",
    ),
    "failed condition": (
        proven(status="open", unmet=(BLIND,)),
        "Open: change nothing yet.",
        BLIND.problem,
        f"Next {BLIND.remedy}",
    ),
    "forced": (
        proven(forced=True, ending=END, scope="steps", **DEARER),
        "Proven: start a rollout",
        str(END[0]),
        "It costs 50% more: $15.00 per 1,000 runs, against $10.00 today",
        "rolecast serve best.yaml --store live.db --max-cost-ratio 2",
    ),
    "forced and open": (
        proven(status="open", forced=True, ending=END, reason=f"{END[0]} 200 inputs did not prove it.", **DEARER),
        "Open: today's setup cannot be kept",
        "The closest replacement so far is: agent old -> new",
        "today's setup does.\" 200 inputs did not prove it.",
    ),
    "best": (
        scored(("new", GOOD, 0.02), ("old", POOR, 0.01), baseline=1, errors=(CRASH,)),
        "Likely: choose the pick",
        "It costs 100% more",
        "On the 40 inputs that both ran, the pick scored 0.900 and today's setup 0.250.",
        "not a proof",
        "Errors Only in other setups. The agent raised this 4 times, first on input 3: KeyError: 'x'",
        "--store live.db --max-cost-ratio 2.5",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_fits_a_screen_and_answers_in_order(kind):
    sample, lead, *parts = KINDS[kind]
    lines = summary(sample, details=False, commands=CLI).splitlines()
    text = " ".join(" ".join(lines).split())
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert tuple(line[:12].strip() for line in lines if line[:12].strip() in HEADINGS) == HEADINGS
    places = [text.index(part) for part in (lead, *parts)]
    assert places[0] == 0 and places == sorted(places)
    assert ("Proven" in text) == (sample.findings.decision.status == "proven")
    assert ("ship" in text.lower()) == (kind == "proven")
    assert not re.search(JARGON, text)


def test_with_no_pick_the_summary_has_the_error_and_the_command_that_tries_again():
    text = words(scored(("a", [None] * 4, None), errors=(CRASH,), stop_reason="failing"), details=False, commands=CLI)
    assert text.startswith("No pick: ") and "Do not change any model" in text and "agent.py" in text
    assert f"Fix the error, then run the search again: {CLI.run} --retry-failures" in text


def test_warnings_that_would_fill_the_screen_are_counted_and_left_to_the_details():
    sample = scored(("a", GOOD, 0.01), warnings=tuple(f"Number {i}. " + "word " * 30 for i in range(5)))
    assert words(sample, details=False).count("Number") == 2 and words(sample).count("Number") == 5
    assert "The details have 3 more warnings." in words(sample, details=False)


def test_an_error_is_put_down_to_other_setups_only_if_it_names_a_model_that_the_pick_lacks():
    # The pick has no failures of its own where it was today's reference runs that raised.
    assert "Errors The agent raised" in words(scored(("a", GOOD, 0.01), errors=(CRASH,)), details=False)


def test_in_python_the_next_step_is_python():
    text = words(KINDS["forced"][0], details=False)
    assert 'results.to_yaml("best.yaml") rolecast.rollout("best.yaml", store="live.db", max_cost_ratio=2)' in text


@given(st.lists(st.floats(1e-6, 1e4), min_size=2, max_size=6))
@settings(derandomize=True, max_examples=200)
def test_the_parts_of_a_spend_add_up_as_they_are_written(parts_usd):
    total, parts = split_dollars(sum(parts_usd), parts_usd)
    whole, *written = (Decimal(text[1:].replace(",", "")) for text in (total, *parts))
    assert sum(written) == whole
    assert all(abs(float(a) - b) <= 10 ** whole.as_tuple().exponent for a, b in zip(written, parts_usd, strict=True))


@pytest.mark.parametrize("marked", [True, False])
async def test_a_charge_counts_towards_its_role_or_the_details_say_how_to_make_it(marked, capsys):
    async def agent(models, row):
        for role, usd in (("planner", 0.001), ("solver", 0.003)):
            with rolecast.role(role) if marked or role == "planner" else nullcontext():
                rolecast.charge(usd)
        return row

    problem = rolecast.Problem(agent, {"planner": ["a"], "solver": ["a"]}, [(1, 1)], same, version="1")
    (await search(problem)).print_summary(details=True)
    text = " ".join(capsys.readouterr().out.split())
    assert f"planner: $1.00 per 1,000 runs {'solver' if marked else 'other'}: $3.00 per 1,000 runs" in text
    assert ("inside `with rolecast.role(NAME):`" in text) != marked
