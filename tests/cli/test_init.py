import json
import re
import sys
import tomllib

import pytest

from tests.cli.conftest import BOT
from tests.searching import cli

INIT = ("init", "--agent", "support.bot:answer", "--inputs", "tickets.jsonl")


@pytest.mark.parametrize(
    ("task", "scorer"), [("Choose the remedy, in one word.", "exact"), ("Write a reply to the customer.", "judge")]
)
def test_two_commands_take_an_unchanged_agent_and_its_inputs_to_a_proven_saving(project, task, scorer):
    folder = project(task)
    out, _ = cli(*INIT, cwd=folder)
    assert "research  gpt-4o  8 calls  support/bot.py:13" in out
    assert re.search(r"That cost \$0\.0[12]", out)
    assert f"scorer {scorer}" in out
    assert re.search(r"\n  rolecast run search.toml( --budget-usd \d+)?\n\Z", out)

    out, _ = cli("run", "search.toml", "--budget-usd", 20, cwd=folder)
    assert out.startswith("Proven")
    assert "support/bot.py:17" in out
    assert (folder / "support/bot.py").read_text() == BOT.replace("TASK", task)

    results = json.loads(cli("report", "--json", cwd=folder)[0])
    research, finish = results["changes"]
    assert results["decision"]["saving"] > 0.3
    assert (finish["before"], finish["sites"]) == ("gpt-4o", ["support/bot.py:17"])
    assert finish["after"] != "gpt-4o"
    assert not any(size in research["after"] for size in ("mini", "nano", "luna"))  # those cannot find the policy


AGENT = ("--agent", "desk.bot:answer")
INPUTS = ("--inputs", "tickets.txt")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (AGENT, "--inputs FILE"),
        (INPUTS, "none is named"),
        ((*AGENT, *INPUTS, "--dataset", "tickets.txt"), "needs one file"),
        ((*AGENT, "--inputs", "absent.csv"), "absent.csv"),
        ((*AGENT, *INPUTS, "--expected-column", "label"), "goes with --dataset"),
        ((*AGENT, *INPUTS, "--encoding", "klingon"), "klingon"),
        ((*AGENT, "--inputs", "wide.csv"), "input= is --input-column"),
        ((*AGENT, "--dataset", "wide.csv", "--input-column", "body"), "no answers, use --inputs"),
        ((*AGENT, *INPUTS, "--sample", 0), "--sample"),
        ((*AGENT, *INPUTS, "--budget-usd", 0), "--budget-usd"),
        ((*AGENT, *INPUTS, "--tenant", ""), "tenant"),
        ((*AGENT, *INPUTS, "--stdin"), "goes with a command"),
        ((*AGENT, *INPUTS, "--store", "absent/s.db"), "absent"),
        ((*AGENT, *INPUTS, "tickets.txt/folder"), "Cannot write"),
        (("--agent", "desk.bot:anwser", *INPUTS), "Did you mean 'answer'"),
        (("--agent", "desk.bot:handed", *INPUTS), "function of one input"),
        (("--agent", "desk.bot:offline", *INPUTS), "made no LLM call"),
        (("--agent", "desk.bot", *INPUTS), "MODULE:NAME"),
        (("--agent", "cat 'x {input}", *INPUTS), "cannot be split"),
        (("--agent", "echo {input} | cat", *INPUTS), "No shell"),
        (("--agent", "no-such-program {input}", *INPUTS), "There is no program"),
    ],
)
def test_a_mistake_is_named_before_any_call(here, provider, tmp_path, args, message):
    (tmp_path / "wide.csv").write_text("subject,body,sender\nHi,It broke,Ann\n")
    assert message in here("init", *args, code=2)
    assert (provider.requests, (tmp_path / "search.toml").exists()) == ([], False)


def test_a_search_file_that_is_there_is_kept_and_nothing_is_spent(here, provider, tmp_path):
    (tmp_path / "search.toml").write_text("mine")
    assert "already has search.toml" in here("init", *AGENT, *INPUTS, code=2)
    assert (provider.requests, (tmp_path / "search.toml").read_text()) == ([], "mine")


@pytest.mark.parametrize(("name", "message"), [("silent", "gave no output"), ("broken", "TypeError")])
def test_an_agent_with_no_output_gets_no_file_and_its_calls_are_not_paid_again(here, provider, tmp_path, name, message):
    assert message in here("init", "--agent", f"desk.bot:{name}", *INPUTS, code=2)
    assert not (tmp_path / "search.toml").exists()
    assert (json.loads(here("init", *AGENT, *INPUTS, "--json"))["spent_usd"], len(provider.requests)) == (0, 8)


@pytest.mark.parametrize(
    ("name", "warnings"),
    [("private", ["No cheaper model", "needs a price"]), ("status", ["same output"]), ("answer", ["there are 30"])],
)
def test_what_would_spoil_the_search_is_a_warning(here, name, warnings):
    out = here("init", "--agent", f"desk.bot:{name}", *INPUTS)
    assert [warning for warning in warnings if out.count(warning) != 1] == []


def test_the_flags_reach_a_file_in_another_folder_that_runs_from_anywhere(here, provider, tmp_path):
    rows = [f"{n};čaj {n};{n % 2};{'cs' if n % 3 else 'sk'}" for n in range(6)]
    (tmp_path / "log.csv").write_bytes("\n".join(["id;dotaz;třída;jazyk", *rows]).encode("cp1250"))
    provider.reply = lambda model, prompt: str(int(prompt[-1]) % 2)
    columns = ("--input-column", "dotaz", "--expected-column", "třída", "--tag", "jazyk", "--encoding", "cp1250")
    more = ("--sample", 3, "--tenant", "acme", "--store", "s.db", "--price", "gpt-4o=10,10", "--timeout-s", 90)
    told = json.loads(here("init", "my search", *AGENT, "--dataset", "log.csv", *columns, *more, "--json"))
    assert (told["runs"], told["spent_usd"], told["scorer"]) == (3, pytest.approx(0.033), "numeric")
    assert (told["files"], told["next"]) == (["my search/search.toml"], "rolecast run 'my search/search.toml'")
    assert [role["calls"] for role in told["roles"].values()] == [3]
    written = tomllib.loads((tmp_path / "my search/search.toml").read_text())
    assert (written["agent"], written["store"], written["timeout_s"]) == ("../desk.bot:answer", "../s.db", 90)

    out, _ = cli("run", "--method", "brute_force", "--json", cwd=tmp_path / "my search")
    results = json.loads(out)
    assert (results["best"]["observed"], set(results["by_slice"]["jazyk"])) == (1, {"cs", "sk"})
    assert provider.requests.count(("gpt-4o", "Sort this: čaj 0")) == 1  # discovery's calls are not paid for again
    assert len(json.loads(here("list", "s.db", "--tenant", "acme", "--json"))["searches"]) == 1


PROGRAM = """
import json, os, sys, urllib.request

def ask(system, text):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": text}]
    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "content-type": "application/json"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

text = sys.argv[1] if sys.argv[1:] else sys.stdin.read()
print(ask("You are a writer.", ask("You are a planner.", text)))
"""


@pytest.mark.parametrize(("folder", "how"), [(".", ("{input}",)), ("elsewhere", ("", "--stdin"))])
def test_a_command_is_searched_by_the_rules_that_were_found(here, provider, tmp_path, folder, how):
    (tmp_path / "bot.py").write_text(PROGRAM)
    (tmp_path / "few.txt").write_text("one\ntwo\nthree")
    provider.reply = lambda model, prompt: "lost" if model == "gpt-4.1-nano" and "!" not in prompt else f"{prompt}!"
    here("init", folder, "--agent", f"{sys.executable} -IS bot.py {how[0]}", *how[1:], "--inputs", "few.txt")
    path = tmp_path / folder / "search.toml"
    path.write_text(re.sub(r"(?m)^(planner|writer) = \[.*", r'\1 = ["gpt-4.1-nano"]', path.read_text()))
    results = json.loads(here("run", path, "--goal", "within:0.01", "--method", "brute_force", "--json"))
    scores = {(each["models"]["planner"], each["models"]["writer"]): each["observed"] for each in results["combos"]}
    today, cheap = "gpt-4o", "gpt-4.1-nano"
    assert scores == {(today, today): 1, (today, cheap): 1, (cheap, today): 0, (cheap, cheap): 0}


def test_the_released_forms_still_write_the_example(here, tmp_path):
    names = ["search.toml", "agent.py", "questions.csv"]
    assert json.loads(here("init", "--json")) == {"files": names}
    assert "rolecast run first/search.toml" in here("init", "first")
    assert {path.name for path in (tmp_path / "first").iterdir()} == set(names)
