"""The report's page shows a run's actions, and those that differ from today's."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rolecast.core.tools import Action
from tests.calls.tools.sdk_agents import ollama
from tests.report.samples import rich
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


def test_the_first_screen_is_followed_by_the_actions_that_differ(view):
    today, ours = (Action("refund", {"amount": usd}, held=True) for usd in (15, 9999))
    sample = rich()
    plain = sample.transcripts
    sample.transcripts = lambda models, points: (
        replace(t, actions=(today if t.score else ours,), expected_actions=(today,), metrics={"actions": t.score})
        for t in plain(models, points)
    )
    page = view(sample)
    assert "not word for word the same on 12. Here are 3" in " ".join(page.inner_text("#examples").split())
    assert page.locator("#examples .example").first.locator(".text").all_text_contents() == [
        "question 0",
        'refund({"amount": 15}), held',
        'refund({"amount": 9999}), held',
        "in refund, amount is 9999 (today: 15)",
    ]
