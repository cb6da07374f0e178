"""Runs the code blocks that it reads as JSON from stdin, as a reader at one terminal would. See test_docs.py."""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BASH = ["bash", "-euo", "pipefail", "-c"]


def run_shell(code):
    """Run the commands, and keep their folder and the variables that they export for the blocks that follow."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as exported:
        subprocess.run([*BASH, f"{code}\nenv -0 > {exported.name}"], check=True)
        os.environ.update(pair.split("=", 1) for pair in exported.read().split("\0") if pair)
    os.chdir(os.environ["PWD"])


def start_server(code, servers):
    """Start the command, in place of any earlier one on its port, and wait until it listens."""
    port = int(re.search(r"--port (\d+)", code)[1])
    if port in servers:
        stop_server(servers.pop(port))
    servers[port] = subprocess.Popen([*BASH, f"exec env {code}"])
    while servers[port].poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"This ended before it listened: {code}")


def stop_server(server):
    server.terminate()
    server.wait(timeout=60)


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
        for server in reversed(servers.values()):
            stop_server(server)
