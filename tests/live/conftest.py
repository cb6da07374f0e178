import json
import os
import subprocess
import sys

import pytest

EXPORT = "answer: b\nrolecast:\n  roles:\n    answer: {model: a}\n"


@pytest.fixture
def pick(tmp_path):
    """An export that gives model `a`'s calls to model `b`."""
    (path := tmp_path / "pick.yaml").write_text(EXPORT)
    return path


@pytest.fixture
def serve(tmp_path):
    """Starts `rolecast serve` as a process of its own, and gives its URL. `serve.stop()` ends it in good order."""
    running = []

    def start(*arguments, **environ):
        command = [sys.executable, "-m", "rolecast", "serve", *map(str, arguments), "--port", "0", "--json"]
        with (tmp_path / "serve.log").open("a") as log:
            process = subprocess.Popen(command, env=os.environ | environ, stdout=subprocess.PIPE, stderr=log, text=True)
        running.append(process)
        line = process.stdout.readline()
        assert line, (tmp_path / "serve.log").read_text()
        return json.loads(line)["url"]

    def stop():
        while running:
            with running.pop() as process:
                process.terminate()
                assert process.wait(40) == 0

    start.stop = stop
    yield start
    stop()
