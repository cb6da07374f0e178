"""A search from real conversations, with a stand-in that answers as the log did."""

import pytest

import rolecast
from bench import airline


@pytest.mark.parametrize(("candidate", "is_proven"), [("faithful", True), ("careless", False)])
async def test_one_wrong_argument_in_a_long_conversation_prevents_a_proof(recorded, provider, candidate, is_proven):
    path = recorded.FOLDER / "airline.jsonl"
    provider.script = airline.Airline(path, lambda model, conversation: model == "careless" and conversation % 3)
    results = await airline.search(rolecast.load_log(path), [candidate])
    assert (results.decision.status == "proven") == is_proven
    [combo] = (combo for combo in results.combos if combo.models == {"agent": candidate})
    assert combo.score > 0.9  # a mean over the steps would have let it through
