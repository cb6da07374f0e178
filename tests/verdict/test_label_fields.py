"""A label is found inside a structured output, so that losing a rare one blocks a proof."""

import dataclasses
import enum
import json

import pytest

from rolecast.core.outcomes import as_text
from rolecast.core.tools import Action
from rolecast.verdict.conditions.labels import _missed, _Record
from rolecast.verdict.grounds import Grounds, label_of

REASON = "The customer says that case {} is still open, and asks when somebody will look into it at last."


def labels_in(output):
    texts = (output(n, "fraud" if n % 100 == 7 else "billing") for n in range(200))
    return Grounds(labels={n: label_of(text) for n, text in enumerate(texts)}).by_label


@pytest.mark.parametrize(
    ("output", "rare"),
    [
        (lambda n, queue: queue, "fraud"),
        (lambda n, queue: "{" + queue, "{fraud"),
        (lambda n, queue: json.dumps({queue: 1}), "fraud: 1"),
        (lambda n, queue: json.dumps({"case": n, "priority": len(queue)}), "priority: 5"),
        (lambda n, queue: json.dumps({"case": n, "queue": queue}), "queue: fraud"),
        (lambda n, queue: json.dumps({"why": REASON.format(n), "to": queue, "tokens": n % 9}), "to: fraud"),
        (lambda n, queue: json.dumps({"id": f"c{n}", "why": REASON, "is": {"ok": queue != "fraud"}}), "is.ok: false"),
    ],
)
def test_a_rare_label_is_found_wherever_the_output_has_it(output, rare):
    found = labels_in(output)
    assert (found[rare], len(found)) == ([7, 107], 2)


@pytest.mark.parametrize(
    "output",
    [
        lambda n, queue: REASON.format(n),
        lambda n, queue: json.dumps({"title": f"Case {n}", "status": "ok"}),
        lambda n, queue: json.dumps({"why": REASON.format(n), "model": "large", "tokens": n % 9}),
    ],
)
def test_free_text_constants_and_counts_are_no_labels(output):
    assert labels_in(output) == {}


def test_a_rare_tool_and_a_rare_argument_are_labels():
    def action(n):
        queue = "fraud" if n % 100 == 7 else "billing"
        return Action("freeze", {"case": n}) if n == 50 else Action("route", {"to": queue, "note": f"On {n}"})

    found = Grounds(labels={n: label_of(None, [action(n)]) for n in range(200)}).by_label
    assert found.keys() == {"route: called", "route.to: billing", "route.to: fraud", "freeze: called"}
    assert (found["route.to: fraud"], found["freeze: called"]) == ([7, 107], [50])


@pytest.mark.parametrize(("other_misses", "misses", "blocks"), [(0, 1, True), (20, 2, False), (20, 4, True)])
def test_among_many_rare_labels_of_a_noisy_agent_it_takes_more_misses_to_block(other_misses, misses, blocks):
    records = {f"rare {n}": _Record(hits=1) for n in range(30)}
    records |= {"common": _Record(80, other_misses), "fraud": _Record(0, misses)}
    assert list(_missed(records)) == ["fraud"] * blocks


class Queue(enum.Enum):
    USUAL = "usual"
    FRAUD = "fraud"


@dataclasses.dataclass
class Triage:
    ticket: int
    queue: object
    note: str = ""


@pytest.mark.parametrize(
    ("shape", "label"),
    [
        (lambda n, queue: (n, queue), "[1]: fraud"),
        (lambda n, queue: {"found": [{"ticket": n, "queue": queue}]}, "found[0].queue: fraud"),
        (
            lambda n, queue: {"many": [[n] * 9] * 9, "more": [dict.fromkeys("abcdefghijkl", n)] * 9, "q": queue},
            "q: fraud",
        ),
        (lambda n, queue: Triage(n, queue), "queue: fraud"),
        (lambda n, queue: Triage(n, Queue(queue), f"It's a long note, {n}. " * 9), "queue: Queue.FRAUD"),
    ],
)
def test_a_label_is_found_inside_a_list_a_tuple_or_an_object(shape, label):
    outputs = {n: label_of(as_text(shape(n, "usual" if n % 50 else "fraud"))[0]) for n in range(100)}
    assert Grounds(labels=outputs).by_label[label] == [0, 50]


@pytest.mark.parametrize("text", ["(none)", "f(x", "refund()", "[urgent] call back", "(" * 70, "(\0)"])
def test_a_label_that_only_looks_like_a_structure_is_kept_whole(text):
    assert Grounds(labels={0: text, 1: text, 2: "other", 3: "other"}).by_label[text] == [0, 1]
