import csv
import json
import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rolecast
from rolecast.core.messages import Reward
from rolecast.inputs.table import read_table
from rolecast.replay.replay import replay
from rolecast.report.deployment import write_yaml
from rolecast.report.exports import write_csv, write_table
from rolecast.selectors.registry import make_selector
from tests.report.samples import TWO_ROLES, Sample, scored, simulated
from tests.report.test_text import FAIR, GOOD, words

FORMULAS = ["=SUM(A1)", "+1", "-1", "@x", "'quoted", "\tx", "\rx"]
AWKWARD = ['say "hi", twice', "two\nlines", "a;=b", "007", "modèle 模型"]


def read_csv(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_the_csv_holds_what_the_summary_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    sample = simulated(TWO_ROLES, verdicts={0: "below"})
    write_csv(sample.findings, tmp_path / "r.csv")
    rows, text = read_csv(tmp_path / "r.csv"), words(sample)
    for row, combo in zip(rows, sample.findings.combos, strict=True):
        assert {role: row[role] for role in TWO_ROLES} == combo.models
        figures = [float(row[name]) for name in ("score", "score_low", "score_high", "cost_usd", "latency_s", "n")]
        assert figures == [combo.score, *combo.interval, combo.cost_usd, combo.latency_s, combo.n]
        assert (row["verdict"] or None, int(row["failures"])) == (combo.verdict, combo.failures)
        assert (row["pareto"] == "1") == (combo in sample.findings.pareto)
    assert [row["rank"] for row in rows if row["pick"] == "1"] == ["1"]
    for row in rows[:10]:
        score, low, high = (f"{float(row[name]):.3f}" for name in ("score", "score_low", "score_high"))
        assert (
            f"{row['rank']}{'*' * int(row['pareto'])} {row['planner']} {row['solver']} {score} {low} to {high}" in text
        )


def test_names_stay_text_and_negative_numbers_stay_numbers(tmp_path):
    names = FORMULAS + AWKWARD
    sample = Sample({"=role": names}, [Reward(arm, 0, -1.5 - arm, None, 1.0) for arm in range(len(names))])
    write_csv(sample.findings, path := tmp_path / "r.csv")
    rows = read_csv(path)
    assert [row["'=role"] for row in rows] == [f"'{name}" for name in FORMULAS] + AWKWARD
    assert (rows[0]["score"], rows[0]["cost_usd"]) == ("-1.5", "")
    assert b',"a;=b",-10.5,' in path.read_bytes()


@pytest.mark.parametrize(("name", "marked"), [("plain", False), ("modèle", True)])
def test_a_byte_order_mark_is_written_only_where_excel_needs_it(tmp_path, name, marked):
    write_csv(scored((name, GOOD, 0.01)).findings, tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_bytes().startswith(b"\xef\xbb\xbf") == marked


def test_a_label_that_the_claim_quotes_gets_the_byte_order_mark_too(tmp_path):
    findings = scored(("plain", GOOD, 0.01)).findings
    decision = replace(findings.decision, claim="The label 'café' came too seldom to check.")
    write_csv(replace(findings, decision=decision), tmp_path / "r.csv")
    assert (tmp_path / "r.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_role_named_like_a_column_hides_no_figure(tmp_path):
    sample = Sample({"score": ["a"]}, [Reward(0, 0, 0.5, 0.01, 1.0)])
    write_csv(sample.findings, tmp_path / "r.csv")
    (row,) = read_csv(tmp_path / "r.csv")
    assert (row["score (role)"], row["score"]) == ("a", "0.5")
    with pytest.raises(rolecast.ConfigError, match="cannot hold a role"):
        write_table(sample.findings, sample, tmp_path / "t.csv")


@given(role=st.text(min_size=1, max_size=8), name=st.text(min_size=1, max_size=20))
@example(role="no", name="1e3")
@example(role="model_list", name="=a: 'b', \"c\"\n#d\x85\u2028")
@settings(derandomize=True, max_examples=60, deadline=None)
def test_any_name_comes_back_from_either_yaml(tmp_path_factory, role, name):
    path = tmp_path_factory.getbasetemp() / "models.yaml"
    findings = Sample({role: [name]}, [Reward(0, 0, 1.0, 0.01, 1.0)], stop_detail="two\nlines: here").findings
    write_yaml(findings, path)
    assert yaml.safe_load(path.read_bytes()) == rolecast.load_config(path) == {role: name}
    write_yaml(findings, path, "litellm")
    routes = [{"model_name": role, "litellm_params": {"model": name}}]
    assert yaml.safe_load(path.read_bytes()) == {"model_list": routes}
    assert rolecast.load_config(path) == {role: name}


def test_yaml_keeps_the_figures_in_comments(tmp_path):
    write_yaml(scored(("gpt-x", GOOD, 0.01)).findings, tmp_path / "m.yaml")
    *comments, line = (tmp_path / "m.yaml").read_text().splitlines()
    assert line == "agent: gpt-x"
    assert comments[0].startswith("# Likely: ")
    assert comments[3].startswith("# This is the pick. Average score 0.900 (95% range 0.764 to 0.966) on its 40 inputs")


def test_yaml_which_anyone_may_read_quotes_no_error_since_that_may_hold_an_input(tmp_path):
    ended = {"stop_reason": "failing", "stop_detail": "The last: ValueError: cannot refund Ada Lovelace"}
    write_yaml(scored(("gpt-x", GOOD, 0.01), **ended).findings, tmp_path / "m.yaml")
    text = (tmp_path / "m.yaml").read_text()
    assert "# The search stopped because its runs kept failing.\n" in text and "Ada" not in text


def test_yaml_refuses_a_missing_pick_and_an_unknown_format(tmp_path):
    with pytest.raises(rolecast.ConfigError, match=r"nothing to export.*above:0\.99"):
        write_yaml(scored(("a", FAIR, 0.01), goal="above:0.99").findings, tmp_path / "m.yaml")
    with pytest.raises(rolecast.ConfigError, match="Did you mean 'litellm'"):
        write_yaml(scored(("a", FAIR, 0.01)).findings, tmp_path / "m.yaml", "lite-llm")
    assert not list(tmp_path.iterdir())


def figures(findings):
    return {tuple(c.models.items()): pytest.approx((c.score, c.cost_usd, c.latency_s, c.n)) for c in findings.combos}


@pytest.mark.parametrize(
    "sample",
    [
        simulated(TWO_ROLES, datapoints=10),
        simulated({"=first": FORMULAS, "a, b": AWKWARD}, datapoints=2),
        scored(("priced", [-2.5, 1e-9, 1234.5], 1e-7), ("unpriced", [1, 0], None)),
    ],
)
def test_a_table_replays_to_the_same_figures(tmp_path, sample):
    write_table(sample.findings, sample, tmp_path / "t.csv")
    again = replay(read_table(tmp_path / "t.csv"), make_selector("brute_force", {}))
    assert figures(again) == {models: approx.expected for models, approx in figures(sample.findings).items()}


def test_json_is_plain_and_whole():
    findings = simulated(TWO_ROLES, baseline=0).findings
    data = findings.to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert data["best"]["models"] == findings.best.models and len(data["combos"]) == 16
    assert data["baseline"]["interval"] == list(findings.baseline.interval)


def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path):
    class FullDisk:
        def rows(self):
            yield from sample.rows()
            raise OSError(28, "No space left on device")

    sample = simulated(TWO_ROLES)
    (path := tmp_path / "t.csv").write_text("old")
    with pytest.raises(rolecast.ConfigError, match=r"t\.csv.*No space left"):
        write_table(sample.findings, FullDisk(), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("where", ["missing/r.csv", "."])
def test_a_path_that_cannot_be_written_is_named(tmp_path, where):
    with pytest.raises(rolecast.ConfigError, match=f"Cannot write '{tmp_path}"):
        write_csv(scored(("a", GOOD, 0.01)).findings, tmp_path / where)


def test_an_export_never_overwrites_a_store(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "runs.db")) as db:
        db.execute("CREATE TABLE paid (usd)")
    before = path.read_bytes()
    with pytest.raises(rolecast.ConfigError, match="is a database"):
        write_csv(scored(("a", GOOD, 0.01)).findings, path)
    assert path.read_bytes() == before


def test_an_export_that_is_refused_leaves_an_open_store_its_locks(tmp_path):
    """Without them, the next process to close the store deletes the log that this one is still writing to."""
    read = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); print(*db.execute('SELECT * FROM paid'))"
    read += "; db.close()"

    def seen_by_another_process():
        return subprocess.run([sys.executable, "-c", read, path], capture_output=True, text=True).stdout.strip()

    with closing(sqlite3.connect(path := tmp_path / "runs.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE paid (usd); INSERT INTO paid VALUES (1)")
        with pytest.raises(rolecast.ConfigError, match="is a database"):
            write_csv(scored(("a", GOOD, 0.01)).findings, path)
        assert seen_by_another_process() == "(1,)"
        db.execute("INSERT INTO paid VALUES (2)")
        assert seen_by_another_process() == "(1,) (2,)"


@pytest.mark.skipif(os.name != "posix", reason="needs links, modes and pipes")
def test_links_permissions_and_pipes_are_kept(tmp_path):
    findings = scored(("gpt-x", GOOD, 0.01)).findings
    (real := tmp_path / "real.yaml").touch(mode=0o600)
    (link := tmp_path / "link.yaml").symlink_to(real)
    write_yaml(findings, link)
    assert link.is_symlink() and "gpt-x" in real.read_text() and stat.S_IMODE(real.stat().st_mode) == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_yaml(findings, pipe)
        assert reader.read() == real.read_text()


async def test_metrics_are_in_both_csv_files_and_the_table_still_replays(tmp_path):
    def grade(expected, actual):
        return {"correct": actual == expected, "Score": 0.25, "=tone": actual / 4}

    problem = rolecast.Problem(lambda models, x: x, {"solver": ["a"]}, [(1, 1), (3, 2)], grade)
    async with rolecast.Engine() as engine, engine.search(problem, "brute_force") as search:
        results = await search.results()
    results.to_csv(tmp_path / "r.csv")
    write_table(results, results._evidence, tmp_path / "t.csv")
    names = ("correct", "Score (metric)", "'=tone")
    [ranked] = read_csv(tmp_path / "r.csv")
    assert [float(ranked[name]) for name in names] == [0.5, 0.25, 0.5]
    assert float(ranked["latency_p95_s"]) == results.best.latency_p95_s
    assert [[float(row[name]) for name in names] for row in read_csv(tmp_path / "t.csv")] == [
        [1, 0.25, 0.25],
        [0, 0.25, 0.75],
    ]
    assert sorted(reward.score for reward in read_table(tmp_path / "t.csv").cells.values()) == [0, 1]
