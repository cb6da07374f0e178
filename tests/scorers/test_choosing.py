from dataclasses import dataclass

import pytest

from rolecast.core.choice import Choice
from rolecast.scorers.choosing import default_judge, scorer_for_answers, scorer_for_outputs

TITLES = ["Broken lamp", "Late parcel", "Double charge", "Locked account"]
LETTER = "Dear Ann, we are sorry to hear that."


@dataclass
class Ticket:
    kind: str
    reply: str = ""


@pytest.mark.parametrize(
    ("outputs", "scorer"),
    [
        (["billing", "Needs a human\n", True, 3, "billing", 3], "exact"),
        ([{"kind": "billing", "urgent": False}, '{"kind": "refund", "tags": ["a", "b"], "rank": 2}'], "exact"),
        ([Ticket("billing"), Ticket("shipping")], "exact"),
        (["<think>It is about money, so billing.</think>billing", '```json\n{"kind": "refund"}\n```'], "exact"),
        (["needs a human", "card lost", "needs a human", "card lost"], "exact"),
        (["billing", "We are sorry to hear that."], "judge"),
        ([{"kind": "billing", "reply": "We are sorry to hear that."}], "judge"),
        ([Ticket("billing", LETTER)], "judge"),
        (["很抱歉，我们会退款"], "judge"),
        (["cut\ud83d", "cut\ud83d"], "exact"),
        (TITLES, "judge"),
        ([*TITLES, *[""] * 8], "judge"),
        (["", None, LETTER], "judge"),
        ([{"letter": ""}] * 8, "judge"),
        ([], "judge"),
    ],
)
def test_only_outputs_that_are_labels_are_compared_by_spelling(outputs, scorer):
    assert scorer_for_outputs(outputs) == scorer


def test_short_outputs_are_labels_if_a_second_run_repeats_them():
    assert [scorer_for_outputs(TITLES, repeated) for repeated in (0.01, 0.9)] == ["judge", "exact"]
    assert scorer_for_outputs(["Lamp", "Parcel"], repeated=0) == "judge"


@pytest.mark.parametrize(
    ("answers", "scorer"),
    [(["A", "(C)"], "choice"), (["12", 0.5], "numeric"), (["007", "12"], "exact"), ([LETTER], "judge")],
)
def test_the_scorer_suits_the_expected_answers(answers, scorer):
    assert scorer_for_answers(answers) == scorer


def test_the_judge_is_the_last_roles_model_at_its_own_provider():
    today = {"plan": "gpt-4o", "write": "mine"}
    assert default_judge(today, {"write": "anthropic"}) == Choice("mine", provider="anthropic")
    assert default_judge(today, {"write": "openai"}) == "mine"
