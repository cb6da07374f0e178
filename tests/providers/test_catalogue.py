import json
from datetime import date

import pytest

from rolecast.providers import HttpRequest, read
from rolecast.providers.catalogue import Catalogue, read_catalogue, request_for_list

BODY = json.dumps({"model": "m", "messages": [{"role": "user", "content": "x"}], "input": "x", "contents": []}).encode()


@pytest.mark.parametrize(
    ("called", "listed"),
    [
        ("https://gateway.example/team/v1/chat/completions", "https://gateway.example/team/v1/models"),
        ("https://api.openai.com/v1/responses", "https://api.openai.com/v1/models"),
        ("https://api.anthropic.com/v1/messages?beta=true", "https://api.anthropic.com/v1/models?limit=1000"),
        (
            "https://g.example/v1beta/models/m:streamGenerateContent?alt=sse&key=k",
            "https://g.example/v1beta/models?key=k&pageSize=1000",
        ),
        ("https://acme.openai.azure.com/openai/deployments/m/chat/completions", None),
        ("https://aiplatform.googleapis.com/v1/publishers/google/models/m:generateContent", None),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse", None),
    ],
)
def test_the_list_is_asked_for_where_the_agent_called_and_with_its_key(called, listed):
    headers = {"x-api-key": "k", "content-length": "9", "accept": "text/event-stream"}
    request = request_for_list(read(HttpRequest("POST", called, headers, BODY)))
    assert request == (listed and HttpRequest("GET", listed, {"x-api-key": "k"}, b""))


def test_anthropics_list_gives_dates_and_closed_models_under_both_names():
    entries = [
        {"id": "claude-a-20300101", "lifecycle": "deprecated", "retires_at": "2031-02-03T00:00:00Z"},
        {"id": "claude-b-20300101", "lifecycle": "active", "retires_at": None},
    ]
    catalogue = read_catalogue("anthropic", "claude-a", json.dumps({"data": entries}).encode())
    assert catalogue.end_date("claude-a") == date(2031, 2, 3)
    assert [catalogue.offers(f"claude-{name}") for name in "abc"] == [False, True, False]


def test_gemini_gives_the_date_in_its_reply():
    listing = b'{"models": [{"name": "models/gemini-a"}, {"name": "models/gemini-b"}]}'
    reply = b'{"candidates": [], "modelStatus": {"retirementTime": "2031-02-03T00:00:00Z"}}'
    expected = Catalogue("gemini", frozenset({"gemini-a", "gemini-b"}), {"gemini-a": date(2031, 2, 3)})
    assert read_catalogue("gemini", "gemini-a", listing, reply) == expected


@pytest.mark.parametrize(
    "listing",
    [
        b"",
        b"<html>",
        b"[]",
        b'{"data": [1, {"id": 2, "shutdown_date": 3}]}',
        b'{"data": [{"id": "m"}], "has_more": true}',
    ],
)
def test_a_list_that_is_not_whole_rules_nothing_out(listing):
    assert read_catalogue("openai", "m", listing) == Catalogue("openai")
