"""Whether a team lead can act on the report, at a desk and on a phone."""

import itertools
import math
from dataclasses import replace

import pytest

from rolecast.actors.failures import FailureLog
from rolecast.core.explanations import Account, Change, Explanation
from rolecast.core.results import Transcript
from rolecast.report.plots import Curve
from tests.report.samples import FIVE_ROLES, TWO_ROLES, call, rich, scored, simulated
from tests.report.test_html import MARKUP, texts
from tests.report.test_text import GOOD, POOR

WIDTHS = (1280, 390)
BOXES = """nodes => nodes.map(node => {
    const {x, y, width, height} = node.getBoundingClientRect();
    return [node.id.split("-").pop(), [x, y, width, height]];
})"""
CLIPPED = """() => [...document.querySelectorAll("main *")]
    .filter(node => !node.closest("svg") && node.clientWidth && getComputedStyle(node).display != "inline")
    .filter(node => node.scrollWidth > node.clientWidth + 1 || node.scrollHeight > node.clientHeight + 4)
    .map(node => node.outerHTML.slice(0, 80))"""


def at_each_width(page):
    for width in WIDTHS:
        page.set_viewport_size({"width": width, "height": 800})
        yield width


def said(page, selector):
    return " ".join(page.inner_text(selector).split())


def boxes(page, kind):
    return dict(page.eval_on_selector_all(f'#pareto figure > div:visible [id*="pareto-{kind}-"]', BOXES))


def centre(box):
    return box[0] + box[2] / 2, box[1] + box[3] / 2


def test_estimates_ceilings_metrics_roles_and_slices_are_shown_and_named(view):
    changes = (Change("planner", "sim-mini", "sim-nano", ("bot.py:3",), ("dropped top_p",)),)
    changes += (Change("solver", "sim-mini", "sim-mini", reason="every cheaper candidate loses here"),)
    page = view(rich(), account=Account(changes), curves=[Curve("routed", [(0.001, 0.5), (0.004, 0.8)])])
    for width in at_each_width(page):
        lead = said(page, "#decision")
        assert "On the 40 inputs that both ran, the pick scored 0.700" in lead and "0.680" not in lead
        assert "Average score Inputs Estimate" in said(page, "#ranking") and "0.680" in said(page, "#rank-1")
        assert "cost_usd <= 0.005, latency_s <= 2, tone >= 0.8" in said(page, "#bounds")
        assert "sim-mini → sim-nano bot.py:3 For this model, rolecast dropped top_p" in lead
        assert "unchanged: every" in lead
        assert "Whether today's outputs are right" in lead and "Failed" not in said(page, "main")
        assert "latency_s <= 2 (it has 3)" in said(page, "#ranking") and page.locator("#ranking .unfit").count() == 2
        assert "tone 0.9 0.9 Two runs on one input score differently" in said(page, "#details")
        assert "solver cost of 1,000 runs $1.50 675 ms, 2 calls $6.00" in said(page, "#details")
        assert said(page, "#slices tbody tr").startswith("de 0.600") and "routed" in said(page, "#pareto")
        [(x, *_)] = page.eval_on_selector_all('#pareto figure > div:visible [id$="ceiling"]', BOXES)[0][1:]
        assert sorted(centre(box)[0] > x for box in boxes(page, "rank").values()) == [False, False, False, True]
        assert page.evaluate(CLIPPED) == [] and page.evaluate("document.documentElement.scrollWidth") == width


def test_a_rival_has_one_card_and_one_on_one_datapoint_is_no_close_rival(view):
    page = view(scored(("pick", GOOD, 0.01), ("next", GOOD[1:], 0.005), ("lucky", [1], 0.002), ("poor", POOR, 0.001)))
    for _ in at_each_width(page):
        assert dict(zip(texts(page, "#comparisons dd"), texts(page, "#comparisons h3"), strict=True)) == {
            "lucky": "The closest challenger",
            "next": "The runner-up, which is also the cheapest close rival, is not clearly better or worse than "
            "the pick",
        }


CROWDED = scored(*((f"m{i}", GOOD[i % 3 :], 0.01 + 1e-5 * (i % 4)) for i in range(9)), ("far", POOR, 0.0001))


@pytest.mark.parametrize(
    ("sample", "count"), [(simulated(TWO_ROLES), 16), (CROWDED, 10), (simulated(FIVE_ROLES, datapoints=10), 12)]
)
def test_each_number_in_the_plot_can_be_read_and_belongs_to_one_point(view, sample, count):
    page = view(sample)
    for _ in at_each_width(page):
        points, numbers, ties = (boxes(page, kind) for kind in ("rank", "number", "tie"))
        assert set(numbers) <= set(points) and len(numbers) == count
        for rank, box in numbers.items():
            assert box[3] >= 10
            if rank in ties:  # the line's box has the point at one corner, and the number at the opposite one
                x, y, width, height = ties[rank]
                corners = list(itertools.product((x, x + width), (y, y + height)))
                for end in (points[rank], box):
                    assert min(math.dist(centre(end), corner) for corner in corners) < 3
            else:
                assert min(points, key=lambda other: math.dist(centre(points[other]), centre(box))) == rank
        for a, b in itertools.combinations(numbers.values(), 2):
            assert any(abs(centre(a)[i] - centre(b)[i]) >= (a[i + 2] + b[i + 2]) / 2 - 2 for i in (0, 1))
    assert page.evaluate(CLIPPED) == []


def test_twenty_kinds_of_error_each_show_their_own_message_and_combination(view):
    log, names = FailureLog(), [f"m{i}" for i in range(22)]
    for point, name in enumerate([*names, "m21"]):
        log.add({"agent": name}, point, "failed", error := f"ValueError: {name} broke", f"Traceback\n{error}")
    page = view(scored(*((name, [1], 0.01) for name in names[:2]), errors=log.failures()))
    shown = texts(page, "#errors dd")
    assert len(shown) == 20 and shown[0] == "m21" and "raised this 2 times" in texts(page, "#errors summary")[0]
    assert texts(page, "#errors summary b") == [f"ValueError: {name} broke" for name in shown]
    assert "20 of 22 kinds of error" in said(page, "#left-out")


def test_filters_show_where_the_pick_is_wrong_and_the_other_right(view):
    sample = scored(("a", [1, 1, 1, 0, 0, None, 1], 0.01), ("b", [1, 0, 0, 1, 0, 1, 0], 0.02))
    page = view(sample, explain=lambda models: Explanation(models, "agent", f"As agent, {models['agent']} loses."))
    for _ in at_each_width(page):
        for shown, points in {"worse": "35", "better": "126", "wrong": "4", "errors": "5"}.items():
            page.select_option("#filter", shown)
            assert texts(page, "article > :first-child small") == [f"Input {point}" for point in points]
        assert said(page, "#reason") == "About rank 2: As agent, b loses."
    assert "A is wrong, B is right" in texts(page, "option[value=worse]")[0]
    page = view(scored(("a", [0.5, 0.9], 0.01), ("b", [0.6, 0.2], 0.01)))
    assert texts(page, "option[value=worse]") == ["A scores lower than B"]


def test_each_call_is_shown_as_text_and_long_conversations_stay_small(view, path):
    sample = scored(("a", [1] * 40, 0.01), ("b", [1] * 39 + [0], 0.01))
    plain = sample.traces

    def traces(models, points):
        for trace in plain(models, points):
            messages = [{"role": MARKUP, "content": f"{trace.datapoint} {turn} {MARKUP}" * 60} for turn in range(40)]
            calls = [call(MARKUP, "m", "", MARKUP) for _ in messages]
            calls = [replace(c, request={"messages": messages[: i + 1]}, site=MARKUP) for i, c in enumerate(calls)]
            yield replace(trace, calls=(replace(calls[0], finish_reason="length"), *calls[1:]))

    sample.traces = traces
    page = view(sample, width=390)
    assert path.stat().st_size < 5e6 and "Calls are shown for" in said(page, "#left-out")
    page.select_option("#filter", "better")  # the last datapoint, whose calls must not lose their room to the rest
    page.click(".run.b summary")
    page.wait_for_selector(".call")
    assert texts(page, ".call > b")[14:16] == [f"{MARKUP}: m", "10 calls left out"]
    assert "120 tokens in, 30 out · $0.00010 · 500 ms · cut short" in texts(page, ".call > small")[0]
    assert texts(page, ".call:first-of-type .text")[-1] == MARKUP and "30 messages left out" in said(page, ".run.b")
    assert page.locator("img, #bold").count() == 0 and page.evaluate(CLIPPED) == []


def test_with_nothing_worth_picking_there_is_no_pick_but_a_sample_of_outputs(view):
    account = Account(samples=(Transcript(4, "2 + 2?", "4", MARKUP, None, 0.0),))
    page = view(scored(("a", [0] * 40, 0.01), ("b", [0] * 40, 0.02)), width=390, account=account)
    assert said(page, "h1").startswith("No pick: Every output scored 0.") and page.locator(".pick").count() == 0
    assert texts(page, "#samples .text") == ["2 + 2?", "4", MARKUP]
