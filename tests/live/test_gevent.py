"""`apply` under gunicorn's gevent worker, which patches `threading` after a preloaded application has been imported."""

import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.loopback import SSL, ChatServer

EXPORT = "plan: b\nsolve: c\nrolecast: {roles: {plan: {caller: plan}, solve: {caller: solve}}}"
APP = """
import os, time
import rolecast

rolecast.apply("best.yaml")


def ask(prompt):
    import urllib3

    time.sleep(0.01)  # other greenlets run here
    body = {"model": "a", "messages": [{"role": "user", "content": prompt}]}
    return urllib3.PoolManager().request("POST", os.environ["CHAT"], json=body).json()["model"]


def in_pool(prompt):
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(ask, prompt).result()


def plan():
    return in_pool("plan")


def solve():
    return in_pool("solve")


def other():
    return ask("other")


def app(environ, start_response):
    start_response("200 OK", [])
    return [globals()[environ["PATH_INFO"][1:]]().encode()]
"""


def test_no_call_gets_another_roles_model(tmp_path):
    pytest.importorskip("gevent")
    pytest.importorskip("gunicorn")
    (tmp_path / "best.yaml").write_text(EXPORT)
    (tmp_path / "app.py").write_text(APP)
    with ChatServer(delay_s=0.01) as chat, socket.create_server(("127.0.0.1", 0)) as listener:
        options = ["--preload", "-k", "gevent", "-b", f"fd://{listener.fileno()}", "--graceful-timeout", "1"]
        command = [sys.executable, "-m", "gunicorn", *options, "app:app"]
        environ = {"CHAT": f"{chat.url}/v1/chat/completions", "HOME": str(tmp_path)}
        with subprocess.Popen(command, cwd=tmp_path, env=environ, pass_fds=[listener.fileno()]) as gunicorn:
            try:
                address = f"http://127.0.0.1:{listener.getsockname()[1]}"
                with httpx.Client(base_url=address, verify=SSL, timeout=30) as client, ThreadPoolExecutor(30) as pool:
                    answers = list(pool.map(lambda path: client.get(path).text, ["plan", "solve", "other"] * 34))
            finally:
                gunicorn.terminate()
    assert answers == ["b", "c", "a"] * 34
