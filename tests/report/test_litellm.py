"""The LiteLLM export, run through the real LiteLLM, sends what the search measured."""

import httpx
import pytest
import yaml

import rolecast
from rolecast import Choice
from tests.loopback import SSL
from tests.standins import KEYS, MODELS
from tests.wire_server import RATES

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
LONG = [{"role": "system", "content": "Follow the rules. " * 2000}, MESSAGES[1]]
OWN = {"temperature": 0.7, "top_p": 0.9, "max_tokens": 300, "seed": 7, "presence_penalty": 0.5}


def settings(seen):
    """All of a request but its conversation, and the places of its cache markers."""
    body = {name: value for name, value in seen.body.items() if value or value == 0}
    marked = "cache_control" in str(body.get("system")), "cache_control" in str(body.get("messages"))
    for name in ("messages", "system", "contents", "system_instruction", "systemInstruction", "input", "instructions"):
        body.pop(name, None)
    if config := body.pop("generationConfig", None):  # Gemini takes names in either style
        body |= {name.replace("_", "").lower(): value for name, value in config.items()}
    body.pop("stream", None)
    return seen.path.partition("?")[0].rpartition("/")[2], body, marked


@pytest.mark.parametrize(
    ("candidate", "request_"),
    [
        ("gpt-4.1-nano", OWN),
        ("gpt-5-mini", OWN),
        (Choice("gpt-5-mini", effort="low", max_tokens=900), OWN),
        (Choice("gpt-4.1-nano", temperature=0, max_tokens=50, params={"seed": None, "top_p": 0.5}), OWN),
        (Choice("gpt-5.1", effort="xhigh"), {}),
        (Choice("gpt-5-codex", provider="openai", effort="low"), OWN),
        (Choice("gpt-5-codex", provider="openai", params={"reasoning_effort": "low", "max_tokens": 900}), OWN),
        (Choice("claude-haiku-4-5", provider="anthropic"), OWN),
        (Choice("claude-haiku-4-5", provider="anthropic"), {"messages": LONG}),
        (Choice("claude-haiku-4-5", provider="anthropic", effort="low"), OWN),
        (Choice("claude-sonnet-4-6", provider="anthropic", temperature=0), OWN),
        (Choice("claude-opus-4-7", provider="anthropic", effort="high"), OWN),
        (Choice("gemini-2.5-flash", provider="gemini"), OWN),
        (Choice("gemini-2.5-flash", provider="gemini", effort="low", temperature=0), OWN),
        (Choice("gemini-3-flash-preview", provider="gemini", effort="minimal"), {"max_completion_tokens": 200}),
    ],
    ids=lambda value: getattr(value, "label", None),
)
async def test_litellm_sends_the_settings_that_were_measured(standins, tmp_path, monkeypatch, candidate, request_):
    litellm = pytest.importorskip("litellm")
    request_ = {"messages": MESSAGES} | request_

    def agent(question):
        headers = {"authorization": f"Bearer {KEYS['openai']}"}
        url = f"{standins.openai.url}/v1/chat/completions"
        httpx.post(url, json={"model": "gpt-4o"} | request_, headers=headers, verify=SSL).raise_for_status()

    def grade(expected, actual, calls):
        return calls[0].model != "gpt-4o"

    problem = rolecast.Problem(agent, {"r": [candidate]}, [("q", "")], grade, roles={"r": rolecast.Role("gpt-4o")})
    async with (
        rolecast.Engine(model_prices=dict.fromkeys(MODELS, RATES), max_retries=0) as engine,
        engine.search(problem, "brute_force") as search,
    ):
        (await search.results()).to_yaml(path := tmp_path / "litellm.yaml", "litellm")
    [measured] = [seen for server in standins.all for seen in server.requests if seen.body.get("model") != "gpt-4o"]
    assert rolecast.load_config(path) == {"r": candidate}

    standins.clear()
    [route] = yaml.safe_load(path.read_text())["model_list"]
    provider = route["litellm_params"]["model"].partition("/")[0]
    version = {"openai": "/v1", "anthropic": "", "gemini": "/v1beta"}[provider]
    route["litellm_params"] |= {"api_base": getattr(standins, provider).url + version, "api_key": KEYS[provider]}
    if provider == "gemini":  # LiteLLM spells fields in snake case, which Gemini takes and the stand-in does not
        monkeypatch.setattr("tests.standins.only", lambda *fields, **where: None)
    litellm.Router(model_list=[route], num_retries=0).completion(model="r", **request_)
    [sent] = [seen for server in standins.all for seen in server.requests]
    assert settings(sent) == settings(measured)


def test_a_bare_gemini_name_is_not_sent_to_vertex(tmp_path):
    from tests.report.test_deployment import export

    litellm = pytest.importorskip("litellm")
    path = export(tmp_path / "litellm.yaml", {"r": "gemini-2.5-flash"}, "litellm")
    [route] = yaml.safe_load(path.read_text())["model_list"]
    assert litellm.get_llm_provider(route["litellm_params"]["model"])[:2] == ("gemini-2.5-flash", "gemini")
    assert rolecast.load_config(path) == {"r": "gemini-2.5-flash"}
