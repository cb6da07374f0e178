"""A label is found inside a structured output, so that losing a rare one blocks a proof."""

import json

import pytest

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
