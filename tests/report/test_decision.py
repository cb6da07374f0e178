"""The summary, the report, the JSON and the exports say one thing: the decision."""

import csv
import html
import json
import re
from dataclasses import replace

import pytest

from rolecast.core.messages import Estimate
from rolecast.core.results import Decision
from rolecast.report import decision
from rolecast.report.deployment import write_yaml
from rolecast.report.exports import write_csv
from rolecast.report.html import write_html
from rolecast.report.notation import Scale
from tests.report.samples import TWO_ROLES, rich, scored, simulated
from tests.report.test_text import FAIR, GOOD, words

LEADS = {"proven": "Proven: ", "likely": "Likely: ", "open": "Open: ", "none": "No pick: "}


def deciding(status, stop_reason="complete", **figures):
    decided = Decision(status, "The pick is the one.", 0.93, rows=40, **figures)
    return scored(("a", GOOD, 0.01), ("b", FAIR, 0.002), decision=decided, stop_reason=stop_reason)


@pytest.mark.parametrize("status", LEADS)
def test_everything_leads_with_the_decision_and_advises_shipping_only_on_proof(status, tmp_path):
    # The reason for stopping says the opposite, and must not win.
    sample = deciding(status, "confident" if status in ("open", "none") else "inconclusive")
    write_yaml(sample.findings, tmp_path / "r.yaml")
    write_html(sample.findings, sample, tmp_path / "r.html")
    write_csv(sample.findings, tmp_path / "r.csv")
    page = html.unescape(
        re.sub("<[^>]+>", " ", (tmp_path / "r.html").read_text().partition("<main>")[2].partition("<script")[0])
    )
    for text in (words(sample), (tmp_path / "r.yaml").read_text().removeprefix("# "), page.strip()):
        assert text.startswith(LEADS[status]) and "The pick is the one." in text
        assert bool(re.search(r"\bship\b", text, re.IGNORECASE)) == ("Proven" in text) == (status == "proven")
        assert not re.search("confident|inconclusive", text)
    with open(tmp_path / "r.csv", newline="") as file:
        first = next(csv.DictReader(file))
    assert (first["decision"], first["claim"]) == (status, "The pick is the one.")
    assert json.dumps(sample.findings.to_dict()).startswith(f'{{"decision": {{"status": "{status}"')


@pytest.mark.parametrize(
    ("stop_reason", "figures", "said"),
    [
        ("budget", (1200, 3.5, 0), "About 1,200 more inputs could settle it, for about $3.50. Run the search again,"),
        ("complete", (90, 0.5, 60), "for about $0.50. Add 60 to your data"),
        ("complete", (90, None, 0), "About 90 more inputs could settle it, at an unknown cost."),
        ("complete", (None, None, None), "More inputs are not expected to settle it."),
        ("stopped", (None, None, None), "Run it again to carry on."),
    ],
)
def test_an_open_question_says_what_would_settle_it(stop_reason, figures, said):
    figures = dict(zip(("more_rows", "more_usd", "new_rows"), figures, strict=True))
    assert said in words(deciding("open", stop_reason, **figures))


def test_an_estimate_and_the_observed_mean_are_each_named():
    text = words(scored(("a", GOOD, 0.01), ("b", [0] * 4, 0.002), estimates={1: Estimate(0.266, (0.05, 0.6))}))
    assert "Average score 0.000 on its 4 inputs" in text and text.count("0.266") == 1
    assert "estimate 95% interval observed n" in text and "b 0.266 0.050 to 0.600 0.000 4" in text


def test_the_summary_has_metrics_bounds_repeats_roles_and_slices_and_warns_of_agreement():
    text = words(rich())
    for said in (
        "and not whether it is right. Today's setup, run again, scores 0.800 on 40 inputs.",
        "Limits cost_usd <= 0.005, latency_s <= 2, tone >= 0.8. The pick's runs meet them.",
        "Metrics correct 0.7 (today 0.8), tone 0.9 (today 0.9)",
        "It disagrees with itself on 25% of pairs of runs (today 25%).",
        "By lang de: 0.600 on 20 inputs (today's setup 0.800) en: 0.800 on 20 inputs (today's setup 0.800)",
        "planner: $0.50 per 1,000 runs, 225 ms and 1 call a run solver: $1.50 per 1,000 runs, 675 ms and 2 calls",
        "! Breaks a bound.",
        "4.0 times the pick's cost. It breaks cost_usd <= 0.005 (it has 0.008).",
    ):
        assert said in text


@pytest.mark.parametrize("goal", ["best", "within:0.1", "above:0.5", "match:0.05"])
@pytest.mark.parametrize("baseline", [0, 11, 15])
def test_no_combination_is_spoken_of_twice_and_each_title_follows_its_interval(goal, baseline):
    findings = simulated(TWO_ROLES, goal=goal, baseline=baseline).findings
    findings = replace(findings, cheaper=findings.runner_up)
    points = decision.comparisons(findings, Scale(findings.combos))
    spoken = [str(combo.models) for combo in (findings.best, *(point.combo for point in points))]
    assert len(set(spoken)) == len(spoken)
    for point in points:
        low, high = point.versus.interval if point.versus else (0, 0)
        assert ("clearly lower" in point.title, "clearly higher" in point.title) == (low > 0, high < 0)
