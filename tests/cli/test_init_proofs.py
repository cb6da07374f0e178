"""What `init` chooses for a proof: the scorer, the margin and the budget."""

import itertools
import json
import re
import sys
import tomllib

import pytest

from rolecast.replay.proof_price import NOISY, STEADY, Workload, choose_margin
from tests.searching import cli

INIT = ("init", "--agent", "desk.bot:answer", "--inputs", "rows.txt")
CORRECT = '{"verdict": "correct"}'
LETTER = "Dear customer, we are sorry to hear that."


@pytest.fixture
def start(here, provider, tmp_path):
    """Runs `init` on an agent whose model gives `reply(row number)`, and returns what it printed as JSON."""

    def run(reply, *flags, rows=600):
        (tmp_path / "rows.txt").write_text("\n".join(f"row {n}" for n in range(rows)))
        provider.reply = lambda model, prompt: CORRECT if '"verdict"' in prompt else reply(int(prompt.split()[-1]))
        return json.loads(here(*INIT, *flags, "--json"))

    return run


def test_titles_that_today_does_not_repeat_go_to_the_judge(start, tmp_path):
    wording = itertools.count()
    assert start(lambda row: f"Broken lamp {next(wording)}")["scorer"] == "judge"
    scorer = tomllib.loads((tmp_path / "search.toml").read_text())["scorer"]
    assert scorer == {"name": "judge", "model": "gpt-4o", "faults": True}


def test_labels_of_a_large_set_are_known_by_being_repeated(start):
    assert start(lambda row: f"card issue {row}")["scorer"] == "exact"


@pytest.mark.parametrize("blank", ["", "NONE", '{"letter": ""}'])
def test_letters_that_the_first_runs_miss_are_found(start, provider, blank):
    told = start(lambda row: blank if len(provider.requests) <= 8 or row % 3 else LETTER)
    assert (told["scorer"], told["runs"]) == ("judge", 32)
    assert len([prompt for _, prompt in provider.requests if '"verdict"' not in prompt]) == 32


def test_a_sample_that_is_asked_for_is_not_enlarged(start, provider):
    assert (start(lambda row: "ok", "--sample", 5)["runs"], len(provider.requests)) == (5, 5)


def test_a_very_common_label_narrows_the_margin(start):
    assert start(lambda row: "fine" if row % 40 else "fraud")["goal"] == "match:0.02"


def test_a_budget_that_will_not_do_stays_small_and_the_figure_is_printed(start, here, tmp_path):
    told = start(lambda row: f"{LETTER} {row}", "--price", "gpt-4o=20,100")
    forecast = told["forecast"]
    assert (told["goal"], told["budget_usd"], told["warnings"]) == ("match:0.05", 5, [])
    assert 5 < forecast["judge_usd"] < forecast["cost_usd"] < forecast["budget_usd"]
    assert told["next"] == f"rolecast run search.toml --budget-usd {forecast['budget_usd']}"
    (tmp_path / "search.toml").unlink()
    out = here(*INIT, "--price", "gpt-4o=20,100")
    assert f"about {forecast['rows']} rows" in out and f"pass --budget-usd {forecast['budget_usd']}." in out


def test_a_file_that_is_too_small_is_named_and_still_gets_its_search(start, tmp_path):
    told = start(lambda row: f"queue_{row % 3}", rows=50)
    [warning] = told["warnings"]
    assert f"takes {told['forecast']['rows']} different inputs, and there are 50" in warning
    assert (tmp_path / "search.toml").exists() and told["next"] == "rolecast run search.toml"


def test_a_judge_that_gives_no_verdict_is_found_before_the_search(here, provider):
    provider.reply = lambda model, prompt: f"{LETTER} {len(prompt)}"
    assert "gave no verdict" in here("init", "--agent", "desk.bot:answer", "--inputs", "tickets.txt")


@pytest.mark.parametrize(
    ("rows", "run_usd", "disagreement", "margin"),
    [(5000, 0.0005, STEADY, 0.03), (600, 0.0005, STEADY, 0.05), (5000, 0.01, STEADY, 0.05), (5000, None, NOISY, 0.05)],
)
def test_the_narrow_margin_is_chosen_only_where_rows_and_money_are_ample(rows, run_usd, disagreement, margin):
    assert choose_margin(Workload(rows, 4, run_usd, 0.0001, 0.0, disagreement), budget_usd=5).margin == margin


def test_a_role_that_is_deleted_from_the_models_stays_as_it_is(project, tmp_path):
    folder = project(rows=12)
    cli("init", "--agent", "support.bot:answer", "--inputs", "tickets.jsonl", cwd=folder)
    path = folder / "search.toml"
    path.write_text(re.sub(r"(?m)^research = \[.*\n", "", path.read_text()))
    results = json.loads(cli("run", "--json", "--goal", "best", "--method", "brute_force", cwd=folder)[0])
    assert {role for combo in results["combos"] for role in combo["models"]} == {"finish"}


def test_an_estimate_gives_the_whole_cost_whatever_the_budget(start, here):
    start(lambda row: f"queue_{row % 3}", rows=2000)
    estimate = json.loads(here("run", "--estimate", "--budget-usd", 1, "--json"))
    assert estimate["search"]["cost_usd"][1] > estimate["budget_usd"] == 1
    assert "The budget of $1.00 may stop the search" in here("run", "--estimate", "--budget-usd", 1)


STATE = """
from desk.bot import ask

def answer(text):
    return {"reply": ask(text), "model": "openai:gpt-4o-2024-08-06"}
"""


def test_no_request_of_the_judge_names_a_model(here, provider, tmp_path):
    (tmp_path / "desk/state.py").write_text(STATE)
    wording = itertools.count()
    provider.reply = lambda model, prompt: CORRECT if '"verdict"' in prompt else f"{LETTER} {next(wording)}"
    try:
        here("init", "--agent", "desk.state:answer", "--inputs", "tickets.txt")
        here("run")
    finally:
        sys.modules.pop("desk.state", None)
    judged = [prompt for _, prompt in provider.requests if '"verdict"' in prompt]
    assert len(judged) > 20 and not any("gpt" in prompt for prompt in judged)


CREW = """
from pydantic import BaseModel
from desk.bot import ask

class CrewOutput(BaseModel):
    raw: str
    pydantic: BaseModel | None = None
    json_dict: dict | None = None
    token_usage: dict = {}

class Report:
    pass

def kickoff(text):
    return CrewOutput(raw=ask(text), token_usage={"total_tokens": id(text)})

def report(text):
    return ask(text) and Report()
"""


def test_an_output_that_is_an_object_is_graded_or_init_objects(here, provider, tmp_path, monkeypatch):
    (tmp_path / "crewai_like.py").write_text(CREW)
    flags = ("--inputs", "tickets.txt", "--json")
    try:
        assert "not a Report" in here("init", "--agent", "crewai_like:report", *flags, code=2)
        assert json.loads(here("init", "--agent", "crewai_like:kickoff", *flags))["scorer"] == "exact"
        results = json.loads(here("run", "--goal", "best", "--method", "brute_force", "--json"))
    finally:
        sys.modules.pop("crewai_like", None)
    assert {(combo["n"], combo["observed"]) for combo in results["combos"]} == {(30, 1)}
