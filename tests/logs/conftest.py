import importlib.util
import json
import os
import subprocess
import sys

import pytest

from tests.logs import shop
from tests.searching import ROOT

NEEDS = {"langchain": "langchain_openai", "litellm": "litellm"}
SDKS = ["genai", "openllmetry", "openinference", "langsmith", "langchain", "litellm", "langfuse"]


@pytest.fixture
def provider(monkeypatch):
    with shop.Provider() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        yield server


@pytest.fixture
def write(tmp_path):
    def write(records, name="log.jsonl"):
        (tmp_path / name).write_text("".join(json.dumps(record) + "\n" for record in records))
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """What each real SDK wrote of six runs of the shop's agent."""
    folder = tmp_path_factory.mktemp("logs")
    names = [name for name in SDKS if importlib.util.find_spec(NEEDS.get(name, "openai"))]
    command = [sys.executable, "-m", "tests.logs.recording", folder, "genai_by_default", *names]
    subprocess.run(command, cwd=ROOT, check=True, env=os.environ | {"OTEL_SDK_DISABLED": "false"})
    return folder


@pytest.fixture
def records(folder):
    def records(name):
        if not (folder / f"{name}.jsonl").exists():
            pytest.skip(f"{NEEDS[name]} is not installed")
        return [json.loads(line) for line in (folder / f"{name}.jsonl").read_text().splitlines()]

    return records
