"""A sync agent cannot be stopped when it times out. Its policies still bind it after the Engine has closed."""

import threading
from contextlib import suppress

import pytest

import rolecast
from tests.calls.tools.test_guard import client
from tests.shop import PRICES


@pytest.mark.parametrize("tools", [None, {"lookup": "read"}, "hold"])
async def test_an_agent_that_timed_out_makes_no_write_once_the_engine_has_closed(shop, tools):
    closed, ended = threading.Event(), threading.Event()

    def agent(prompt):
        try:
            closed.wait(60)
            client.post(f"{shop.url}/refunds", json={})
        finally:
            ended.set()

    with suppress(rolecast.RolecastError):
        async with rolecast.Engine(model_prices=PRICES) as engine:
            await engine.discover(agent, ["one"], tools=tools, timeout_s=0.05)
    closed.set()
    assert ended.wait(60)
    assert shop.writes == []
