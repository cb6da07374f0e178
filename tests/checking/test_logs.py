"""`rolecast.check` on a new log, which holds today's outputs even once today's model is gone."""

import asyncio

import rolecast
from rolecast.logs.loading import load_log
from tests.logs import shop
from tests.logs.conftest import provider, write  # noqa: F401
from tests.logs.test_search import ROLES, match


def test_a_pick_is_checked_on_this_weeks_log_with_or_without_todays_model(provider, write, tmp_path):  # noqa: F811
    runs = load_log(write(shop.recorded(80)))
    models = {"triage": ["faithful"], "support": ["faithful"]}
    searched = rolecast.Problem.from_log(runs[:60], models, roles=ROLES)
    asyncio.run(match(searched, tmp_path / "s.db")).to_yaml(tmp_path / "best.yaml")

    def check():
        new = rolecast.Problem.from_log(runs[60:], models, roles=ROLES)
        engine = {"model_prices": shop.PRICES}
        return rolecast.check(new, tmp_path / "best.yaml", against=tmp_path / "s.db", engine=engine)

    found = check()
    assert (found.passed, found.compared_with, found.drift.n) == (True, "today's models", 20), found
    provider.gone = {shop.TODAY}
    found = check()
    assert (found.passed, found.compared_with, found.drift.n) == (True, "earlier inputs", 20), found
