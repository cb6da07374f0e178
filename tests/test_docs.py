"""Runs the code blocks of the README and of each page, in order, in an empty folder, against a simulated provider.

A page's `python` blocks share one namespace. A block with `title="NAME"` is written to that file. The two that are
marked `checkout` set up a clone, and `.ci/run` runs them.
"""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from rolecast.demo.provider import serving
from tests.searching import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
RUNNER = """
import json, pathlib, subprocess, sys

def run_blocks(blocks):
    for language, title, code in blocks:
        if title:
            pathlib.Path(title).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, globals())
        else:
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)

run_blocks(json.load(sys.stdin))
"""


def blocks(page):
    found = []
    for language, rest, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        title = re.search(r'title="(.+?)"', rest)
        if title or (language in ("python", "sh") and "checkout" not in rest):
            found.append((language, title and title[1], code))
        else:
            assert language in ("text", "mermaid", "sh"), f"a {language} block in {page.name} would never be run"
    return found


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    if page.name == "ray.md":
        pytest.importorskip("ray")
    with serving() as url:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "simulated-key", "PATH": path}
        command, script = [sys.executable, "-c", RUNNER], json.dumps(blocks(page))
        done = subprocess.run(command, input=script, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_current():
    reference = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert reference["PAGE"].read_text("utf-8") == reference["render"](), "run: python scripts/reference.py"
