"""From a reply's bytes to dollars, where the bill is more than tokens at the price of the model asked for."""

import json

import anthropic
import httpx2
import openai
import pytest

import rolecast
from rolecast.core.calls import Call
from rolecast.providers import HttpRequest, recognise, unread
from rolecast.providers.pricing import Prices
from rolecast.store.records import load_calls
from rolecast.store.writer import dump_calls
from tests.billing import search
from tests.commands import clear_providers, evaluate, needs_curl, shell
from tests.loopback import SSL
from tests.wire_server import AWS, JSON, SSE, ProviderServer, aws_event, dump, sse

ANTHROPIC, OPENAI = "https://api.anthropic.com/v1/messages", "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/models"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/publishers/google/models"
HAIKU, OPUS, SONNET = "claude-haiku-4-5", "claude-opus-5", "claude-sonnet-4-6"  # $1 and $5, $5 and $25, $3 and $15
CLAUDE_ON_AWS = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
SAID = [{"role": "user", "content": "hi"}]


class Bill:
    def __init__(self, url, model, reply, content_type=JSON, headers=None, prices=None):
        body = {"model": model, "messages": SAID, "input": "hi", "contents": []}
        endpoint = recognise(HttpRequest("POST", url, {}, dump(body)))
        reader = endpoint.reader(content_type, headers)
        reader.feed(reply if isinstance(reply, bytes) else dump(reply))
        reader.close()
        about = (reader.usage, endpoint.model, endpoint.provider, reader.model)
        self.usage, self.usd, self.caveat = reader.usage, Prices(prices).cost(*about), Prices(prices).caveat(*about)


def counts(read, written, **more):
    return {"input_tokens": read, "output_tokens": written, **more}


def message(model, usage, **more):
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return head | {"content": [], "stop_reason": "end_turn", "usage": usage, **more}


ADVICE = [counts(2000, 1000, type="message"), counts(10_000, 1500, type="advisor_message", model=OPUS)]
ADVISED = message(HAIKU, counts(2000, 1000, iterations=ADVICE))


async def test_an_advisor_is_billed_at_its_own_price_when_paid_for_cached_and_stored(tmp_path):
    with ProviderServer() as server:
        server.script = [(200, {}, [dump(ADVISED)])]
        client = anthropic.Anthropic(base_url=server.url, api_key="none", http_client=httpx2.Client(verify=SSL))

        def agent(models, question):
            return client.beta.messages.create(model=models["solver"], max_tokens=9, messages=SAID).id

        async with rolecast.Engine(tmp_path / "runs.db") as engine:
            runs = [(await search(engine, agent, models={"solver": [HAIKU]}, version=v))[0] for v in "122"]
    assert [results.best.cost_usd for results in runs] == pytest.approx([0.0945] * 3)
    assert (runs[0].spent_usd, len(server.requests)) == (pytest.approx(0.0945), 1)


def test_a_stored_call_follows_the_users_price_for_its_advisor():
    call = Call("anthropic", HAIKU, Bill(ANTHROPIC, HAIKU, ADVISED).usage, 0.0945, 0, 0)
    [stored] = load_calls(dump_calls([call]))
    assert Prices({OPUS: {"input_price": 1, "output_price": 2}}).repriced(stored).cost_usd == pytest.approx(0.02)


def test_an_advisor_with_no_price_leaves_the_cost_unknown_and_is_named():
    bill = Bill(ANTHROPIC, HAIKU, json.loads(json.dumps(ADVISED).replace(OPUS, "sage")))
    assert bill.usd is None and "sage" in bill.caveat


@pytest.mark.parametrize(("geo", "usd"), [("us", 0.0825), ("global", 0.075), ("not_available", 0.075), ("xx", 0.075)])
def test_inference_in_one_region_costs_more(geo, usd):
    bill = Bill(ANTHROPIC, OPUS, message(OPUS, counts(10_000, 1000, inference_geo=geo)))
    assert (bill.usd, bill.caveat is not None) == (pytest.approx(usd), geo == "xx")


def fell_back(declined_output, category, *, iterations=True):
    steps = [counts(1000, declined_output, type="message", model=OPUS)]
    steps += [counts(2000, 100, type="fallback_message", model=SONNET)]
    block = {"type": "fallback", "from": {"model": OPUS}, "to": {"model": SONNET}, "trigger": {"category": category}}
    usage = counts(2000, 100, cache_read_input_tokens=0, iterations=steps if iterations else None)
    first = counts(1000, 1, cache_read_input_tokens=5000 * iterations)
    events = [
        {"type": "message_start", "message": message(OPUS, first, stop_reason=None)},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return b"".join(sse(event, named=True) for event in events), message(SONNET, usage, content=[block])


@pytest.mark.parametrize(
    ("output", "category", "declined_usd"), [(0, "cyber", 0), (0, None, 0), (0, "bio", 0.005), (200, "cyber", 0.01)]
)
def test_a_fallback_is_billed_to_the_model_that_answered_and_to_one_whose_refusal_costs(output, category, declined_usd):
    stream, whole = fell_back(output, category)
    billed = [Bill(ANTHROPIC, OPUS, stream, SSE).usd, Bill(ANTHROPIC, OPUS, whole).usd]
    assert billed == pytest.approx([0.0075 + declined_usd] * 2)


@pytest.mark.parametrize("iterations", [True, False])
def test_the_users_price_for_the_model_asked_for_is_not_that_of_its_fallback(iterations):
    stream, _ = fell_back(0, "cyber", iterations=iterations)
    own = {OPUS: {"input_price": 99, "output_price": 99}}
    assert Bill(ANTHROPIC, OPUS, stream, SSE, prices=own).usd == pytest.approx(0.0075)


@pytest.mark.parametrize(("category", "output", "usd"), [("cyber", 0, 0), ("bio", 0, 0.005), ("cyber", 200, 0.01)])
def test_some_refusals_before_any_output_are_free(category, output, usd):
    reply = message(OPUS, counts(1000, output), stop_reason="refusal", stop_details={"category": category})
    assert Bill(ANTHROPIC, OPUS, reply).usd == pytest.approx(usd)


@pytest.mark.parametrize("total", [{"cache_write_tokens": 3000}, {}])
def test_cache_writes_for_twelve_hours_have_their_own_rate(total):
    details = total | {"cache_write_tokens_details": {"ttl_30m_tokens": 1000, "ttl_12h_tokens": 2000}}
    reply = {"usage": counts(4000, 0, input_tokens_details=details)}
    assert Bill(f"{OPENAI}/responses", "gpt-6.1-terra", reply).usd == pytest.approx(0.001 + 0.00125 + 0.005)
    own = {"m": {"input_price": 1, "output_price": 1, "cache_write_price": 2, "cache_write_12h_price": 10}}
    assert Bill(f"{OPENAI}/responses", "m", reply, prices=own).usd == pytest.approx(0.023)


def gemini(candidate=None, **usage):
    return {"candidates": [candidate or {}], "usageMetadata": {"promptTokenCount": 1000, **usage}}


def test_a_tier_has_its_price_or_a_caveat():
    standard, flex = (
        Bill(f"{GEMINI}/gemini-4-neon:generateContent", "", gemini(serviceTier=tier)) for tier in ("standard", "flex")
    )
    assert (flex.usd, flex.caveat, standard.caveat) == (pytest.approx(standard.usd / 2), None, None)
    end = {"usage": {"inputTokens": 1000, "outputTokens": 0}, "serviceTier": {"type": "priority"}}
    header = {"x-amzn-bedrock-service-tier": "priority"}
    unlisted = [
        Bill(f"{GEMINI}/gemini-1.5-pro:generateContent", "", gemini(serviceTier="priority")),
        Bill(f"{BEDROCK}/{CLAUDE_ON_AWS}/converse", "", end),
        Bill(f"{BEDROCK}/{CLAUDE_ON_AWS}/converse-stream", "", aws_event("metadata", end), AWS),
        Bill(f"{BEDROCK}/{CLAUDE_ON_AWS}/invoke", "", message(HAIKU, counts(1000, 0)), headers=header),
    ]
    assert all(bill.usd and "priority tier" in bill.caveat for bill in unlisted)


CHAT = {"usage": {"prompt_tokens": 1000, "completion_tokens": 100}}
CONVERSE = {"usage": {"inputTokens": 1000, "outputTokens": 0}}
SPOKEN = [{"modality": "AUDIO", "tokenCount": 900}]


@pytest.mark.parametrize(
    ("url", "model", "reply", "words"),
    [
        (f"{VERTEX}/gemini-2.5-flash:generateContent", "gemini-2.5-flash", gemini(), "Vertex"),
        (f"{BEDROCK}/eu.amazon.nova-pro-v1:0/converse", "eu.amazon.nova-pro-v1:0", CONVERSE, "regions"),
        ("https://eu.api.openai.com/v1/chat/completions", "gpt-4o", CHAT, "eu.api.openai.com"),
        (f"{GEMINI}/gemini-2.5-flash:generateContent", "gemini-2.5-flash", gemini(promptTokensDetails=SPOKEN), "audio"),
        (f"{OPENAI}/responses", "gpt-4o", CHAT | {"output": [{"type": "image_generation_call"}]}, "images"),
    ],
)
def test_a_list_price_that_may_not_be_the_bill_has_a_caveat_until_the_user_gives_one(url, model, reply, words):
    listed = Bill(url, model, reply)
    assert listed.usd and words in listed.caveat
    assert Bill(url, model, reply, prices={model: {"input_price": 1, "output_price": 2}}).caveat is None


@pytest.mark.parametrize(
    ("url", "model"),
    [
        (f"{OPENAI}/chat/completions", "gpt-4o"),
        ("http://127.0.0.1:9/v1/chat/completions", "gpt-4o"),
        ("http://127.0.0.1:9/v1/chat/completions", "gemini-3.1-pro-preview-customtools"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/chat/completions", "gemini-2.5-flash"),
        ("https://a.cloud.databricks.com/serving-endpoints/chat/completions", "databricks-gpt-oss-120b"),
        ("https://a.cloud.databricks.com/serving-endpoints/databricks-gpt-oss-120b/invocations", None),
        ("https://a.azuredatabricks.net/ai-gateway/mlflow/v1/chat/completions", "system.ai.gpt-oss-120b"),
        ("https://router.huggingface.co/together/v1/chat/completions", "deepseek-ai/DeepSeek-R1"),
        ("https://router.huggingface.co/v1/chat/completions", "deepseek-ai/DeepSeek-R1:together"),
    ],
)
def test_a_listed_model_is_priced_by_every_route_to_it(url, model):
    bill = Bill(url, model, CHAT)
    assert bill.usd > 0 and bill.caveat is None


def test_geminis_searches_are_billed_by_query_or_before_gemini_3_by_prompt():
    reply = gemini({"groundingMetadata": {"webSearchQueries": ["a", "b", ""]}})
    searches = [
        Bill(f"{GEMINI}/{model}:generateContent", "", reply | {"modelVersion": model}).usage.web_searches
        for model in ("gemini-2.5-flash", "gemini-3.1-pro-preview")
    ]
    assert searches == [1, 2]


def test_xai_reports_its_own_cost():
    reply = {"usage": CHAT["usage"] | {"cost_in_usd_ticks": 25_000_000}}
    assert Bill("https://api.x.ai/v1/chat/completions", "grok-4.7", reply).usd == 0.0025


async def test_a_decision_is_metered_at_its_own_price_and_a_paid_endpoint_that_is_not_read_has_a_warning():
    decision = {"model": "gpt-6-luna", "answers": [], "usage": counts(10_000, 50, total_tokens=10_050)}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=decision))
    client = openai.OpenAI(
        base_url="http://127.0.0.1/v1", api_key="none", http_client=httpx2.Client(transport=transport)
    )

    def agent(models, question):
        asked = [{"type": "predicate", "instructions": "Is it urgent?"}]
        client.decisions.create(model=models["solver"], input=question, questions=asked)
        client.images.generate(prompt=question)
        client.moderations.create(input=question)

    async with rolecast.Engine() as engine:
        results, _ = await search(engine, agent, models={"solver": ["gpt-6-luna"]}, inputs="ab")
    assert (results.errors, results.spent_usd) == ((), pytest.approx(0.002))
    assert [warning.split()[2] for warning in results.warnings if "not metered" in warning] == ["/images/generations"]


@needs_curl
async def test_a_command_is_warned_of_a_paid_endpoint_too(monkeypatch):
    clear_providers(monkeypatch)
    script = 'curl -sS "$OPENAI_BASE_URL/audio/speech" -H "Authorization: Bearer $OPENAI_API_KEY" -d {}'
    with ProviderServer() as server:
        results, _ = await evaluate(shell(script, "{models[solver]}", upstreams={"openai": f"{server.url}/v1"}))
    assert any("/audio/speech" in warning for warning in results.warnings)


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("/v1/messages/batches?beta=true", "/v1/messages/batches"),
        ("/v1/threads/thread_abC123/runs", "/v1/threads/{id}/runs"),
        (f"{GEMINI}/imagen-4:predict?key=secret", "/models/imagen-4:predict"),
        ("https://api.cohere.com/v2/chat", "/v2/chat"),
        (f"{OPENAI}/not_invented_yet", "/v1/not_invented_yet"),
        (f"{OPENAI}/chat/completions", None),
        (f"{OPENAI}/files", None),
        (f"{OPENAI}/traces/ingest", None),
        (f"{ANTHROPIC}/count_tokens", None),
        (f"{GEMINI}/gemini-2.5-flash:countTokens", None),
        ("https://shop.example/v1/orders", None),
    ],
)
def test_which_endpoints_are_paid_but_unread(url, path):
    assert ((warning := unread("POST", url)) and warning.split()[2]) == path
    assert unread("GET", url) is None
