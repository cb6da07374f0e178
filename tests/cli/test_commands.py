import csv
import json

import pytest
import yaml

from tests.searching import cli

MODULE = """
import os, random, time, rolecast

def agent(models, i):
    print("the agent's own chatter")
    rolecast.charge({"small": 0.001, "large": 0.01}[models["solver"]] * float(os.environ.get("DEARER", 1)))
    time.sleep(float(os.environ.get("SLOWER", 0)))
    skill = {"small": 0.5, "large": 0.9}[models["solver"]] - float(os.environ.get("WORSE", 0))
    return i if random.Random(i).random() < skill else None

problem = rolecast.Problem(agent, {"solver": ["small", "large"]}, [(i, i) for i in range(200)], lambda e, a: e == a)
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(MODULE)
    return tmp_path


@pytest.fixture
def searched(folder):
    out, _ = cli("run", "mine:problem", "--method", "brute_force", "--json", cwd=folder)
    cli("report", "--yaml", "best.yaml", "--csv", "ranking.csv", cwd=folder)
    return json.loads(out)


def test_run_report_export_and_replay_agree(folder, searched):
    assert (
        json.loads(cli("report", "rolecast.db", "--json", cwd=folder)[0])["best"]["score"] == searched["best"]["score"]
    )
    assert yaml.safe_load((folder / "best.yaml").read_text()) == searched["best"]["models"] == {"solver": "large"}
    assert len(list(csv.reader((folder / "ranking.csv").read_text().splitlines()))) == 3
    cli("export", "--table", "table.csv", cwd=folder)
    out, _ = cli("replay", "table.csv", "--method", "brute_force", "--seeds", 2, "--json", cwd=folder)
    for seed, run in enumerate(json.loads(out)["runs"]):
        assert (run["seed"], run["best"], run["evaluations"]) == (seed, {"solver": "large"}, 400)
        assert (run["score"], run["spent_usd"]) == pytest.approx((searched["best"]["score"], searched["spent_usd"]))
    assert "3 x  solver=large" in cli("replay", "table.csv", "--seeds", 3, cwd=folder)[0]


def test_check_passes_an_unchanged_agent_and_fails_a_worse_one(folder, searched, monkeypatch):
    check = ("check", "mine:problem", "best.yaml")
    cli("export", "--table", "table.csv", cwd=folder)
    assert "paired difference +0.000" in cli(*check, cwd=folder)[0]
    monkeypatch.setenv("WORSE", "0.2")
    assert "paired difference -0." in cli(*check, "--against", "table.csv", cwd=folder, code=1)[0]
    cli("run", "mine:problem", "--fresh", cwd=folder)
    cli(*check, cwd=folder, code=1)
    cli(*check, "--max-score-drop", 0.4, cwd=folder)
    monkeypatch.setenv("WORSE", "0")
    monkeypatch.setenv("DEARER", "2")
    monkeypatch.setenv("SLOWER", "0.1")
    out, _ = cli(*check, "--max-latency-rise", 1, "--json", cwd=folder, code=1)
    assert json.loads(out)["failed"] == ["cost", "latency"]
    monkeypatch.setenv("DEARER", "1")
    assert "datapoints were scored" in cli(*check, "--budget-usd", 0.05, cwd=folder, code=1)[0]


def test_an_estimate_is_a_small_pilot_that_the_search_reuses(folder):
    estimate = json.loads(cli("run", "mine:problem", "--estimate", "--json", cwd=folder)[0])
    low, high = estimate["brute_force"]["cost_usd"]
    assert low <= 2.2 <= high <= 2 * low
    assert estimate["pilot"]["evaluations"] <= 40
    results = json.loads(cli("run", "mine:problem", "--json", cwd=folder)[0])
    assert results["reused"] == estimate["pilot"]["evaluations"]
    cli("run", "mine:problem", "--estimate", cwd=folder)
    assert json.loads(cli("report", "--json", cwd=folder)[0])["method"] == "auto"
    assert estimate["search"]["cost_usd"][0] <= results["spent_usd"] <= estimate["search"]["cost_usd"][1]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("run", "nowhere:problem"), "no module 'nowhere'"),
        (("run", "mine:problme"), "Did you mean 'problem'"),
        (("run", "mine:agent"), "not a rolecast.Problem"),
        (("run", "mine:problem", "--option", "epsilon=0.1"), "Unknown option"),
        (("run", "mine:problem", "--price", "small=cheap"), "two numbers"),
        (("run", "mine:problem", "--limit", "small=rmp:5"), "Did you mean 'rpm'"),
        (("report", "absent.db"), "no store"),
        (("replay", "absent.csv"), "absent.csv"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(folder, args, message):
    out, err = cli(*args, cwd=folder, code=2)
    assert (out, message in err, "Traceback" in err) == ("", True, False)
    assert list(folder.glob("*.db")) == []


@pytest.mark.parametrize(
    ("name", "score", "usd"),
    [("hotpotqa", 0.7427, 51.90), ("mathqa", 0.9884, 123.87), ("gpqa", 0.7475, 4.71), ("bfcl", 0.7, 84.80)],
)
def test_brute_force_replays_the_published_figures(recorded, tmp_path, name, score, usd):
    out, _ = cli("replay", recorded.FOLDER / f"{name}.csv", "--method", "brute_force", "--json", cwd=tmp_path)
    (run,) = json.loads(out)["runs"]
    assert (round(run["score"], 4), round(run["spent_usd"], 2)) == (score, usd)
