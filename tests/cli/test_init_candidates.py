"""What `init` proposes on a day when some well-known models are about to be shut down."""

import json
import shlex
import sys
import tomllib

import pytest
from aiohttp import web

from rolecast.providers.end_dates import end_date, is_near
from tests.loopback import ChatServer

AGENT = """
import os, httpx

client = httpx.Client(headers={"Authorization": "Bearer the-agents-own-key"}, verify=False)

def answer(text):
    body = {"model": "MODEL", "messages": [{"role": "user", "content": f"Sort this: {text}"}], "max_tokens": 300}
    reply = client.post("URL/team/v1/chat/completions", json=body)
    return reply.json()["choices"][0]["message"]["content"]
"""
COMMAND = """
import json, os, sys, urllib.request

body = json.dumps({"model": "gpt-5.4", "messages": [{"role": "user", "content": sys.argv[1]}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
print("billing")
"""


class Provider(ChatServer):
    """`listing` makes the response to a GET, and `asked` has the path and the key of each."""

    def __init__(self):
        super().__init__()
        self.asked = []
        self.listing = lambda: web.Response(status=404)
        self.reply = lambda model, prompt: f"queue {len(prompt) % 5}"

    def lists(self, ends):
        data = [{"id": model, "object": "model", "shutdown_date": day} for model, day in ends.items()]
        self.listing = lambda: web.json_response({"object": "list", "data": data})

    async def handle(self, request):
        if request.method != "GET":
            return await super().handle(request)
        self.asked.append((request.path, request.headers.get("authorization")))
        return self.listing()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("ROLECAST_TODAY", "2027-01-02")
    with Provider() as running:
        yield running


@pytest.fixture
def init(here, server, tmp_path):
    """Runs init on an agent of this model, and gives its JSON and the search file."""

    def run(model, *flags):
        (tmp_path / "desk/bot.py").write_text(AGENT.replace("MODEL", model).replace("URL", server.url))
        told = json.loads(here("init", "--agent", "desk.bot:answer", "--json", *(flags or ("--inputs", "tickets.txt"))))
        return told, tomllib.loads((tmp_path / "search.toml").read_text())

    return run


def name(candidate):
    return candidate if isinstance(candidate, str) else candidate["model"]


def proposed(written):
    [(_, *others)] = written["models"].values()
    return others


def test_with_no_list_the_shipped_dates_decide_and_the_effort_fits_the_limit(init):
    told, written = init("gpt-5.4-mini")
    assert {"model": "gpt-6-luna", "effort": "none"} in proposed(written)
    assert not any(is_near(end_date(name(each))) for each in proposed(written))
    assert (told["ending"], "ends" in written) == ([], False)


def test_the_agents_own_address_and_key_say_what_can_be_used(init, server, provider):
    server.lists({"gpt-5.4": None, "gpt-5.4-mini": None, "gpt-6-luna": "2027-02-01", "gpt-5.6-luna": None})
    _, written = init("gpt-5.4")
    assert list(map(name, proposed(written))) == ["gpt-5.4-mini", "gpt-5.6-luna"]
    assert (server.asked, provider.requests) == ([("/team/v1/models", "Bearer the-agents-own-key")], [])


def test_a_redirect_of_the_list_is_not_followed(init, server):
    server.listing = lambda: web.Response(status=307, headers={"location": f"{server.url}/elsewhere"})
    assert proposed(init("gpt-5.4")[1]) and len(server.asked) == 1


def test_a_date_that_only_the_provider_knows_forces_the_move_in_the_search(init, server, here):
    server.lists({"gpt-6-luna": "2027-03-01", "gpt-5.4-mini": None})
    told, written = init("gpt-6-luna")
    assert (proposed(written), written["ends"]) == (["gpt-5.4-mini"], {"gpt-6-luna": "2027-03-01"})
    assert "will be shut down on 2027-03-01" in told["warnings"][0]
    summary = here("run", "--goal", "match:0.3")
    assert "Proven" in summary and "2027-03-01" in summary
    assert json.loads(here("report", "--json"))["decision"]["max_cost_ratio"] > 7
    stays = json.loads(here("run", "--goal", "match:0.3", "--ends", "gpt-6-luna=never", "--json"))
    assert (list(stays["best"]["models"].values()), stays["decision"]["ending"]) == (["gpt-6-luna"], [])


def test_the_judge_of_a_model_that_ends_lasts_and_is_no_candidate(init, server, provider):
    server.reply = lambda model, prompt: f"Thank you for writing to us about this matter. We have read: {prompt}"
    provider.reply = lambda model, prompt: '{"reason": "Fine.", "verdict": "pass"}'
    told, written = init("gpt-4o")
    judge = name(written["scorer"]["model"])
    assert not is_near(end_date(judge)) and judge not in map(name, proposed(written))
    assert {model for model, _ in provider.requests} == {judge}
    assert [(end["model"], end["date"]) for end in told["ending"]] == [("gpt-4o", "2027-01-14")]


def test_with_labels_the_goal_is_a_proof_if_todays_model_ends(init, tmp_path):
    (tmp_path / "rows.csv").write_text("input,expected\n" + "".join(f"ticket {n},queue 1\n" for n in range(9)))
    assert init("gpt-4o", "--dataset", "rows.csv")[1]["goal"] == "match:0.05"


def test_another_makers_models_are_only_in_a_comment_that_works_when_pasted(init, here, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "simulated-key")
    _, written = init("gpt-5.4")
    [offer] = [line for line in (tmp_path / "search.toml").read_text().splitlines() if "claude" in line]
    [offered] = tomllib.loads(offer.removeprefix("#")).values()
    assert "claude" not in str(written) and {each["provider"] for each in offered} == {"anthropic"}


def test_a_log_alone_gets_the_same_with_no_call_and_no_key(here, server, provider, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    text = "Thank you for writing to us about this matter. Your order number {} is on its way to you."
    records = (
        {
            "request": {"model": "gpt-4o", "max_tokens": 300, "messages": [{"role": "user", "content": f"Order {n}?"}]},
            "response": {"choices": [{"message": {"role": "assistant", "content": text.format(n)}}]},
        }
        for n in range(20)
    )
    (tmp_path / "log.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert "shut down on 2027-01-14" in here("init", "--log", "log.jsonl")
    written = tomllib.loads((tmp_path / "search.toml").read_text())
    assert {"model": "gpt-6-luna", "effort": "none"} in proposed(written)
    assert not is_near(end_date(name(written["scorer"]["model"]))) and not provider.requests


@pytest.mark.parametrize("line", ["gpt-5.4 = 2027-02-01", '"gpt-5.4" = "2027-02-01"', '"gpt-5.4" = "Feb 1"'])
def test_an_end_date_in_the_search_file_is_read_as_it_is_typed_or_refused_by_name(init, here, tmp_path, line):
    init("gpt-5.4")
    with (tmp_path / "search.toml").open("a") as file:
        file.write(f"\n[ends]\n{line}\n")
    if "Feb" in line:
        assert "The end date of 'gpt-5.4' must be a date" in here("run", code=2)
    else:
        assert json.loads(here("run", "--goal", "match:0.3", "--json"))["decision"]["forced"]


def test_a_command_is_listed_for_at_its_upstream_with_the_real_key(here, server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    server.lists({"gpt-5.4": None, "gpt-5.4-mini": None})
    (tmp_path / "bot.py").write_text(COMMAND)
    command = f"{shlex.quote(sys.executable)} -S bot.py {{input}}"
    told = json.loads(here("init", "--agent", command, "--inputs", "tickets.txt", "--sample", 2, "--json"))
    assert list(told["models"].values()) == [["gpt-5.4", "gpt-5.4-mini"]]
    assert server.asked == [("/v1/models", "Bearer simulated-key")]
