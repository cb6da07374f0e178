"""Outputs that are objects are rebuilt from the store, and nothing in a store can make its reader run code."""

import dataclasses
import enum
import json
import sys
import threading
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from uuid import UUID

import pydantic
import pytest

import rolecast
from rolecast.core.outcomes import Outcome
from rolecast.store import objects, outputs
from tests.searching import same, search


class Queue(enum.StrEnum):
    BILLING = "billing"


class Step(NamedTuple):
    name: str
    tries: int = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Ticket:
    queue: object
    steps: object = ()


class Crew(pydantic.BaseModel, extra="allow"):
    raw: str
    result: pydantic.BaseModel | None = None
    _note: str = "private"

    def __str__(self):
        return self.raw


class Plain:
    def __init__(self, text):
        self.text = text

    def __eq__(self, other):
        return vars(self) == vars(other)


def kept(value):
    outputs.keep(value, outcome := Outcome("ungraded"), lambda text: text.replace("hunter2", "[redacted]"))
    return outcome


@pytest.mark.parametrize(
    "value",
    [
        Ticket(Queue.BILLING, [Step("look"), ("a", 1), {2: {3}}]),
        Crew(raw="hi", result=Crew(raw="inner"), more=1.5),
        Plain(SimpleNamespace(a=b"\0", b=frozenset("x"))),
        {"at": datetime(2030, 1, 2, tzinfo=UTC), "on": date(2030, 1, 2), "for": timedelta(1, 2, 3)},
        (Decimal("1.10"), UUID(int=7), Path("a/b")),
        Queue.BILLING,
        Counter("aab"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_comes_back_as_it_was_and_is_shown_as_its_repr(value):
    outcome = kept(value)
    back = outputs.restored(outcome)
    assert (outcome.form, outcome.output, type(back), back) == ("object", repr(value), type(value), value)


def test_an_sdks_reply_comes_back_with_its_methods():
    message = pytest.importorskip("openai.types.chat").ChatCompletionMessage(role="assistant", content="hi")
    assert outputs.restored(kept(message)).model_dump(exclude_unset=True) == {"role": "assistant", "content": "hi"}


def test_an_object_whose_class_is_not_imported_still_equals_one_and_has_its_fields():
    @dataclasses.dataclass
    class Local:
        queue: str

    back = outputs.restored(kept(Local("billing")))
    assert (back.queue, back == Local("billing"), Local("billing") == back) == ("billing", True, True)
    assert back != Local("fraud") and Local("fraud") != back


def test_what_is_live_secret_circular_or_huge_is_not_kept():
    @dataclasses.dataclass
    class Settings:
        api_key: str = dataclasses.field(repr=False)

    @dataclasses.dataclass
    class Quiet:
        text: object = dataclasses.field(repr=False)

    circle = Plain(None)
    circle.text = circle
    for value in (
        Ticket(threading.Lock()),
        Settings("abc"),
        Quiet("hunter2"),
        Quiet({"password": "x"}),
        circle,
        Quiet([[0] * 999] * 999),
    ):
        assert (kept(value).form, kept(value).state) == ("repr", None)


@pytest.mark.parametrize(
    ("module", "name"), [("os", "system"), ("subprocess", "Popen"), ("tempfile", "TemporaryDirectory"), ("this", "x")]
)
def test_a_store_that_names_something_other_than_data_gets_only_its_fields(module, name):
    back = objects.loads(json.dumps(["object", module, name, {"args": "true"}]))
    assert (type(back), back, "this" in sys.modules) == (objects.Fields, {"args": "true"}, False)


@pytest.mark.parametrize("wrap", [Ticket, lambda text: Crew(raw=text)], ids=["dataclass", "pydantic"])
async def test_references_that_are_objects_are_reused_when_a_candidate_is_added(chat, each_store, wrap):
    def agent(models, given):
        return wrap(chat.ask(models["solver"], str(given)).partition(":")[2])

    for models in ("ab", "abc"):
        chat.requests.clear()
        problem = rolecast.Problem(agent, {"solver": list(models)}, inputs=list(range(5)), eval_fn=same, version="1")
        results = await search(problem, engine={"store": each_store, "cache": False}, baseline={"solver": "a"})
    assert ({model for model, _ in chat.requests}, [combo.score for combo in results.combos]) == ({"c"}, [1] * 3)
