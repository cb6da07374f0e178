import runpy

import pytest

import rolecast
from rolecast import scorers
from rolecast.core.errors import ConfigError
from rolecast.inputs.dataset import load_dataset
from rolecast.inputs.search_file import read_search_file
from rolecast.inputs.starter import write_starter


async def test_the_starter_runs_as_written_at_known_prices(tmp_path, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    settings, agent, _ = write_starter(tmp_path / "new" / "folder")
    file = read_search_file(settings)
    rows = load_dataset(file.dataset.path, file.dataset.input, file.dataset.expected)
    answers = dict(rows)
    chat.reply = lambda model, prompt: answers.get(prompt.split("\n")[0], "Think.") if model == "gpt-4.1-nano" else "0"
    scorer = scorers._by_name(file.scorer.name, file.scorer.model_extra, list(answers.values()))
    module = runpy.run_path(str(agent))
    problem = rolecast.Problem(module["answer"], file.models, rows, scorer)
    with module["client"]:
        async with rolecast.Engine(**file.engine) as engine, engine.search(problem, **file.search) as search:
            results = await search.results()
    assert (results.best.models["solver"], results.best.score) == ("gpt-4.1-nano", 1)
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
