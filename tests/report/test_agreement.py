"""Over seeded searches, no two parts of a page disagree about a pair, and the rows bear out each figure."""

import asyncio
import random
import re
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

import pytest

import rolecast
from tests.report.test_html import texts
from tests.report.test_page import said
from tests.searching import same, search

MODELS = {"planner": ["a", "b", "c"], "solver": ["a", "b", "c"]}
SEARCHES = [
    ("auto", {"goal": "best"}),
    ("auto", {"goal": "within:0.05"}),
    ("auto", {"goal": "match:0.15"}),
    ("brute_force", {"repeats": 2}),
]
SHARED = re.compile(r"On the ([\d,]+) inputs? that both ran, the pick scored ([\d.]+) and [^.]*? (\d\.\d+)\.")
TALLY = re.compile(r"On the (\d+) inputs? that both ran, A scores higher on (\d+), B on (\d+)")
VERDICTS = ("clearly lower", "clearly higher", "not clearly better or worse", "too few inputs with the pick")


def simulated_search(seed):
    """Candidates differ by about as much as the rows can show, which is where two tests would part."""
    rng = random.Random(seed)
    skill = {(role, model): rng.uniform(-0.15, 0.08) for role, models in MODELS.items() for model in models}

    async def agent(models, row):
        rolecast.charge(sum({"a": 4e-3, "b": 2e-3, "c": 1e-3}[model] for model in models.values()))
        hardness, luck = random.Random(f"{seed} {row}").random(), random.Random(f"{seed} {row} {models}").gauss(0, 0.15)
        return row if 0.75 + sum(map(skill.get, models.items())) + luck > hardness else -1

    rows = [(row, row) for row in [*range(50), *range(10 * (seed % 3 == 0))]]  # some files have copies
    method, options = SEARCHES[seed % len(SEARCHES)]
    problem = rolecast.Problem(agent, MODELS, rows, same, version="1")
    return asyncio.run(search(problem, method, baseline=dict.fromkeys(MODELS, "a"), seed=seed, **options))


def scores(results, combo):
    return {trace.datapoint: trace.score for trace in results.traces(combo.models)}


@pytest.mark.parametrize("seed", range(8))
def test_the_cards_the_losses_and_the_outputs_say_the_same_of_each_pair(view, path, seed):
    with ThreadPoolExecutor() as pool:  # the browser's driver has this thread's event loop
        results = pool.submit(simulated_search, seed).result()
    results.to_html(path)
    page, ours = view(), scores(results, results.best)
    losses = texts(page, "#losses li")
    assert "estimated" not in " ".join([*losses, *texts(page, "#decision, #comparisons")])
    for rank, combo in enumerate(results.combos[1:], 2):
        theirs = scores(results, combo)
        leads = [ours[row] - theirs[row] for row in ours if row in theirs]
        page.select_option("#b", str(rank))
        counts = tuple(map(int, TALLY.match(said(page, "#tally")).groups()))
        assert counts == (len(leads), sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads))

        explained, reason = results.explain(combo.models), page.text_content("#reason")
        assert reason in ("", f"About rank {rank}: {explained.text}")
        assert explained.role or explained.text not in losses
        assert not explained.role or sum(leads) > 0 or len(leads) < 8
        for card in texts(page, f'#comparisons [data-rank="{rank}"]'):
            if verdict := next((each for each in VERDICTS if each in card), None):
                assert verdict in reason or (verdict == "clearly lower" and explained.role)
                assert "No loss" not in reason
                means = [f"{fmean(own[row] for row in ours if row in theirs):.3f}" for own in (ours, theirs)]
                assert SHARED.findall(card) == SHARED.findall(reason) == [(str(len(leads)), *means)]
                assert {"clearly lower": sum(leads) > 0, "clearly higher": sum(leads) < 0}.get(verdict, True)
    for figures in SHARED.findall(said(page, "#decision")):
        assert figures in SHARED.findall(" ".join(texts(page, "#comparisons")))
