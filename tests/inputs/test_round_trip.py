"""What a real search exports, the readers give back."""

import pytest

import rolecast
from rolecast.inputs.config import load_config
from rolecast.inputs.table import read_table
from rolecast.report.exports import write_table

MODELS = {"Planner": ["=SUM(A1)", "'quoted", 'a; b, "c"'], "-solver": ["1.10", "no", "модель: #1"]}
BEST = {"Planner": "=SUM(A1)", "-solver": "модель: #1"}


@pytest.fixture
async def exported(tmp_path):
    def agent(models, number):
        rolecast.charge(1e-7 * (1 + number))
        return models == BEST

    problem = rolecast.Problem(agent, MODELS, [(0, True), (1, True)], lambda expected, actual: expected == actual)
    async with rolecast.Engine() as engine, engine.search(problem, method="brute_force") as search:
        results = await search.results()
        write_table(results, results._evidence, tmp_path / "table.csv")
    for format in ("plain", "litellm"):
        results.to_yaml(tmp_path / f"{format}.yaml", format=format)
    return tmp_path


async def test_exports_read_back_with_every_name_intact(exported):
    assert load_config(exported / "plain.yaml") == load_config(exported / "litellm.yaml") == BEST
    table = read_table(exported / "table.csv")
    assert dict(zip(table.space.roles, map(set, table.space.labels), strict=True)) == {
        role: set(names) for role, names in MODELS.items()
    }
    assert [table.space.models(reward.arm) for reward in table.cells.values() if reward.score] == [BEST, BEST]
    assert sum(reward.cost_usd for reward in table.cells.values()) == pytest.approx(9 * 3e-7)
