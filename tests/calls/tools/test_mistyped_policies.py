"""A `hold` that is written wrong must not leave its tool to a pattern that lets it run."""

import json
import urllib.request

import httpx
import pytest

from rolecast.calls.tools import writes
from rolecast.calls.tools.guard import Guard, MissingPolicy
from rolecast.core.tools import Tools
from rolecast.providers import HttpRequest
from tests.calls.tools.sdk_agents import FUNCTIONS, chat
from tests.calls.tools.test_guard import act, client, discover, request
from tests.shop import TODAY, problem, reply, search


@pytest.mark.parametrize("written", ["refnud", "refnd_money_x", "money_back"])
async def test_a_misspelt_hold_stops_the_search_before_any_call(shop, written):
    with pytest.raises(MissingPolicy, match=f"'{written}' is held, but the tool on offer is named 'refund'"):
        await search(problem(chat(shop), tools={written: "hold", "*": "read"}))
    assert shop.requests == shop.refunds == []


async def test_a_misspelt_hold_stops_a_call_of_a_tool_that_only_a_stored_prompt_offers(shop):
    shop.script = [reply("/v1/responses", {}, TODAY, "refund", {})] * 3

    def agent(prompt):
        body = {"model": TODAY, "input": prompt, "prompt": {"id": "pmpt_1"}}
        return act(shop, client.post(f"{shop.url}/v1/responses", json=body))

    with pytest.raises(MissingPolicy, match="'refnud' is held"):
        await discover(agent, tools={"refnud": "hold", "*": "read"})
    assert shop.refunds == []


async def test_a_misspelt_hold_stops_a_call_that_is_made_with_urllib(shop):
    def agent(prompt):
        asked = request(shop, prompt)
        urllib.request.urlopen(asked["url"], json.dumps(asked["json"]).encode()).close()

    with pytest.raises(MissingPolicy, match="'refnud' is held"):
        await discover(agent, tools={"refnud": "hold", "*": "read"})
    assert shop.requests == []


@pytest.mark.parametrize(
    ("policies", "offered", "stops"),
    [
        ({"Refund": "hold"}, ["refund"], True),
        ({"refunds": "hold"}, ["refund"], True),
        ({"send-mail": "hold"}, ["sendMail"], True),
        ({"send_mial": "hold"}, ["send_mail"], True),
        ({"refund": "hold"}, ["shop__refund"], True),
        ({"refund": "hold"}, ["refund", "refunds"], False),
        ({"refund": "hold", "refunds": "read"}, ["refunds"], False),
        ({"refund": "hold"}, ["get_refund", "refund_status"], False),
        ({"set_address": "hold"}, ["get_address"], False),
        ({"step_1": "hold"}, ["step_2"], False),
        ({"refund": "hold"}, ["issueRefund"], True),
        ({"refund": "hold"}, ["refund_order"], True),
        ({"reboot_server": "hold"}, ["reboot"], True),
        ({"refnd*": "hold"}, ["refund"], True),
        ({"email": "hold", "*": "read"}, ["send_message"], True),
        ({"email": "hold", "*": "read"}, ["update_status"], True),
        ({"email": "hold", "*": "read"}, ["email", "send_message"], False),
        ({"refund": "hold", "*": "read"}, ["weather", "add", "refund_policy", "transfer_to_refunds"], False),
        ({"send_summary": "hold", "*": "read"}, ["Summary"], False),
        ({"cancel_order": "hold"}, ["update_order", "track_order"], False),
        ({"shop.example/refunds": "hold", "*": "read"}, ["refund"], False),
    ],
)
def test_only_a_tool_that_a_held_name_may_mean_needs_its_own_policy(policies, offered, stops):
    guard = Guard(Tools.parse(policies), "run")
    guard.offer(offered, [])
    assert (guard.missing is not None) == stops


@pytest.mark.parametrize(
    "written",
    [
        "post shop.example/orders/7",
        "POST Shop.Example/orders/7",
        "POST https://shop.example/orders/7",
        "https://shop.example/orders/*",
        "shop.example/orders/7",
        "POST shop.example:443/orders/7",
        "POST  shop.example/orders/7/",
        "POST shop.example/orders/7?notify=1",
        "POST shop.example/orders/{id}",
        "POST /orders/7",
        "POST shop.example",
        "https://shop.example",
        "shop.example",
    ],
)
def test_a_held_write_is_held_however_its_address_is_written(written):
    def policy(chosen, url):
        guard = Guard(Tools.parse({written: chosen, "*": "run"}))
        return writes.policy_of(guard, HttpRequest("POST", url, {}, b""))[1]

    assert policy("hold", "https://shop.example/orders/7") == "hold"
    assert policy("hold", "https://other.example/search") == "run"
    assert policy("read", "https://shop.example/orders/7") == "run"


@pytest.mark.parametrize(
    ("held", "others", "policy"),
    [
        ("POST /v1/refunds", {"POST api.shop.example/*": "read"}, "hold"),
        ("/v1/refunds", {"POST api.shop.example/*": "read"}, "hold"),
        ("/v1/refunds", {"POST api.shop.example/v1/refunds": "run"}, "run"),
        ("POST api.shop.example/refunds", {}, None),
        ("POST api.shop.example/v1/refund", {"POST api.shop.example/*": "run"}, None),
        ("POST shop.example/v1/refunds", {}, None),
        ("PUT api.shop.example/v1/refunds", {}, None),
        ("POST shop.example/*", {}, None),
        ("POST shop.example/*", {"POST api.shop.example/*": "read"}, "read"),
        ("POST api.shop.example/refunds", {"POST */v1/refunds": "run"}, "run"),
        ("PUT api.shop.example/v1/refunds", {"*": "run"}, "run"),
        ("POST api.shop.example/v1/refunds/{id}/cancel", {}, "read"),
        ("POST api.bank.example/*", {}, "read"),
        ("refund", {}, "read"),
    ],
)
def test_a_wide_pattern_does_not_let_through_a_write_that_a_hold_may_mean(held, others, policy):
    guard = Guard(Tools.parse({held: "hold", "*": "read"} | others))
    assert writes.policy_of(guard, HttpRequest("POST", "https://api.shop.example/v1/refunds", {}, b""))[1] == policy


async def test_a_held_tool_is_not_offered_through_an_api_whose_replies_cannot_be_read(shop):
    def agent(prompt):
        client.post(f"{shop.url}/v2/chat", json={"model": TODAY, "messages": [], "tools": FUNCTIONS})

    with pytest.raises(MissingPolicy, match="offers the held tool 'refund'"):
        await discover(agent, tools={"refund": "hold", "*": "read"})
    assert shop.writes == []


@pytest.mark.parametrize(
    ("url", "named"),
    [
        ("hooks.slack.com/services/T01/B02/a1B2c3D4e5F6g7H8i9J0k1L2", "hooks.slack.com/services/T01/B02/*"),
        ("discord.com/api/webhooks/12/a1B2c3D4e5F6g7H8-9J0k1L2_3", "discord.com/api/webhooks/12/*"),
        ("api.telegram.org/bot123:a1B2c3D4e5F6g7H8i9J0k1L2/sendMessage", "api.telegram.org/bot*/sendMessage"),
        ("shop.example/orders/a1B2c3D4e5F6g7H8i9J0k1L2", "shop.example/orders/a1B2c3D4e5F6g7H8i9J0k1L2"),
    ],
)
def test_a_write_is_named_without_the_credential_in_its_path_and_that_name_holds_it(url, named):
    guard = Guard(Tools.parse({f"POST {named}": "hold", "*": "read"}))
    assert writes.policy_of(guard, HttpRequest("POST", f"https://{url}", {}, b"")) == (f"POST {named}", "hold")


async def test_a_held_name_that_may_be_a_remote_servers_tool_needs_a_policy_for_that_server(shop):
    server = {"type": "mcp", "server_label": "till", "server_url": "https://till.example", "require_approval": "never"}

    def agent(prompt):
        client.post(f"{shop.url}/v1/responses", json={"model": TODAY, "input": prompt, "tools": [server]})
        return "Done."

    with pytest.raises(MissingPolicy, match="if it is one of the tools of the MCP server 'till'") as raised:
        await discover(agent, tools={"refund": "hold", "*": "read"})
    assert (raised.value.hosted, shop.requests) == (("till",), [])
    await discover(agent, tools={"refund": "hold", "till": "read"})
    assert shop.requests


async def test_one_tool_of_a_set_is_held_by_its_own_name():
    call = {"type": "tool_use", "id": "1", "toolset_name": "browser", "name": "submit", "input": {"form": 2}}
    reply = {"content": [call], "stop_reason": "tool_use", "usage": {"input_tokens": 1, "output_tokens": 1}}
    body = {"model": TODAY, "max_tokens": 9, "tools": [{"type": "browser_toolset_20260101"}]}

    def agent(prompt):
        with httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json=reply))) as own:
            own.post("http://127.0.0.1/v1/messages", json=body | {"messages": [{"role": "user", "content": prompt}]})
        return "Submitted."

    found = await discover(agent, tools={"submit": "hold", "browser": "run"})
    assert found.outputs == [None] * 3
    assert [(action.arguments, action.held) for action in found.actions[0]] == [({"submit": {"form": 2}}, True)]
