import io
import subprocess
import sys

import matplotlib
import pytest
from matplotlib.figure import Figure

from rolecast.report.plots import pareto_figure, spend_curve, spend_figure
from tests.report.samples import TWO_ROLES, scored, simulated


def test_each_combination_is_drawn_at_its_cost_and_score_with_its_interval():
    findings = simulated(TWO_ROLES).findings
    (axes,) = pareto_figure(findings).axes
    points = {line.get_gid(): line.get_xydata().tolist() for line in axes.lines}
    bars = [line.get_xydata().tolist() for line in axes.lines]
    for rank, combo in enumerate(findings.combos, 1):
        assert points[f"rank-{rank}"] == [[combo.cost_usd * 1000, combo.score]]
        assert [[combo.cost_usd * 1000, end] for end in combo.interval] in bars


def test_a_free_model_stays_in_view_beside_dear_ones():
    (axes,) = pareto_figure(scored(("free", [1], 0.0), ("b", [1], 1e-5), ("c", [1], 0.1)).findings).axes
    low, high = axes.get_xlim()
    assert low <= 0 and high >= 100


def test_the_key_takes_names_literally_and_no_setting_changes():
    before = matplotlib.rcParams.copy()
    figure = pareto_figure(scored((r"$\nope{$", [1, 0], 0.01)).findings, given := Figure())
    figure.savefig(io.BytesIO(), format="png")
    assert figure is given and r"agent=$\nope{$" in figure.get_supxlabel()
    assert matplotlib.rcParams.copy() == before


def test_spend_adds_up_and_skips_the_pause_before_a_resume():
    week = 7 * 86400
    (axes,) = spend_figure(spend_curve([(100, 1.0), (110, 0.5), (week, 0.25), (week + 20, 0.25)]), None).axes
    assert axes.lines[0].get_xydata()[-1].tolist() == pytest.approx([30, 2.0])
    assert spend_curve([]) == []


def test_importing_the_report_loads_no_plotting_or_template_library():
    code = "import sys, rolecast.report.html; assert not {'matplotlib', 'jinja2', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
