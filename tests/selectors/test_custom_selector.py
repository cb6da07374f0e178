"""The selector in docs/reference/searching.md, as printed there."""

import re
from pathlib import Path

import rolecast
from rolecast.replay.replay import replay
from tests.loopback import PRICES
from tests.selectors.worlds import table

PAGE = (Path(__file__).parents[2] / "docs" / "reference" / "searching.md").read_text()
SOURCE = re.search(r'title="shortlist.py"\n(.*?)```', PAGE, re.DOTALL)[1]


def shortlist():
    exec(SOURCE, names := {"__name__": "shortlist"})
    return names["Shortlist"]


def test_it_is_under_30_lines():
    assert len(SOURCE.splitlines()) < 30


def test_it_runs_in_a_replay():
    findings = replay(table((4,), 20, lambda arm, rng: arm / 4), shortlist()(first=3))
    assert [(combo.models["role0"], combo.n) for combo in findings.combos[:2]] == [("m3", 20), ("m2", 20)]
    assert findings.evaluations == 46


async def test_it_runs_live(chat):
    def agent(models, text):
        return chat.ask(models["solver"], text)

    dataset = [(f"q{i}", f"c:q{i}") for i in range(10)]
    problem = rolecast.Problem(agent, {"solver": list("abcd")}, dataset, lambda expected, actual: expected == actual)
    async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, shortlist(), first=3) as search:
        results = await search.results()
    assert (results.best.models, results.best.n, results.method) == ({"solver": "c"}, 10, "Shortlist")
    assert len(chat.requests) == 4 * 3 + 2 * 7
