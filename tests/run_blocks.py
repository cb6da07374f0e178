"""Runs the code blocks that it reads as JSON from stdin, as a reader at one terminal would. See test_docs.py."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

BASH = ["bash", "-euo", "pipefail", "-c"]


def run_shell(code):
    """Run the commands, and keep the variables that they export for the blocks that follow."""
    subprocess.run([*BASH, f"{code}\nenv -0 > .exported"], check=True)
    os.environ.update(pair.split("=", 1) for pair in Path(".exported").read_text("utf-8").split("\0") if pair)


def start_server(code, servers):
    """Start the command, in place of any earlier one on its port, and wait until it prints its address."""
    port = re.search(r"--port (\d+)", code)[1]
    if port in servers:
        stop_server(servers.pop(port))
    servers[port] = subprocess.Popen([*BASH, f"exec env {code}"], stdout=subprocess.PIPE, text=True)
    line = servers[port].stdout.readline()
    assert port in line, f"{code} printed {line!r}"
    print(line, flush=True)


def stop_server(server):
    server.terminate()
    server.communicate(timeout=60)


def main():
    servers = {}
    try:
        for kind, title, code in json.load(sys.stdin):
            if kind == "file":
                Path(title).parent.mkdir(parents=True, exist_ok=True)
                Path(title).write_text(code, encoding="utf-8")
            elif kind == "python":
                exec(code, vars(sys.modules["__main__"]))
            elif kind == "server":
                start_server(code, servers)
            else:
                run_shell(code)
    finally:
        for server in servers.values():
            stop_server(server)
