import json
import runpy
import sys

import pytest

import rolecast
from rolecast.cli.target import load_target
from rolecast.core.errors import ConfigError
from rolecast.core.roles import Role
from rolecast.core.tools import Tools
from rolecast.inputs.search_file import read_search_file
from rolecast.inputs.starter import todays_models, write_search_file, write_starter
from rolecast.problem.loading import load_dataset
from rolecast.providers.catalogue import Catalogue
from rolecast.providers.suggest import proposals
from rolecast.scorers.named import by_name


async def test_the_starter_runs_as_written_at_known_prices(tmp_path, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    settings, agent, _ = write_starter(tmp_path / "new" / "folder")
    file = read_search_file(settings)
    rows = load_dataset(file.dataset.path, file.dataset.input, file.dataset.expected)
    answers = dict(rows)
    chat.reply = lambda model, prompt: answers.get(prompt.split("\n")[0], "Think.") if model == "gpt-6-luna" else "0"
    scorer = by_name(file.scorer.name, file.scorer.model_extra, list(answers.values()))
    module = runpy.run_path(str(agent))
    problem = rolecast.Problem(module["answer"], file.models, rows, scorer)
    with module["client"]:
        async with rolecast.Engine(**file.engine) as engine, engine.search(problem, **file.search) as search:
            results = await search.results()
    assert (results.best.models["solver"], results.best.score) == ("gpt-6-luna", 1)
    assert 0 < results.spent_usd <= file.search["budget_usd"]


def test_the_starters_agent_says_what_to_set(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(RuntimeError, match="Set OPENAI_API_KEY"):
        runpy.run_path(str(write_starter(tmp_path)[1]))


def test_nothing_is_written_if_a_file_is_there(tmp_path):
    (tmp_path / "agent.py").write_text("mine")
    with pytest.raises(ConfigError, match=r"already has agent\.py"):
        write_starter(tmp_path)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"agent.py": "mine"}


def test_a_folder_that_cannot_be_made_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="Cannot write to"):
        write_starter(tmp_path / "file")


ROLES = {"triage": Role("gpt-4o", "triage", site="bot.py:31"), "write": Role("gpt-4o", "write")}
BOT = """
import os, httpx

client = httpx.Client()

def ask(text):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    reply = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]

def triage(ticket):
    return ask("Sort: " + ticket)

def write(kind):
    return ask("Reply: " + kind)

def answer(ticket):
    return write(triage(ticket))
"""


def cheaper(model):
    return proposals(model, Catalogue())


def written(folder, roles=ROLES, tools=None, **settings):
    keys = {"inputs": folder / "in.jsonl", "scorer": "exact"} | (settings or {"agent": "bot:answer"})
    models = {role: [model, *cheaper(model)] for role, model in todays_models(roles).items()}
    return write_search_file(folder, keys, models, roles, tools)


async def test_the_file_of_an_agent_as_it_is_runs_as_written(tmp_path, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "starter_bot.py").write_text(BOT)
    (tmp_path / "in.jsonl").write_text("".join(f"{json.dumps({'input': f'ticket {i}'})}\n" for i in range(3)))
    chat.reply = lambda model, prompt: "billing"
    path = written(tmp_path, agent="starter_bot:answer", goal="match:0.03", budget_usd=5)
    assert "[roles.triage]  # bot.py:31" in path.read_text()
    setup = load_target(str(path))
    assert setup.search == {"goal": "match:0.03", "budget_usd": 5}
    assert setup.problem.models["write"] == ("gpt-4o", *cheaper("gpt-4o")) and cheaper("gpt-4o")
    settings = setup.search | {"method": "brute_force", "goal": "best"}
    async with rolecast.Engine(**setup.engine) as engine, engine.search(setup.problem, **settings) as search:
        results = await search.results()
    assert results.best.score == 1 and {model for model, _ in chat.requests} == {"gpt-4o", *cheaper("gpt-4o")}
    sys.modules.pop("starter_bot").client.close()


def test_any_rule_and_command_comes_back_and_a_signed_role_is_not_searched(tmp_path):
    roles = {
        'wri"te.é': Role("claude-sonnet-4-5", prompt='Say "hi" \\ “now”\n[models]\x7f\x00😀', site="a.py:1\nseed = 1"),
        "goal": Role("mine", otherwise=True),
        "aws": Role("nova", "aws", signed=True),
    }
    scorer = {"name": "judge", "model": rolecast.Choice("mine", provider="anthropic")}
    tools = {'POST shop.example/"orders"*': "hold", "*": "read"}
    path = written(tmp_path, roles, tools, command=["node", "a b.js", "{input}"], scorer=scorer)
    file = read_search_file(path)
    assert (file.roles, file.command, file.seed) == (roles, ("node", "a b.js", "{input}"), None)
    assert list(file.models) == ['wri"te.é', "goal"] and file.models["goal"] == ["mine"]
    assert file.scorer.model == {"model": "mine", "provider": "anthropic"}
    assert (Tools.parse(file.tools).to_dict(), file.inputs.path) == (tools, tmp_path / "in.jsonl")
    with pytest.raises(ConfigError, match=r"already has search\.toml"):
        written(tmp_path)
    with pytest.raises(ConfigError, match="No role of this agent"):
        written(tmp_path / "new", roles={"aws": roles["aws"]})
