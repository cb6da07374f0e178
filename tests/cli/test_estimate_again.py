"""`--estimate` tells what its pilot cost apart from what the search had spent before."""

import json

import pytest


def test_what_was_spent_before_is_not_called_the_cost_of_the_pilot(here):
    here("init", "--agent", "desk.bot:answer", "--inputs", "tickets.txt")
    first = json.loads(here("run", "--estimate", "--json"))["pilot"]
    assert (first["earlier_usd"], first["spent_usd"] > 0) == (0, True)
    again = json.loads(here("run", "--estimate", "--json"))["pilot"]
    assert again["earlier_usd"] == pytest.approx(first["spent_usd"])
    assert "Earlier runs took $" in here("run", "--estimate")
