import json

import pytest

from tests.logs import shop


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
