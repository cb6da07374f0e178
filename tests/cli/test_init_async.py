"""`init` may run an agent in several rounds, and what an async agent keeps between runs belongs to one event loop."""

import sys

AGENT = """
import asyncio
from desk.bot import ask

loops = []

async def answer(text):
    loops.append(asyncio.get_running_loop())
    return await asyncio.to_thread(ask, text)
"""


def test_every_round_of_an_async_agent_runs_on_the_same_event_loop(here, provider, tmp_path):
    (tmp_path / "keeping.py").write_text(AGENT)
    provider.reply = lambda model, prompt: "billing"  # outputs that are all the same call for a second round
    here("init", "--agent", "keeping:answer", "--inputs", "tickets.txt")
    loops = sys.modules.pop("keeping").loops
    assert len(loops) > 8
    assert len(set(loops)) == 1
