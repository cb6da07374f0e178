"""Runs the code blocks of the README and of each page, in order, in an empty folder, against a simulated provider.

The pages of the guide run one after another in one folder, as a reader follows them. What a block's first line says:

    python              is run. The `python` blocks of a page share one namespace.
    sh                  is run. What it exports, and the folder that it ends in, are kept for later blocks.
    sh server           is one command with `--port`, which a reader would leave running in another terminal.
    sh checkout         sets up a clone. `.ci/run` runs the README's two.
    ANY title="NAME"    is written to that file.
    text output         quotes what the page prints. Its first line must be printed, though the numbers may differ.
    text, mermaid       is not run.

Ports 8400 to 8409 are replaced with free ones, and `$CLONE` is the root of the repository.
"""

import json
import os
import re
import runpy
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from rolecast.demo.provider import serving
from tests.searching import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
GUIDE = sorted((DOCS / "guide").glob("*.md"))
BLOCK = re.compile(r"^```(\w*)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PORT = re.compile(r"(?:(?<=--port )|(?<=127\.0\.0\.1:)|(?<=localhost:))840\d\b")
RUNNER = f"__import__('runpy').run_path({str(ROOT / 'tests' / 'run_blocks.py')!r})['main']()"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    found = []
    for language, rest, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if title := re.search(r'title="(.+?)"', rest):
            found.append(("file", title[1], code))
        elif language in ("python", "sh") and "checkout" not in rest:
            found.append(("server" if "server" in rest else language, None, code))
        else:
            assert language in ("text", "mermaid", "sh"), f"a {language} block in {name_of(page)} would never be run"
    return found


def on_free_ports(script):
    with ExitStack() as exits:
        taken = {port: exits.enter_context(socket.create_server(("127.0.0.1", 0))) for port in PORT.findall(script)}
        return PORT.sub(lambda port: str(taken[port[0]].getsockname()[1]), script)


def without_numbers(text):
    return " ".join(re.sub(r"\d[\d,.]*", "N", text).split())


def follow(pages, folder):
    script = on_free_ports(json.dumps([block for page in pages for block in blocks(page)]))
    with serving() as url:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "simulated-key", "PATH": path, "CLONE": str(ROOT)}
        command = [sys.executable, "-c", RUNNER]
        done = subprocess.run(command, input=script, cwd=folder, env=env, capture_output=True, text=True)
    printed = done.stdout + done.stderr
    assert done.returncode == 0, printed
    assert "Traceback" not in printed
    for page in pages:
        for language, rest, quoted in BLOCK.findall(page.read_text(encoding="utf-8")):
            if language == "text" and "output" in rest:
                assert without_numbers(quoted.splitlines()[0]) in without_numbers(printed), name_of(page)
    return printed


@pytest.mark.parametrize("page", [page for page in PAGES if page not in GUIDE and blocks(page)], ids=name_of)
def test_the_code_runs(page, tmp_path):
    if page.name in ("ray.md", "services.md"):
        pytest.importorskip("ray")
    follow([page], tmp_path)


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.timeout(600)
def test_the_guide_leads_from_an_empty_folder_to_two_promoted_rollouts(tmp_path):
    (tmp_path / "clone").mkdir()
    assert len(re.findall(r"^Promoted\.", follow(GUIDE, tmp_path / "clone"), re.MULTILINE)) == 2


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=name_of)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)$", BLOCK.sub("", linked.read_text("utf-8")), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_no_page_installs_rolecast_from_an_index(page):
    assert not re.search(r"""pip install ["']?rolecast""", page.read_text("utf-8"))


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [name_of(page) for page in PAGES[1:] if f"({name_of(page)})" not in readme] == []


def test_the_api_reference_is_current():
    reference = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert reference["PAGE"].read_text("utf-8") == reference["render"](), "run: python scripts/reference.py"
