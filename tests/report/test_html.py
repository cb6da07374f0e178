"""The report as a reader meets it, in Chromium."""

import csv
import subprocess
import sys
from dataclasses import replace

import pytest

from rolecast.core.messages import Reward
from rolecast.core.results import Combo, Failure
from rolecast.report.plots import MOST_POINTS
from tests.report.samples import FIVE_ROLES, ONE_ROLE, TWO_ROLES, Sample, scored, simulated

MARKUP = """</script><!--<img src=x onerror="document.title='ran'"><b id=bold>&amp; {{ 7*7 }} $x^$ 模型"""


def texts(page, selector):
    return page.locator(selector).all_text_contents()


@pytest.mark.parametrize("roles", [ONE_ROLE, TWO_ROLES, FIVE_ROLES])
def test_every_part_is_there_and_fits_the_window(view, roles):
    sample = simulated(roles, datapoints=20, baseline=0)
    page, best = view(sample), sample.findings.best
    assert sorted(texts(page, "#changes b")) == sorted(best.models.values())
    assert f"{best.score:.3f}" in page.inner_text("#decision")
    assert f"${best.cost_usd * 1000:.2f}" in page.inner_text("#decision")
    assert page.locator('#pareto .wide [id*="-rank-"]').count() == min(len(sample.findings.combos), MOST_POINTS)
    assert page.locator("#ranking tbody tr").count() == len(sample.findings.combos)
    assert page.locator("#examples .example").count() == 3 and page.locator("article").count() == 10
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_reader_chooses_two_combinations_and_filters_their_datapoints(view):
    page = view(scored(("a", [1] * 30, 0.01), ("b", [1] * 27 + [0, None, 0.5], 0.01), ("c", [0] * 5, 0.01)))
    assert "A scores higher on 3, B on 0, and they tie on 27" in page.inner_text("#tally")
    page.click("#more")
    assert page.locator("article").count() == 30 and page.is_hidden("#more")
    page.select_option("#filter", "scores")
    assert texts(page, "article > :first-child small") == ["Input 27", "Input 28", "Input 29"]
    page.select_option("#filter", "outputs")
    assert texts(page, "article .run .text") == ["answer 27", "mistake 27", "answer 28", "ValueError: 28"]
    page.select_option("#filter", "errors")
    assert texts(page, "article .run .text") == ["answer 28", "ValueError: 28"]
    page.select_option("#filter", "all")
    page.select_option("#b", label="Rank 3")
    page.fill("#words", "QUESTION 12")
    assert texts(page, "article .run small") == ["A · Score 1", "B · Not run"]
    assert page.inner_text("#b-models") == "agent=c"


def test_the_outputs_open_with_the_pick_though_a_rival_crashed_on_an_input_that_the_pick_never_ran(view):
    rewards = [Reward(0, point, 1.0, 0.01, 1.0) for point in range(1, 30)]
    rewards += [Reward(1, point, 0.0, 0.01, 1.0, failed=point == 0) for point in range(30)]
    page = view(Sample({"agent": ["good", "bad"]}, rewards))
    assert (page.inner_text("#a-models"), page.inner_text("#b-models")) == ("agent=good", "agent=bad")


def test_markup_in_names_inputs_outputs_and_errors_stays_text(view):
    rewards = [Reward(0, 0, 1.0, 0.01, 1.0), Reward(1, 0, 0.0, 0.01, 1.0, failed=True)]
    notes = dict.fromkeys(("search_id", "method", "stop_detail"), MARKUP)
    failure = Failure({MARKUP: MARKUP}, 0, "agent", MARKUP, MARKUP)
    notes |= {"warnings": (MARKUP,), "errors": (failure,), "verdicts": {0: MARKUP}}
    page = view(Sample({MARKUP: [MARKUP, "nul\x00\ud800"]}, rewards, text=lambda kind, point: MARKUP, **notes))
    assert page.locator("img, #bold").count() == 0 and page.locator("script").count() == 2
    assert texts(page, "article .text") == [MARKUP] * 4
    for place in ("#changes .role", "#changes b", "#ranking td.name", "#errors pre", ".warning", "#a-models", "#about"):
        assert MARKUP in texts(page, place)[0]
    assert r"nul\x00\ud800" in page.inner_text("#ranking")


@pytest.mark.parametrize(
    ("sample", "said"),
    [
        (scored(("a", [], None), stop_reason="provider"), "No pick: No evaluation got a score"),
        (scored(("a", [None] * 3, None)), "No pick: Every evaluation failed"),
        (scored(("a", [1, 0], None), ("b", [0, 0], None)), "Score against time"),
        (scored(("a", [1, 0], None), ("b", [0, 0], 0.01)), "The plot leaves out 1 setup of unknown cost"),
        (scored(("free", [-20], 0.0), ("b", [350], 1e-5), ("c", [90], 0.1)), "$0.00"),
        (scored(("only", [1], 0.01), baseline=0), "keep today's setup"),
    ],
)
def test_odd_searches_still_get_a_report(view, sample, said):
    assert said in view(sample).inner_text("main")


def test_200_000_evaluations_stay_under_20_mb(view, path):
    roles = {"agent": [f"model-{i}" for i in range(20)]}
    sample = simulated(roles, datapoints=10_000, text=lambda kind, point: f"{kind} {point} " + "word " * 60)
    assert sample.findings.evaluations == 200_000
    page = view(sample)
    assert path.stat().st_size < 20e6
    assert "inputs. Those where the leading setups differ" in page.inner_text("#left-out")
    assert page.locator("#a option").count() == 20
    assert "On the 10,000 inputs that both ran" in page.inner_text("#tally")


def test_100_000_combinations_stay_under_20_mb(view, path):
    roles = {role: [f"{role}-{i}" for i in range(count)] for role, count in (("a", 100), ("b", 100), ("c", 10))}
    sample = Sample(roles, [Reward(arm, 0, 1 - arm / 1000, 0.01, 1.0) for arm in range(400)], baseline=399)
    rest = (Combo(sample.space.models(arm), 0.0, (0.0, 0.8), 0.02, 1.0, 1) for arm in range(400, 100_000))
    sample.findings = replace(sample.findings, combos=(*sample.findings.combos, *rest))
    page = view(sample)
    assert path.stat().st_size < 20e6
    assert "shows 300 of 100,000 setups" in page.inner_text("#left-out")
    assert "today's setup" in page.inner_text("#b")


def test_huge_outputs_keep_their_ends_and_the_datapoints_that_differ(view, path):
    huge = "start " + "<😀" * 100_000 + " end"
    page = view(scored(("a", [1] * 300, 0.01), ("b", [1] * 299 + [0], 0.01), text=lambda kind, point: huge))
    assert path.stat().st_size < 20e6
    assert "characters lost the middle" in page.inner_text("#left-out")
    page.select_option("#filter", "scores")
    assert texts(page, "article > :first-child small") == ["Input 299"]
    output = texts(page, ".output")[0]
    assert output.startswith("start") and output.endswith("end") and "196,010 characters left out" in output


LIVE = """
import asyncio, sys, rolecast
from tests.loopback import PRICES, ChatServer

async def search(chat):
    def agent(models, question):
        return chat.ask(models["solver"], chat.ask(models["planner"], question))

    models, dataset = {"planner": ["a", "b"], "solver": ["c", "d"]}, [(i, f"d:a:{i}") for i in range(6)]
    problem = rolecast.Problem(agent, models, dataset, lambda expected, actual: expected == actual, version="1")
    async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as search:
        return await search.results()

with ChatServer() as chat:
    results = asyncio.run(search(chat))
results.to_html(sys.argv[1])
results.to_csv(sys.argv[1] + ".csv")
assert "matplotlib.pyplot" not in sys.modules
"""


def test_a_live_search_reports_its_calls_and_outputs_after_the_engine_has_closed(view, path, pytestconfig):
    # In a process of its own, because Playwright holds this thread's event loop.
    subprocess.run([sys.executable, "-c", LIVE, path], check=True, cwd=pytestconfig.rootpath)
    page = view()
    with open(f"{path}.csv", newline="") as file:
        pick = next(csv.DictReader(file))
    assert texts(page, "#changes b") == [pick["planner"], pick["solver"]] == ["a", "d"]
    assert "planner cost of 1,000 runs $1.20" in " ".join(page.inner_text("#details").split())
    assert texts(page, "article:first-child .text")[:3] == ["0", "d:a:0", "d:a:0"]
