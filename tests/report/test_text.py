import io
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.messages import Reward
from rolecast.core.results import Failure
from rolecast.report.notation import dollars, duration
from rolecast.report.text import print_summary
from tests.report.samples import FIVE_ROLES, TWO_ROLES, Sample, scored, simulated

GOOD, FAIR, POOR = [1] * 36 + [0] * 4, [1] * 34 + [0] * 6, [1] * 10 + [0] * 30
CRASH = Failure({"agent": "a"}, 3, "agent", "KeyError: 'x'", "Traceback\n  File \"agent.py\", line 9\nKeyError: 'x'", 4)


@pytest.fixture(autouse=True)
def plain_80_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)


def summary(sample, details=True, **more):
    print_summary(sample.findings, file := io.StringIO(), details=details, **more)
    return file.getvalue()


def words(sample, **more):
    return " ".join(summary(sample, **more).split())


def test_the_decision_leads_and_the_rest_follows_in_order():
    arms = ("big", GOOD, 0.01), ("mid", FAIR, 0.002), ("old", POOR, 0.03)
    sample = scored(*arms, baseline=2, budget_usd=5, warnings=("Mind this.",), errors=(CRASH,))
    text = words(sample)
    expected = [
        "Likely: choose the pick below.",
        "What changes agent old -> big",
        "You save It costs 66% less: $10.00 per 1,000 runs, measured on 40 inputs. Today's setup costs $30.00, on 40.",
        "How we know On the 40 inputs that both ran, the pick scored 0.900 and today's setup 0.250.",
        sample.findings.decision.claim,
        "Not checked",
        "Warning Mind this.",
        "Spent $1.68 of a $5.00 budget.",
        "Next",
        "Today's setup scores clearly lower than the pick agent=old",
        "On the 40 inputs that both ran, the pick scored 0.900 and this setup 0.250.",
        "The runner-up, which is also the cheapest close rival, is not clearly better or worse than the pick agent=mid",
        "at $2.00 per 1,000 runs, 80% less than the pick",
        "1* big 0.900 0.764 to 0.966 40",
        "3 old 0.250",
        "120 runs got a score.",
        "The agent raised this 4 times, first on input 3 agent=a Traceback",
    ]
    positions = [text.index(part) for part in expected]
    assert positions[0] == 0 and positions == sorted(positions)


@pytest.mark.parametrize(
    ("rival", "options", "said"),
    [
        (POOR, {}, "The runner-up scores clearly lower than the pick"),
        (POOR, {"goal": "above:0.2"}, "The runner-up scores clearly higher than the pick"),
        (POOR, {"goal": "above:0.2", "baseline": 0}, "Today's setup, which is also the runner-up, scores clearly hig"),
        (FAIR, {"baseline": 0}, "Likely: keep today's setup."),
        (FAIR[:3], {}, "shares too few inputs with the pick to tell"),
        (FAIR[:3], {"stop_reason": "stopped"}, "The result is not settled. The search was stopped before its end."),
        (FAIR, {"stop_reason": "budget"}, "the budget ran out"),
        (FAIR, {"verdicts": {0: "above", 1: "undecided"}}, "1.5 s undecided"),
        (FAIR, {"reused": 7, "resumed_usd": 0.25}, "7 scores came from the store. $0.25 of the spend was paid before"),
    ],
)
def test_the_words_follow_the_figures(rival, options, said):
    assert said in words(scored(("a", GOOD, 0.01), ("b", rival, 0.001), **options))


def test_with_no_pick_the_cause_leads():
    failing = scored(("a", [None] * 4, None), errors=(CRASH,), stop_reason="failing")
    assert re.match("No pick: Every evaluation failed. .* KeyError: 'x'", words(failing, details=False))
    unreachable = scored(("a", FAIR, 0.01), goal="above:0.99")
    assert re.match("No pick: .* meets the goal above:0.99", words(unreachable))
    refused = scored(("a", [], None), stop_reason="provider", stop_detail="The key was refused.")
    assert re.match("No pick: No evaluation got a score. .*The key was refused", words(refused))


def test_an_unknown_cost_never_reads_as_free():
    text = words(scored(("a", GOOD, None), ("b", FAIR, None)))
    assert "at an unknown cost" in text and "The spend is unknown" in text
    assert "$0" not in text
    assert "Spent At least $0.40" in words(scored(("a", GOOD, None), ("b", FAIR, 0.01)))


@given(st.floats(1e-15, 1e9))
@settings(derandomize=True, max_examples=200)
def test_a_sum_of_any_size_is_written_to_within_five_percent(usd):
    assert float(dollars(usd)[1:].replace(",", "")) == pytest.approx(usd, rel=0.0501, abs=0)


def test_durations_carry_over_into_the_next_unit():
    assert [duration(s) for s in (0.02, 0.9999, 59.97, 3599.7)] == ["20 ms", "1.0 s", "1 min 0 s", "1 h 0 min"]


@pytest.mark.parametrize(
    ("scores", "shown"), [([-1500, -1700], "-1,600"), ([7, 8], "7.50"), ([2e-4, 4e-4], "0.000300")]
)
def test_scores_outside_0_to_1_get_fitting_decimals(scores, shown):
    assert f"average score was {shown} on" in words(scored(("a", scores, 0.01)))


@pytest.mark.parametrize("roles", [TWO_ROLES, FIVE_ROLES])
def test_many_rows_fit_80_columns_and_say_what_is_hidden(roles):
    sample = simulated(roles, datapoints=12)
    text = summary(sample)
    assert max(map(len, text.splitlines())) <= 80
    shown = 10 if roles is TWO_ROLES else 5
    assert f"Top {shown} of {len(sample.findings.combos)}." in words(sample)
    assert all(label in text for combo in sample.findings.combos[:shown] for label in combo.models.values())
    assert "\x1b" not in text


def test_names_are_neither_cut_nor_read_as_markup_or_escapes():
    long, markup = "a long name " * 20 + "end", "[bold red]x[/] :smile: [/nope]"
    text = summary(scored((long, GOOD, 0.01), (markup, FAIR, 0.01), ("\x1b[2J\r\u202ea\nb", POOR, 0.01)))
    assert text.count(long) == 3 and text.count(markup) == 2
    assert r"\x1b[2J\r\u202ea\nb" in text and not re.search("[\x1b\r\u202e]", text)


@pytest.mark.parametrize(("encoding", "shown"), [("ascii", r"\xe9\u6a21"), ("cp1252", r"é\u6a21"), ("utf-8", "é模")])
def test_any_encoding_can_print_it(encoding, shown):
    file = io.TextIOWrapper(raw := io.BytesIO(), encoding)
    print_summary(scored(("é模\ud800", GOOD, 0.01), warnings=("λ",)).findings, file)
    assert shown + r"\ud800" in raw.getvalue().decode(encoding)


def test_long_and_many_errors_are_cut_with_a_note():
    error = "ValueError: " + "x" * 100_000 + "\nline" * 50
    text = summary(scored(("a", GOOD, 0.01), errors=(Failure({"agent": "a"}, 0, "eval_fn", error, error),) * 5))
    assert text.count("ValueError") == 3 and "2 other errors" in text
    assert "37 earlier lines left out" in text and len(text) < 10_000


@pytest.mark.parametrize(("differing", "said"), [(0, "0%"), (1, "under 1%"), (30, "10%"), (299, "over 99%")])
def test_repeats_that_seldom_disagree_are_not_said_never_to(differing, said):
    runs = [(1.0, float(point >= differing)) for point in range(300)]
    rewards = [Reward(0, point, sum(own) / 2, 0.01, 1.0, samples=own) for point, own in enumerate(runs)]
    print_summary(Sample({"agent": ["a"]}, rewards).findings, file := io.StringIO(), details=True)
    assert f"disagrees with itself on {said} of pairs" in " ".join(file.getvalue().split())
