import io
import subprocess
import sys

import matplotlib
import pytest
from matplotlib.figure import Figure

from rolecast.report.plots import pareto_figure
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


@pytest.mark.parametrize("ratio", [1.02, 13, 31, 99, 160])
@pytest.mark.parametrize("least_usd", [1.1e-4, 3.2e-4])
def test_on_a_phone_the_cost_axis_has_at_least_two_ticks(least_usd, ratio):
    findings = scored(("a", [1], least_usd), ("b", [1], least_usd * ratio)).findings
    (axes,) = pareto_figure(findings, key=False, narrow=True).axes
    low, high = axes.get_xlim()
    assert 2 <= sum(low <= tick <= high for tick in axes.get_xticks()) <= 6


def test_importing_the_report_loads_no_plotting_or_template_library():
    code = "import sys, rolecast.report.html; assert not {'matplotlib', 'jinja2', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
