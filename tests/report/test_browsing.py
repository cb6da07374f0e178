"""The jobs that a reader does in the report, in Chromium: by mouse and by keyboard, at a desk and on a phone."""

import re

import pytest

from rolecast.core.messages import Reward
from rolecast.core.points import Points
from tests.report.samples import FIVE_ROLES, TWO_ROLES, Sample, rich, scored, simulated
from tests.report.test_html import texts
from tests.report.test_page import CLIPPED, WIDTHS, at_each_width, boxes, centre, said
from tests.report.test_text import GOOD, POOR, words

FOCUS = "() => document.activeElement.id || document.activeElement.innerText"


def ranks(page):
    return [int(rank) for rank in texts(page, "#ranking tbody tr:visible .rank")]


def tab_to(page, selector):
    """Reach an element with the Tab key alone."""
    for _ in range(80):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"Tab never reaches {selector}")


def test_the_first_screen_has_the_words_of_the_summary(view):
    sample = scored(("a", GOOD, 0.001), ("b", POOR, 0.01), baseline=1)
    page, text = view(sample), words(sample, details=False)
    assert texts(page, ".answers dt") == ["What changes", "You save", "How we know", "Not checked", "Spent", "Next"]
    for answer in (*texts(page, "h1"), *texts(page, ".answers dd")[1:]):
        assert " ".join(answer.split()) in text
    assert page.locator("#decision").bounding_box()["height"] < 600
    assert texts(page, "#examples .text")[:4] == ["question 10", "answer 10", "mistake 10", "answer 10"]


@pytest.mark.parametrize("width", WIDTHS)
def test_every_combination_that_crashes_can_be_found_and_opened_by_keyboard(view, width):
    arms = [(f"ok{i}", GOOD, 0.01 + i / 1000) for i in range(40)]
    arms += [(f"bad{i}", [0] * 10 + [None] * (1 + i), 0.001) for i in range(20)]
    page = view(scored(*arms), width=width)
    assert ranks(page) == list(range(1, 13))
    tab_to(page, "#rows")
    page.keyboard.press("ArrowDown")
    assert "Showing 12 of 20 setups" in said(page, "#rows-shown")
    tab_to(page, "#more-rows")
    page.keyboard.press("Enter")
    crashed = ranks(page)
    assert sorted(crashed) == list(range(41, 61)) and page.evaluate(FOCUS) == f"rank-{crashed[12]}"
    tab_to(page, f'tr a[data-outputs="{crashed[-1]}"]')
    page.keyboard.press("Enter")
    assert page.evaluate(FOCUS) == "b" and page.input_value("#b") == str(crashed[-1])
    for rank in crashed:
        page.select_option("#b", str(rank))
        assert texts(page, "article .run.b .error")[0] == "ValueError: 10"


@pytest.mark.parametrize("width", WIDTHS)
def test_the_ranking_sorts_both_ways_and_filters_by_model(view, width):
    sample = simulated(TWO_ROLES, datapoints=20)
    page, costs = view(sample, width=width), {i: c.cost_usd for i, c in enumerate(sample.findings.combos, 1)}
    tab_to(page, "#ranking th:nth-child(7) button")
    assert page.evaluate(FOCUS) == "1,000 runs"
    page.keyboard.press("Enter")
    assert ranks(page) == sorted(costs, key=costs.get)[:12]
    page.keyboard.press("Space")
    assert ranks(page) == sorted(costs, key=costs.get, reverse=True)[:12]
    assert texts(page, "[aria-sort=descending]") == ["1,000 runs"]
    page.fill("#models", "solver=sim-nano")
    assert [sample.findings.combos[rank - 1].models["solver"] for rank in ranks(page)] == ["sim-nano"] * 4


@pytest.mark.parametrize("width", WIDTHS)
def test_a_card_leads_to_its_row_and_its_point(view, width):
    sample = simulated(TWO_ROLES, datapoints=20, baseline=0)
    page, rank = view(sample, width=width), 1 + sample.findings.combos.index(sample.findings.baseline.other)
    assert rank not in ranks(page)
    tab_to(page, f'#comparisons a[data-row="{rank}"]')
    page.keyboard.press("Enter")
    assert page.evaluate(FOCUS) == f"rank-{rank}" and 0 <= page.locator(f"#rank-{rank}").bounding_box()["y"] < 700
    page.click(f'#comparisons a[data-point="{rank}"]')
    assert said(page, "#pointed").startswith(f"Rank {rank} planner=sim-nano solver=sim-nano")
    assert 0 <= boxes(page, "rank")[str(rank)][1] < 800
    assert page.locator(f'#pareto figure > div:visible .pointed[id$="rank-{rank}"]').count() == 1


def test_pointing_at_a_point_shows_its_own_figures_even_beneath_a_larger_one(view):
    near = [(f"m{i}", GOOD, 0.01 + 6e-5 * i) for i in range(4)]
    page = view(sample := scored(*near, ("twin", GOOD, 0.01), ("far", POOR, 0.002)))
    for _ in at_each_width(page):
        page.locator("#pareto").scroll_into_view_if_needed()
        for rank, box in boxes(page, "rank").items():
            page.mouse.move(*centre(box))
            combo, first = sample.findings.combos[int(rank) - 1], texts(page, "#pointed p")[0]
            assert f"1,000 runs: ${combo.cost_usd * 1000:.2f}" in first
            assert f"Rank {rank} agent={combo.models['agent']}" in said(page, "#pointed")


def test_one_filter_shows_where_the_pick_fails_and_any_other_passes(view):
    page = view(scored(("a", [1, 1, 1, 0, 0, 0], 0.01), ("b", [1, 0, 0, 1, 0, 0], 0.02), ("c", [0] * 4 + [1, 0], 0.03)))
    page.select_option("#filter", label="A fails, and any other setup passes")
    assert texts(page, "article > :first-child small") == ["Input 3", "Input 4"]
    assert texts(page, "article .run.b > small") == ["B · Right", "Rank 3 (agent=c) · Right"]


def test_show_more_moves_the_keyboard_to_the_first_new_input(view):
    page = view(scored(("a", [1] * 70, 0.01), ("b", [1] * 70, 0.02)))
    for first in (10, 60):
        tab_to(page, "#more") if first == 10 else page.focus("#more")
        page.keyboard.press("Enter")
        assert page.evaluate(FOCUS).startswith(f"Input {first}\n")
    assert page.is_hidden("#more")


def test_with_no_labels_nothing_is_expected_right_or_wrong(view):
    page = view(rich())
    shown = " ".join([page.inner_text("#examples"), page.inner_text("#outputs"), *texts(page, "#outputs option")])
    assert not re.search(r"\b(expected|right|wrong)\b", shown, re.IGNORECASE)
    assert all(part in shown for part in ("Today's output", "Same as today's", "Different from today's"))


def test_on_a_phone_no_role_or_name_is_hidden(view):
    sample = simulated(FIVE_ROLES, datapoints=4, baseline=0)
    page = view(sample, width=390)
    assert page.evaluate(CLIPPED) == [] and page.evaluate("document.documentElement.scrollWidth") == 390
    for place in ("#changes", "#rank-1", "#a-models"):
        assert all(
            role in said(page, place) and name in said(page, place)
            for role, name in sample.findings.best.models.items()
        )


def test_slices_set_only_the_same_inputs_side_by_side(view):
    # Today's setup ran only on the first 20 rows, which are the hard ones.
    rewards = [Reward(0, row, float(row >= 10), 0.001, 1.0) for row in range(60)]
    rewards += [Reward(1, row, float(row >= 14), 0.01, 1.0) for row in range(20)]
    points = Points([f"row{i}" for i in range(60)], [{"lang": ("en", "de")[i % 2]} for i in range(60)])
    sample = Sample({"agent": ["new", "old"]}, rewards, points=points, baseline=1)
    row = said(view(sample), "#slices tbody tr")
    assert "0.833 on 30 inputs" in row and row.endswith("the pick 0.500, today's setup 0.300 on 10 inputs")
    assert "0.833 on 30 inputs (0.500 on the 10 that both ran; today's setup 0.300)" in words(sample)
