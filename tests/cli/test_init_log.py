"""`init --log`, with and without an agent."""

import json
import re
import tomllib

import pytest

from tests.logs import shop
from tests.logs.conftest import provider as provider
from tests.logs.conftest import write as write

AGENT = """
import openai
from tests.logs import shop

def answer(text):
    with openai.OpenAI(http_client=openai.DefaultHttpxClient(verify=False)) as client:
        return shop.answer(client.chat.completions.create, text)
"""


@pytest.fixture
def log(write):
    return lambda records: ("--log", write(records).name)


def keep_one_cheaper_model(path):
    path.write_text(re.sub(r'(?m)^(\w+ = \["gpt-5.4", (?:"[^"]+"|\{[^}]+\})).*\]', r"\1]", path.read_text()))


def test_a_log_alone_gives_the_roles_their_cost_and_a_search_with_no_call_and_no_key(
    here, provider, log, monkeypatch, tmp_path
):
    flags = log(shop.recorded(60))
    with monkeypatch.context() as without:
        without.delenv("OPENAI_API_KEY")
        without.delenv("OPENAI_BASE_URL")
        out = here("init", "first", *flags, "--price", "gpt-5.4=5,20")
        told = json.loads(here("init", *flags, "--tool", "look_up=read", "--json"))
    assert re.search(r"gpt-5\.4 +60 +\$7\.00 +29%", out) and re.search(r"gpt-5\.4 +150 +\$17\.50 +71%", out)
    assert "must be the same as the log's: look_up, refund." in out
    assert (provider.requests, provider.judged, told["spent_usd"], len(told["today"]["roles"])) == ([], [], 0, 2)
    assert [warning for warning in told["warnings"] if "there are 60" not in warning] == []
    written = tomllib.loads((tmp_path / "search.toml").read_text())
    assert (written["log"], written["tools"], "agent" in written) == ("log.jsonl", {"look_up": "read"}, False)

    keep_one_cheaper_model(tmp_path / "search.toml")
    decision = json.loads(here("run", "--goal", "match:0.2", "--json"))["decision"]
    assert (decision["status"], decision["scope"]) == ("proven", "steps")


def test_a_log_that_names_no_model_is_told_it(here, log, tmp_path):
    talks = [[{"from": "human", "value": f"Where is {n}?"}, {"from": "gpt", "value": "On its way."}] for n in range(9)]
    flags = log({"conversations": talk} for talk in talks)
    assert "--model" in here("init", *flags, code=2)
    assert [
        listed[0] for listed in json.loads(here("init", *flags, "--model", "gpt-5.4", "--json"))["models"].values()
    ] == ["gpt-5.4"]
    assert tomllib.loads((tmp_path / "search.toml").read_text())["log"] == {"path": "log.jsonl", "model": "gpt-5.4"}


def test_with_an_agent_the_log_gives_the_inputs_and_todays_outputs(here, provider, log, tmp_path):
    (tmp_path / "desk/bot.py").write_text(AGENT)
    flags = ("--agent", "desk.bot:answer", *log(shop.recorded(12)), "--tool", "look_up=read", "--tool", "refund=hold")
    told = json.loads(here("init", *flags, "--json"))
    assert (len(told["roles"]), told["scorer"], told["runs"]) == (2, "judge", 8)
    keep_one_cheaper_model(tmp_path / "search.toml")
    provider.requests.clear()
    results = json.loads(here("run", "--goal", "best", "--method", "brute_force", "--no-cache", "--json"))
    assert {(combo["n"], combo["observed"]) for combo in results["combos"]} == {(12, 1)}
    assert sum(request["messages"][0]["content"] == shop.TRIAGE for request in provider.requests) == 4 * 12
    assert json.loads(here("run", "--json"))["decision"]["compared_with"] == "rerun"  # a log's outputs are no labels


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--inputs", "tickets.txt"), "needs one file"),
        (("--tag", "lang"), "no columns"),
        (("--sample", 3), "runs nothing"),
        (("--tool", "refund"), "equals sign"),
    ],
)
def test_a_flag_that_does_not_go_with_a_log_is_named(here, log, tmp_path, flags, message):
    assert message in here("init", *log(shop.recorded(2)), *flags, code=2)
    assert not (tmp_path / "search.toml").exists()
