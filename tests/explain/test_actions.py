"""`explain` and the report show the actions that differ from today's."""

import json
import re

import pytest

from rolecast.core.results import Transcript
from rolecast.core.tools import Action
from rolecast.report.actions import differences
from tests.calls.tools.sdk_agents import chat
from tests.shop import CARELESS, SOUND, Shop, problem, search

WRONG = "in refund, amount is 9999 (today: 15)"


async def test_a_wrong_argument_is_shown_even_where_the_loss_could_be_chance(tmp_path):
    with Shop() as shop:
        results = await search(problem(chat(shop)))
    explained = results.explain({"desk": CARELESS})
    assert explained.actions == {4: (WRONG,)}
    assert explained.text.endswith(f"Its actions differ from today's on 1 of 5 inputs. On input 4, {WRONG}.")
    assert results.explain({"desk": SOUND}).actions == {}

    results.to_html(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    shown = json.loads(re.search(r'id="excerpt" type="application/json">(.*?)</script>', page)[1])
    assert shown["questions"]["4"][1] == 'refund({"order": 5, "amount": 15}), held'
    wrong = [run for runs in shown["runs"].values() for run in runs.values() if not run[0]]
    assert wrong == [[0, None, None, 'refund({"order": 5, "amount": 9999}), held', WRONG]]


BOOK, MAIL = Action("book", {"seat": "1A"}), Action("mail", {}, 1)


@pytest.mark.parametrize(
    ("new", "phrase"),
    [
        ([BOOK], "it does not call mail({})"),
        ([BOOK, MAIL, Action("pay", {}, 2)], "it calls pay({}), which today's run does not"),
        ([MAIL, BOOK], """it calls mail({}) before book({"seat": "1A"}), and today's run after"""),
        ([Action("book", {"row": 1}), MAIL], 'in book, row is 1 (today: left out) and seat is left out (today: "1A")'),
    ],
)
def test_each_kind_of_difference_has_its_words(new, phrase):
    assert differences(Transcript(0, "", "", "", None, 0, {"actions": 0}, tuple(new), (BOOK, MAIL))) == [phrase]
