"""The built-in comparison of a run's actions with today's."""

import random

import pytest

from rolecast.core.outcomes import Score
from rolecast.core.tools import Action, Tools
from rolecast.scorers.actions import AgainstToday, differences, has_long_text, under

THANKS = "Thank you for your order, which will be with you on Monday."
REWORDED = "Many thanks for ordering; you should have the parcel on Monday."


def run(*steps):
    """Each step is a string of one-letter tools."""
    return [Action(name, {}, number) for number, step in enumerate(steps) for name in step]


class Judge:
    def __init__(self, verdict):
        self.verdict, self.asked = verdict, []

    async def __call__(self, where, todays, new):
        self.asked.append((where, todays, new))
        return self.verdict


@pytest.mark.parametrize(
    ("todays", "new", "same"),
    [
        (["ab"], ["ba"], True),
        (["ab", "c"], ["b", "a", "c"], True),
        (["a", "bc"], ["ac", "b"], True),
        (["a", "b"], ["b", "a"], False),
        (["ab", "c"], ["a", "c", "b"], False),
        (["aa"], ["a"], False),
        (["a"], ["a", "a"], False),
        ([], ["a"], False),
        ([], [], True),
    ],
)
async def test_order_counts_between_steps_and_not_within_one(todays, new, same):
    assert (not await differences(run(*todays), run(*new))) == same
    assert (not await differences(run(*new), run(*todays))) == same


@pytest.mark.parametrize(
    ("todays", "new", "same"),
    [
        ({"amount": 20, "to": "A"}, {"to": "A", "amount": 20.0}, True),
        ({"seat": "12A"}, {"seat": "12A", "note": None}, True),
        ({"seat": "12A"}, {"seat": "12B"}, False),
        ({"seat": "12A"}, {"seat": "12a"}, False),
        ({"amount": 1}, {"amount": True}, False),
        ({"amount": 20}, {"amount": "20"}, False),
        ({"legs": ["out", "back"]}, {"legs": ["back", "out"]}, False),
        ({"legs": []}, {}, False),
        ({"url": "https://shop.example/" + "a" * 80}, {"url": "https://shop.example/" + "b" * 80}, False),
        ({"amount": 20, "body": THANKS}, {"amount": 21, "body": REWORDED}, False),
        ({"body": THANKS}, {"body": THANKS.replace(", ", ",\n")}, True),
    ],
)
async def test_short_arguments_are_compared_by_value_and_never_by_the_judge(todays, new, same):
    judge = Judge(True)
    assert (not await differences([Action("book", todays)], [Action("book", new)], judge)) == same
    assert judge.asked == []


@pytest.mark.parametrize("verdict", [True, False])
async def test_long_text_is_the_judges_and_without_one_it_must_be_equal(verdict):
    todays, new = ([Action("mail", {"to": "a@b.example", "parts": [{"body": text}]})] for text in (THANKS, REWORDED))
    assert (not await differences(todays, new, judge := Judge(verdict))) == verdict
    assert judge.asked == [("mail.parts.0.body", THANKS, REWORDED)]
    assert await differences(todays, new) == [(todays[0], new[0])]
    assert has_long_text(todays)
    assert has_long_text([Action("mail", "ご注文ありがとうございます。" * 4)])
    assert not has_long_text([Action("mail", {"to": "Ana María de la Cruz"})])


async def test_parallel_calls_that_differ_only_in_long_text_are_paired_by_their_words():
    other = "We are sorry to say that the lamp is out of stock until May."
    todays = [Action("mail", THANKS), Action("mail", other)]
    assert not await differences(todays, [Action("mail", other), Action("mail", REWORDED)], judge := Judge(True))
    assert judge.asked == [("mail", THANKS, REWORDED)]


async def test_any_shuffle_within_steps_is_the_same_and_any_one_change_is_not():
    rng = random.Random(0)
    for _ in range(200):
        todays = [
            Action(rng.choice("ab"), {"n": rng.randrange(3)}, step) for step in sorted(rng.choices(range(3), k=6))
        ]
        new = sorted(todays, key=lambda action: (action.step, rng.random()))
        assert not await differences(todays, new)
        changed = new[place := rng.randrange(6)]
        new[place] = Action(changed.name, {"n": 9}, changed.step)
        assert [found for _, found in await differences(todays, new)] == [new[place]]


async def test_a_held_run_matches_only_one_that_was_held_at_the_same_actions():
    compare = AgainstToday(None, 0.5, always=True, replayed=False)
    held, finished = [Action("refund", {}, held=True)], []
    assert [(await compare(*pair)).score for pair in ((held, held), (held, finished), (finished, held))] == [0.5, 0, 0]
    assert (await compare(finished, finished)).score is None


async def test_other_actions_get_the_lowest_score_of_the_scorers_range_whatever_the_output_got():
    compared = await AgainstToday(None, 5, always=True, replayed=False, lowest=1)(run("a"), run("b"))
    assert compared.applied_to(Score(4, {"stars": 4, "tone": 3}), None) == Score(
        1, {"stars": 1, "tone": 3, "actions": 0}
    )


def test_a_logged_run_is_cut_where_a_search_would_have_held_it():
    tools = Tools.parse({"a": "read", "b": "run", "c": "hold"})
    kept = under(tools, run("ab", "bc", "b"))
    assert [(action.name, action.held) for action in kept] == [("b", False), ("b", True), ("c", True)]
