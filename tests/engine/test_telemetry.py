import asyncio
import contextvars
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

import rolecast
from rolecast.runners.local import LocalRunner
from tests.loopback import CALL_USD, ChatServer
from tests.searching import ROOT, problem, search

pytest.importorskip("opentelemetry.sdk")
from opentelemetry import logs, trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

KEY = "sk-proj-0123456789abcdefghijklmnop"
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


class Spans(InMemorySpanExporter):
    def named(self, start):
        return [span for span in self.get_finished_spans() if span.name.startswith(start)]

    def total(self, attribute):
        return sum(span.attributes.get(attribute, 0) for span in self.get_finished_spans())

    def text(self):
        return "".join(span.to_json() for span in self.get_finished_spans())


@pytest.fixture
def spans(monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    exporter = Spans()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once in a process
    return exporter


def anything(expected, actual):
    return 0.5


def asking(chat, sync=True):
    def agent(models, given):
        return chat.ask(models["solver"], f"marker {given} {KEY}")

    async def agent_async(models, given):
        return await chat.aask(models["solver"], f"marker {given}")

    return problem(agent if sync else agent_async, count=3, eval_fn=anything)


@pytest.mark.parametrize("sync", [True, False])
async def test_a_call_is_under_its_evaluation_under_its_search_under_the_hosts_span(spans, chat, sync):
    with trace.get_tracer("host").start_as_current_span("request") as request:
        results = await search(asking(chat, sync), tenant="acme")
    [whole] = spans.named("search")
    assert whole.parent.span_id == request.get_span_context().span_id
    assert (whole.attributes["rolecast.search_id"], whole.attributes["rolecast.tenant"]) == (results.search_id, "acme")
    evaluations = {span.context.span_id: span for span in spans.named("invoke_agent agent")}
    assert [span.parent.span_id for span in evaluations.values()] == [whole.context.span_id] * 6
    calls = spans.named("chat")
    assert {span.parent.span_id for span in calls} == evaluations.keys()
    for call in calls:
        evaluation = evaluations[call.parent.span_id]
        model = evaluation.attributes["rolecast.models.solver"]
        assert (call.name, call.kind, evaluation.attributes["rolecast.score"]) == (
            f"chat {model}",
            call.kind.CLIENT,
            0.5,
        )
        assert evaluation.start_time <= call.start_time <= call.end_time <= evaluation.end_time
        assert {name: value for name, value in call.attributes.items() if name.startswith("gen_ai.")} == {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": model,
            "gen_ai.response.model": model,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 100,
        }
    assert spans.total("rolecast.spent_usd") == pytest.approx(6 * CALL_USD)
    assert "marker" not in spans.text()


async def test_content_comes_only_when_asked_for_and_without_secrets(spans, chat, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    await search(asking(chat))
    attributes = spans.named("chat a")[0].attributes
    assert json.loads(attributes["gen_ai.input.messages"])[0]["parts"][0]["content"].startswith("marker")
    assert json.loads(attributes["gen_ai.output.messages"])[0]["parts"][0]["content"].startswith("a:marker")
    assert KEY not in spans.text()


async def test_a_cached_reply_uses_no_tokens(spans, chat, tmp_path):
    for fresh in (False, True):
        await search(asking(chat, sync=False), engine={"store": tmp_path / "runs.db"}, fresh=fresh)
    assert len(spans.named("chat")) == 12
    assert spans.total("gen_ai.usage.input_tokens") == spans.total("rolecast.usage.input_tokens") == 6 * 1000


async def test_errors_are_named_and_not_quoted(spans):
    class Refusing(ChatServer):
        async def handle(self, request):
            if "marker 1" in await request.text():
                return web.json_response({"error": {"message": "marker: the prompt is too long"}}, status=400)
            return await super().handle(request)

    with Refusing() as server:
        await search(asking(server))
    failed = [span for span in spans.get_finished_spans() if not span.status.is_ok]
    assert sorted(span.attributes["error.type"] for span in failed) == ["400"] * 2 + ["httpx.HTTPStatusError"] * 2
    assert "marker" not in spans.text()


@pytest.mark.parametrize("package", ["genai.openai", "openai"], ids=["OpenTelemetry's", "OpenLLMetry's"])
def test_tokens_are_counted_once_where_the_host_instruments_its_sdk(monkeypatch, package):
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    printed = subprocess.check_output([sys.executable, "-m", "tests.engine.instrumented", package], cwd=ROOT)
    assert json.loads(printed) == [8 * 1000, 8 * 1000]


async def test_tokens_are_counted_once_under_a_span_that_the_host_made_by_hand(spans, chat):
    def agent(models, given):
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 1000}
        with trace.get_tracer("host").start_as_current_span("own", attributes=attributes):
            return chat.ask(models["solver"], given)

    await search(problem(agent, count=3, eval_fn=anything))
    assert spans.total("gen_ai.usage.input_tokens") == 6 * 1000


async def test_a_commands_calls_are_under_its_evaluation(spans, chat, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{chat.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    script = (
        "import json, os, sys, urllib.request as u;"
        "body = json.dumps(dict(model=sys.argv[1], messages=[dict(role='user', content=sys.argv[2])])).encode();"
        "head = {'authorization': 'Bearer ' + os.environ['OPENAI_API_KEY'], 'content-type': 'application/json'};"
        "u.urlopen(u.Request(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body, head)).read(); print(1)"
    )
    command = rolecast.Command([sys.executable, "-c", script, "{models[solver]}", "{input}"])
    await search(problem(command, count=2, eval_fn=anything))
    evaluations = {span.context.span_id for span in spans.named("invoke_agent")}
    assert {span.parent.span_id for span in spans.named("chat")} == evaluations
    assert len(evaluations) == 4


async def test_calls_that_a_distant_runner_made_get_their_spans_afterwards(spans, chat):
    class Distant(LocalRunner):
        @asynccontextmanager
        async def _open(self, work, meter, threads):
            async with super()._open(work, meter, threads) as evaluation:
                yield lambda assignment: asyncio.create_task(evaluation(assignment), context=contextvars.Context())

    await search(asking(chat), engine={"runner": Distant()})
    evaluations = {span.context.span_id for span in spans.named("invoke_agent")}
    assert {span.parent.span_id for span in spans.named("chat")} == evaluations
    assert spans.total("gen_ai.usage.input_tokens") == 6 * 1000


async def test_a_score_is_a_log_record_of_its_evaluation(spans, monkeypatch):
    exporter = InMemoryLogRecordExporter()
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    monkeypatch.setattr(logs, "get_logger", provider.get_logger)
    await search(problem(models="a", count=1, eval_fn=lambda expected, actual: {"correct": 1, "tone": 0.5}))
    records = [found.log_record for found in exporter.get_finished_logs()]
    [evaluation] = spans.named("invoke_agent")
    assert [(record.event_name, record.span_id, *record.attributes.values()) for record in records] == [
        ("gen_ai.evaluation.result", evaluation.context.span_id, "correct", 1),
        ("gen_ai.evaluation.result", evaluation.context.span_id, "tone", 0.5),
    ]


def test_with_no_tracer_provider_nothing_is_loaded():
    code = """
import asyncio, sys, opentelemetry.trace
from tests.searching import problem, search
assert asyncio.run(search(problem())).evaluations == 20
assert "rolecast.engine.telemetry.search" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
