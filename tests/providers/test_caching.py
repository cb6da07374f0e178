"""An OpenAI agent marks nothing for caching, so its Claude candidate needs markers from rolecast."""

import json

import pytest

from bench import caching
from rolecast import Choice, providers
from tests.providers.samples import USER, sent
from tests.standins import CachingAnthropic

SONNET = "claude-sonnet-4-6"
LONG = "Follow the policy. " * 1000
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def said(role, content):
    return {"role": role, "content": content}


def asked(*messages, **more):
    return {"model": "gpt-4o", "messages": list(messages)} | more


@pytest.mark.skipif(not caching.AIRLINE.exists(), reason=f"needs {caching.AIRLINE}")
@pytest.mark.parametrize("model", ["claude-haiku-4-5", SONNET])
def test_real_conversations_cost_what_they_do_with_well_placed_markers(model):
    ours, best, unmarked = caching.input_costs(caching.airline(5), model)
    assert ours < 1.01 * best < 0.8 * unmarked


@pytest.mark.parametrize(
    "shared",
    [
        lambda question: [said("system", LONG), said("user", question)],
        lambda question: [said("user", LONG), said("assistant", "Yes."), said("user", question)],
        lambda question: [said("user", [{"type": "text", "text": LONG}, {"type": "text", "text": question}])],
    ],
    ids=["system prompt", "examples", "document"],
)
def test_a_prefix_that_questions_share_is_paid_for_once(shared):
    ours, _, unmarked = caching.input_costs([asked(*shared(f"Is {n} prime?")) for n in range(20)], SONNET)
    assert ours < 0.17 * unmarked


def test_lone_questions_do_not_pay_for_a_cache_that_nothing_reads():
    ours, _, unmarked = caching.input_costs([asked(said("user", f"{n}: {LONG}")) for n in range(3)], SONNET)
    assert ours == unmarked


def test_the_last_request_is_found_behind_more_tool_calls_than_claude_looks_back_over():
    calls = [{"id": f"c{n}", "type": "function", "function": {"name": "look", "arguments": "{}"}} for n in range(15)]
    results = [said("tool", "ok") | {"tool_call_id": call["id"]} for call in calls]
    first = [said("user", LONG)]
    second = [*first, said("assistant", None) | {"tool_calls": calls}, *results]
    ours, only_the_end, _ = caching.input_costs([asked(*one, tools=TOOLS) for one in (first, second)], SONNET)
    assert ours < 0.7 * only_the_end


def test_a_short_prompt_is_sent_unmarked_and_a_long_one_says_that_it_was_marked():
    assert "cache_control" not in json.dumps(sent("chat", SONNET).body)
    assert "marked the prompt for caching" in sent("chat", SONNET, messages=[said("system", LONG), USER]).changes


def test_the_markers_follow_the_candidates_own_system_prompt_and_leave_its_params_alone():
    tools = [{"name": "look", "description": LONG, "input_schema": {"type": "object"}}]
    choice = Choice(SONNET, params={"tools": tools})
    key = choice.key
    assert "cache_control" in sent("chat", choice, messages=[USER]).body["tools"][0]
    assert choice.key == key
    assert "cache_control" in sent("chat", Choice(SONNET, system=LONG)).body["system"][-1]


def test_an_agent_that_was_written_for_claude_keeps_its_own_caching():
    assert "cache_control" not in json.dumps(sent("messages", SONNET, system=LONG).body)


@pytest.mark.parametrize("marker", [{}, {"cache_control": {"type": "ephemeral"}}], ids=["unmarked", "marked"])
def test_so_does_its_logged_call(marker):
    logged = {"model": SONNET, "system": [{"type": "text", "text": LONG} | marker], "messages": [USER]}
    body = providers.write_request(providers.read_request(logged), SONNET, "messages")
    assert ("cache_control" in json.dumps(body)) == bool(marker)


def test_claude_is_marked_on_openrouter_but_on_no_other_gateway():
    messages = [said("system", LONG), USER]
    bodies = [
        sent("chat", f"anthropic/{SONNET}", url=f"https://{host}/api/v1/chat/completions", messages=messages).body
        for host in ("openrouter.ai", "gateway.example")
    ]
    assert [["cache_control" in block for block in CachingAnthropic.blocks(body)] for body in bodies] == [
        [True, False],
        [False, False],
    ]
