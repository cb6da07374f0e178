"""Runs the shop's agent under each real tracing SDK, over loopback, and writes what each recorded to a folder.

It is a program, since an instrumentation cannot be taken off again whole. The SDKs of Langfuse and LangSmith send to a
service, which exports the same values under the field names of its own schema; those names are applied here.
"""

import base64
import contextlib
import json
import os
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import openai
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.logs import shop
from tests.loopback import Server

TICKETS = [shop.ticket(number) for number in range(1, 7)]


def write(path, records):
    path.write_text("".join(json.dumps(record, default=str) + "\n" for record in records))


def otlp(spans, batch=3):
    """Export requests of a few spans each, so that they cut through traces as a collector's batches do."""
    for start in range(0, len(spans), batch):
        request = MessageToDict(encode_spans(spans[start : start + batch]), use_integers_for_enums=True)
        for span in (s for r in request["resourceSpans"] for scope in r["scopeSpans"] for s in scope["spans"]):
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:  # OTLP's JSON has them in hex
                span[key] = base64.b64decode(span[key]).hex()
        yield request


def instrumented(client, instrumentor, root=lambda text, output: {}):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrumentor.instrument(tracer_provider=provider)
    for text in TICKETS:
        with provider.get_tracer("shop").start_as_current_span("answer") as span:
            span.set_attributes(root(text, shop.answer(client().chat.completions.create, text)))
    instrumentor.uninstrument()
    return otlp(exporter.get_finished_spans())


def genai(client):
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    return instrumented(client, OpenAIInstrumentor())


def genai_by_default(client):
    from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor

    os.environ.pop("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", None)
    return instrumented(client, OpenAIInstrumentor())


def openllmetry(client):
    from opentelemetry.instrumentation.openai import OpenAIInstrumentor

    return instrumented(client, OpenAIInstrumentor())


def openinference(client):
    from openinference.instrumentation.openai import OpenAIInstrumentor

    def root(text, output):
        return {"openinference.span.kind": "AGENT", "input.value": text, "output.value": output}

    return instrumented(client, OpenAIInstrumentor(), root)


class LangSmithService(Server):
    def __init__(self):
        self.runs = {}

    async def handle(self, request):
        if request.method != "GET":
            run = await request.json()
            self.runs.setdefault(run["id"], {}).update({key: value for key, value in run.items() if value is not None})
        return web.json_response({})


@contextlib.contextmanager
def tracing_to_langsmith():
    import langsmith

    with LangSmithService() as service:
        sink = langsmith.Client(api_url=service.url, api_key="none", auto_batch_tracing=False)
        with langsmith.tracing_context(enabled=True, client=sink):
            yield service.runs


def langsmith(client):
    from langsmith import traceable, wrappers

    create = wrappers.wrap_openai(client()).chat.completions.create

    @traceable
    def answer(text):
        return shop.answer(create, text)

    with tracing_to_langsmith() as runs:
        for text in TICKETS:
            answer(text)
    return runs.values()


def langchain(client):
    """LangSmith again, with messages as LangChain serialises them."""
    from types import SimpleNamespace

    from langchain_core.messages import convert_to_openai_messages
    from langchain_core.tracers.langchain import wait_for_all_tracers
    from langchain_openai import ChatOpenAI
    from langsmith import traceable
    from openai.types.chat import ChatCompletionMessage

    def create(model, messages, tools=None, **settings):
        chat = ChatOpenAI(model=model, base_url=str(client().base_url), api_key="none", **settings)
        reply = (chat.bind_tools(tools) if tools else chat).invoke([{"content": "", **each} for each in messages])
        message = ChatCompletionMessage(**convert_to_openai_messages(reply))
        return SimpleNamespace(choices=[SimpleNamespace(message=message)])

    @traceable
    def answer(text):
        return shop.answer(create, text)

    with tracing_to_langsmith() as runs:
        for text in TICKETS:
            answer(text)
        wait_for_all_tracers()
    return runs.values()


def litellm(client):
    """What LiteLLM hands to its logging callbacks, which write it to buckets and files as it is."""
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    payloads, made = [], []

    class Logger(CustomLogger):
        def log_success_event(self, kwargs, response_obj, start_time, end_time):
            payloads.append(kwargs["standard_logging_object"])

    litellm.callbacks = [Logger()]
    for number, text in enumerate(TICKETS):

        def create(number=number, **request):
            made.append(request)
            address = {"api_base": str(client().base_url), "api_key": "none"}
            return litellm.completion(**request, **address, litellm_trace_id=f"ticket-{number}")

        shop.answer(create, text)
    while len(payloads) < len(made):  # callbacks run on a thread
        time.sleep(0.01)
    return payloads


def langfuse(client):
    """It must come last, since importing it patches the openai SDK for good."""
    import langfuse.openai

    exporter = InMemorySpanExporter()
    address = {"base_url": str(client().base_url), "public_key": "pk", "secret_key": "sk"}
    sdk = langfuse.Langfuse(**address, tracer_provider=TracerProvider(), span_exporter=exporter)

    @langfuse.observe()
    def answer(text):
        return shop.answer(client().chat.completions.create, text)

    for text in TICKETS:
        answer(text)
    sdk.flush()
    return map(observation, exporter.get_finished_spans())


def observation(span):
    def at(nanoseconds):
        return datetime.fromtimestamp(nanoseconds / 1e9, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")

    fields = {key.removeprefix("langfuse.observation."): value for key, value in span.attributes.items()}
    return {
        "id": f"{span.context.span_id:016x}",
        "trace_id": f"{span.context.trace_id:032x}",
        "parent_observation_id": f"{span.parent.span_id:016x}" if span.parent else "",
        "type": fields["type"].upper(),
        "name": span.name,
        "start_time": at(span.start_time),
        "end_time": at(span.end_time),
        "level": "DEFAULT",
        "input": fields.get("input"),
        "output": fields.get("output"),
        "metadata": {key[9:]: value for key, value in fields.items() if key.startswith("metadata.")},
        "provided_model_name": fields.get("model.name", ""),
        "model_parameters": fields.get("model.parameters", ""),
        "usage_details": json.loads(fields.get("usage_details", "{}")),
        "session_id": fields.get("session.id", ""),
    }


if __name__ == "__main__":
    with shop.Provider() as provider, openai.DefaultHttpxClient() as http:
        for name in sys.argv[2:]:
            records = globals()[name](
                lambda: openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none", http_client=http)
            )
            write(Path(sys.argv[1], f"{name}.jsonl"), records)
