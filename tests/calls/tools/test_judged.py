"""Long text in a held call goes to the scorer's judge, in a real proof."""

import json

import pytest

import rolecast
from tests import wire_server as wire
from tests.calls.tools.test_guard import refund
from tests.shop import CARELESS, PRICES, SOUND, TODAY, Shop, problem, search

NOTES = {
    TODAY: "We are sorry about order {}, and your money is on its way.",
    SOUND: "Apologies for order {}; you will have the refund within days.",
    CARELESS: "Bananas {} bananas bananas bananas bananas bananas bananas bananas.",
}


class Wordy(Shop):
    """Each model words the note of a refund in its own way. The judge objects to bananas, unless it is `blind`."""

    blind = False

    async def handle(self, request):
        body = await request.json()
        if body["model"] == "judge":
            fails = "Bananas" in json.dumps(body) and not self.blind
            verdict = json.dumps({"reason": "So it is.", "verdict": "incorrect" if fails else "correct"})
            self.script.append(wire.chat(wire.Turn("judge", verdict)))
        return await super().handle(request)

    def _move(self, model, conversation):
        tool, arguments = super()._move(SOUND, conversation)
        return tool, arguments | {"note": NOTES[model].format(arguments["order"])}


@pytest.mark.parametrize("blind", [False, True], ids=["seeing", "blind"])
async def test_a_reworded_note_is_proven_and_nonsense_is_not_even_if_the_judge_is_blind(blind, monkeypatch):
    with Wordy() as shop:
        shop.blind = blind
        monkeypatch.setenv("OPENAI_BASE_URL", f"{shop.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        judged = problem(lambda prompt: refund(shop, prompt), rows=60, eval_fn=rolecast.scorers.judge("judge"))
        prices = {"model_prices": PRICES | {"judge": PRICES[SOUND]}}
        results = await search(judged, "auto", prices, goal="match:0.15")
    assert shop.refunds == []
    if blind:
        assert results.decision.status != "proven"
    else:
        assert (results.decision.status, results.best.models) == ("proven", {"desk": SOUND})
