import pytest

from rolecast.core.traces import Trace
from rolecast.explain.runs import Run, TracedStep, reduced
from rolecast.explain.symptoms import Pair, symptoms, unreached
from tests.report.samples import call

SCHEMA = {"required": ["city"], "properties": {"city": {"type": "string"}, "unit": {"enum": ["C", "F"]}}}


def flaw(said):
    made = call("solver", "m", "Hi", "")
    made.request["tools"] = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    if isinstance(said, tuple):
        made.reply["choices"][0]["message"]["tool_calls"] = [{"function": {"name": said[0], "arguments": said[1]}}]
    else:
        made.reply["choices"][0]["message"]["content"] = said
    [step] = reduced(Trace(0, 0, "", "", {}, "", 1.0, {}, None, 0.0, 0.0, (made,))).steps
    return step.flaw, step.detail


@pytest.mark.parametrize(
    ("said", "detail"),
    [
        (("weather", "{'city': 'Paris'}"), "are not JSON"),
        (("weather", '["Paris"]'), "are not an object"),
        (("weather", ""), "lacks its argument 'city'"),
        (("weather", '{"city": ["Paris"]}'), "'city' of weather does not fit"),
        (("weather", '{"city": "Paris", "unit": "K"}'), "'unit' of weather does not fit"),
        (("wether", '{"city": "Paris"}'), "no tool named 'wether'"),
        ('{"name": "weather", "arguments": {"city": "Paris"}}', "written out as text"),
        ("<tool_call>weather Paris</tool_call>", "written out as text"),
    ],
)
def test_a_tool_call_that_cannot_be_run_is_malformed(said, detail):
    assert flaw(said)[0] == "malformed" and detail in flaw(said)[1]


def test_sound_replies_have_no_flaw_and_a_blank_one_is_empty():
    sound = [("weather", '{"city": "Paris", "unit": null}'), '{"name": "Ann"}', "It is mild."]
    assert [flaw(said)[0] for said in (*sound, " \n")] == [None, None, None, "empty"]


def run(score, roles="plan solve", flawed=None, error=None):
    steps = (TracedStep(role, None, False, "cut_short" if role == flawed else None, "", ()) for role in roles.split())
    return Run(score, tuple(steps), error)


def pairs(others, **swapped):
    return [Pair(point, run(1), other, swapped) for point, other in enumerate(others)]


def test_a_symptom_that_does_not_go_with_the_loss_is_not_given_as_its_cause():
    assert symptoms(pairs([run(i % 2, flawed="solve" if i % 4 < 2 else None) for i in range(40)], solve="b")) == []
    [found] = symptoms(pairs([run(i % 2, flawed=None if i % 2 else "solve") for i in range(40)], solve="b"))
    assert str(found) == "In 20 of 40 runs, the replies of solve are cut short."


def test_the_root_comes_before_the_error_that_it_leads_to_and_a_later_role_points_back():
    found = symptoms(pairs([run(0, flawed="solve", error="ValueError: cut")] * 10, plan="b"))
    assert [(each.cause, each.suspects) for each in found] == [("cut_short", {"plan"}), ("error", {"plan"})]


def test_a_call_that_its_provider_refused_is_the_fault_of_the_role_that_left_no_step():
    refused = pairs([run(0, "plan", error="BadRequestError: Error code: 400 - too long")] * 10, plan="b", solve="b")
    assert [each.suspects for each in symptoms(refused)] == [{"solve"}] and unreached(refused) == set()


def test_a_role_that_is_switched_off_is_not_laid_at_the_door_of_the_one_before():
    off, passed = (pairs([run(0, "plan")] * 10, plan="b", solve=label) for label in ("None", "b"))
    assert [each.suspects for each in symptoms(off)] == [{"solve"}] and unreached(off) == set()
    assert [each.suspects for each in symptoms(passed)] == [{"plan"}] and unreached(passed) == {"solve"}
