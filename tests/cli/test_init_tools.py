"""`init` and `run` on an agent with a tool that moves money."""

import json
import os
import pty
import subprocess
import sys
import tomllib

import pytest

from rolecast.demo import provider
from rolecast.demo.tickets import tickets
from tests.searching import ROOT, cli

INIT = ("init", "--agent", "shop:answer", "--inputs", "tickets.txt")


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The demo's agent on gpt-4o, with a second tool. Each refund leaves the file `refunds`."""
    source = (ROOT / "rolecast/demo/support_bot.py").read_text().replace("simulated-large", "gpt-4o")
    source = source.replace("refunded.append(order)", "open('refunds', 'w').close()")
    source = source.replace("[REFUND]", '[REFUND, {"type": "function", "function": {"name": "find_order"}}]')
    (tmp_path / "shop.py").write_text(source)
    (tmp_path / "tickets.txt").write_text("\n".join(f"I was charged twice (order {n})." for n in range(3)))
    with provider.serving() as url:
        for name in ("SIMULATED_PROVIDER_URL", "OPENAI_BASE_URL"):
            monkeypatch.setenv(name, url)
        yield tmp_path


def written(folder):
    return tomllib.loads((folder / "search.toml").read_text())


def test_with_no_policy_every_tool_is_named_and_none_runs(shop):
    _, err = cli(*INIT, cwd=shop, code=2)
    assert all(word in err for word in ("refund", "find_order", "--tool", "'read'", "'run'", "'hold'"))
    assert err.index("runs for real") < err.index("Running the agent") < err.index("Error")
    assert not (shop / "refunds").exists() and not (shop / "search.toml").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("refund",), "equals sign"), (("refund=block",), "'block'"), (("a=run", "--tool", "a=hold"), "two policies")],
)
def test_a_bad_policy_is_refused_before_any_call(here, provider, flags, message):
    assert message in here("init", "--agent", "desk.bot:answer", "--inputs", "tickets.txt", "--tool", *flags, code=2)
    assert provider.requests == []


def test_the_policies_reach_the_search_and_a_flag_overrides_the_file(shop):
    (shop / "tickets.txt").write_text("\n".join(tickets(24)))
    out, err = cli(*INIT, "--tool", "refund=hold", "--tool", "*=read", "--tool", "refnud=hold", "--json", cwd=shop)
    assert "runs for real" in json.loads(err.splitlines()[0])["message"]
    assert any("'refnud'" in warning for warning in json.loads(out)["warnings"])
    assert written(shop)["tools"] == {"refund": "hold", "*": "read", "refnud": "hold"}
    search = ("run", "--goal", "best", "--method", "random", "--option", "sample_fraction=0.02", "--json")
    cli(*search, cwd=shop)
    assert not (shop / "refunds").exists()
    cli(*search, "--tool", "refund=run", cwd=shop)
    assert (shop / "refunds").exists()


def test_on_a_terminal_it_asks_and_holds_by_default(shop):
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "rolecast", *INIT]
    environ = os.environ | {"PYTHONPATH": str(ROOT)}
    try:
        os.write(keyboard, b"\nmaybe\nRead\n")
        subprocess.run(command, cwd=shop, env=environ, stdin=terminal, stderr=terminal, check=True, timeout=60)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert written(shop)["tools"] == {"refund": "hold", "find_order": "read"}
    assert not (shop / "refunds").exists()
