"""The judge that asks for real faults, and what any judge is shown."""

import base64
import json
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest

import rolecast
from rolecast.core.errors import ConfigError
from rolecast.scorers import exact, judge, prefer, rubric
from rolecast.scorers.today import scorer_of
from rolecast.scorers.traits import Traits, traits
from tests.loopback import PRICES

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(120))
BASE64 = base64.b64encode(PNG).decode()
DATA_URL = f"data:image/png;base64,{BASE64}"
REPLY = "We are sorry, and will send a new lamp today."
REWORDED = "A new lamp goes out today. Sorry about that."


@pytest.fixture
def endpoint(chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    chat.reply = lambda model, prompt: json.dumps({"verdict": "tie" if "Answer A" in str(prompt) else "correct"})
    return chat


def unlabelled(scorer):
    return scorer_of(rolecast.Problem(lambda models, x: x, {"a": ["a"]}, inputs=["x"], eval_fn=scorer))


async def test_one_question_asks_for_a_fault_that_todays_reply_has_not(endpoint):
    assert await judge("a", faults=True, criteria="It must be English.")(REPLY, REWORDED, input="It broke.") is True
    [(_, prompt)] = endpoint.requests
    assert "real fault that the reference does not have" in prompt and "It must be English." in prompt
    assert f'Input: "It broke."\n\nReference: "{REPLY}"\n\nAnswer: "{REWORDED}"' in prompt
    assert prompt.endswith('"verdict": "correct" or "incorrect"}')
    with pytest.raises(ConfigError, match="any_of"):
        judge("a", faults=True, any_of=True)


@pytest.mark.parametrize(
    ("todays", "output", "passes"),
    [
        (REPLY, REPLY, True),
        ("", None, True),
        (None, " ", True),
        (REPLY, "", False),
        (REPLY, f"<think>A lamp.</think>{REWORDED}", False),
        (f"<think>A lamp.</think>{REPLY}", f"<think>It broke.</think>\n{REPLY}", True),
        ("billing", "**Billing**.", False),
        ({"queue": "billing", "reply": REPLY}, {"queue": "Billing", "reply": REWORDED}, False),
    ],
)
async def test_what_is_plain_without_a_judge_costs_nothing(endpoint, todays, output, passes):
    assert await judge("a", faults=True)(todays, output) is passes
    assert endpoint.requests == []


async def test_a_letter_where_today_writes_none_is_put_to_the_judge(endpoint):
    await judge("a", faults=True)(None, REPLY)
    assert 'Reference: ""' in endpoint.requests[0][1]


async def test_two_empty_outputs_agree_under_every_judge(endpoint):
    assert await judge("a")("", " ") is True
    assert [await unlabelled(scorer("a"))(None, None, input="x") for scorer in (judge, prefer)] == [True, 0.5]
    assert await judge("a")(None, "", input="With no expected answer, an empty one is no answer.") is False


@pytest.mark.parametrize("output", ["<think>Money.</think> **Billing**.", "Billing", "billing.", "billing\n"])
async def test_with_no_labels_a_label_must_be_spelt_as_todays(endpoint, output):
    assert exact("billing", output) and unlabelled(partial(exact, verbatim=False))("billing", output)
    assert not unlabelled(exact)("billing", output)
    assert [await unlabelled(scorer("a"))("billing", output) for scorer in (judge, prefer)] == [0, 0]


@dataclass
class Sorted:
    queue: str
    tags: tuple = ()


@pytest.mark.parametrize(
    ("todays", "output", "same"),
    [
        ('{"a": 1, "b": [2]}', '{"b":[2],\n"a":1}', True),
        ('{"a": 1}', '```json\n{"a": 1}\n```', False),
        ({"queue": "billing", "tags": ["x"]}, Sorted("billing", ("x",)), True),
        (Sorted("billing"), Sorted("Billing"), False),
        (7, "7", False),
        (1, True, False),
        (None, None, True),
    ],
)
def test_verbatim_means_that_a_program_would_read_the_same(todays, output, same):
    assert exact(todays, output, verbatim=True) is same


def picture_inputs(tmp_path):
    (tmp_path / "receipt.png").write_bytes(PNG)
    return [
        DATA_URL,
        f"What is this? {DATA_URL}",
        BASE64,
        PNG,
        {"question": "Total?", "image": BASE64},
        [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": DATA_URL}}]}],
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}},
        Sorted(PNG),
        tmp_path / "receipt.png",
        {"file": str(tmp_path / "receipt.png")},
    ]


@pytest.mark.parametrize("make", [judge, prefer, partial(judge, faults=True), partial(rubric, criteria="Is right.")])
async def test_a_picture_is_sent_as_a_picture_however_it_is_given(endpoint, tmp_path, make):
    for given in picture_inputs(tmp_path):
        await make("a")(REPLY, REWORDED, input=given)
        text, picture = endpoint.requests[-1][1]
        assert picture == {"type": "image_url", "image_url": {"url": DATA_URL}}
        assert "[picture 1]" in text["text"] and BASE64[:30] not in text["text"]


async def test_a_picture_that_a_state_repeats_is_sent_once(endpoint):
    given = {"type": "image", "source": {"data": BASE64}}
    await judge("a", faults=True)({"asked": given, "reply": REPLY}, {"asked": given, "reply": REWORDED}, input=given)
    text, _ = endpoint.requests[0][1]
    assert text["text"].count("[picture 1]") == 3


async def test_a_client_in_a_state_does_not_give_its_key_away(endpoint):
    class Client:
        def __init__(self):
            self.api_key, self.itself = "made-up-key", self

    await judge("a", any_of=True)({REPLY}, {"client": Client(), "token_usage": {}, "reply": REWORDED})
    assert REPLY in endpoint.requests[0][1] and "made-up-key" not in endpoint.requests[0][1]


async def test_an_inputs_address_is_followed_but_never_a_path_that_a_model_wrote(endpoint, tmp_path):
    (tmp_path / "private.png").write_bytes(PNG)
    await judge("a")(REPLY, str(tmp_path / "private.png"), input={"image_url": {"url": "https://shop.example/7"}})
    assert [part["image_url"]["url"] for part in endpoint.requests[0][1][1:]] == ["https://shop.example/7"]


async def test_a_judge_is_blind_to_the_models_in_a_frameworks_state(endpoint):
    messages = pytest.importorskip("langchain_core.messages")

    def state(model, text):
        reply = messages.AIMessage(text, id=f"run-{model}", response_metadata={"model_name": model})
        return {"messages": [reply], "model_name": model}

    for scorer in (judge("a"), prefer("a"), rubric("a", "Is kind.")):
        await scorer(state("gpt-4o", REPLY), state("tiny-7", REWORDED))
    printed = [json.dumps({"llm": model, "text": text}) for model, text in (("gpt-4o", REPLY), ("tiny-7", REWORDED))]
    await judge("a")(*printed, calls=[SimpleNamespace(model="tiny-7", purpose="agent")])
    assert all(
        REWORDED in prompt and "gpt-4o" not in prompt and "tiny" not in prompt for _, prompt in endpoint.requests
    )
    assert await judge("a", faults=True)(state("gpt-4o", REPLY), state("tiny-7", REPLY))
    assert len(endpoint.requests) == 5


async def test_the_model_of_a_car_is_still_graded(endpoint):
    async def agent(models, advert):
        await endpoint.aask(models["read"], advert)
        return {"model": "Yaris", "model_name": models["read"]}

    rows = [("For sale", {"model": "Golf", "model_name": "todays-llm"})]
    problem = rolecast.Problem(agent, {"read": ["llm-b"]}, rows, judge("a"))
    async with rolecast.Engine(model_prices=PRICES) as engine, engine.search(problem, "brute_force") as search:
        await search.results()
    prompt = endpoint.requests[-1][1]
    assert "Yaris" in prompt and "Golf" in prompt and "llm" not in prompt
    await judge("a", faults=True)({"model": "Golf"}, {"model": "Yaris"})
    assert "Yaris" in endpoint.requests[-1][1] != prompt


def test_traits_say_which_scores_pass(endpoint):
    scorers = [partial(partial(exact, any_of=True)), judge("a"), partial(prefer("a")), rubric("a", "x"), lambda a, b: 1]
    judged = [Traits(1, True), Traits(0.5, True), Traits(1, True, compares=False)]
    assert list(map(traits, scorers)) == [Traits(1), *judged, Traits()]
    assert [traits(scorer).built_in for scorer in scorers] == [True] * 4 + [False]
