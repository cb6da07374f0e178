"""The report's page shows a run's actions, and those that differ from today's."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from tests.calls.tools.sdk_agents import ollama
from tests.shop import CARELESS, Shop, problem, search


def test_a_wrong_argument_stands_beside_todays(view, path):
    with Shop() as shop, ThreadPoolExecutor() as pool:  # the browser's driver has this thread's event loop
        results = pool.submit(asyncio.run, search(problem(ollama(shop, False), [CARELESS]))).result()
    results.to_html(path)
    page = view()
    page.select_option("#filter", "outputs")
    [card] = page.locator("#datapoints article").all_inner_texts()
    assert 'refund({"order": 5, "amount": 9999}), held' in card
    assert "in refund, amount is 9999 (today: 15)" in card
    assert "null" not in card
