"""A search under a real instrumentation of the openai SDK. It is a program, since none can be taken off again whole."""

import asyncio
import importlib
import json
import sys

import openai
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.searching import problem, search
from tests.wire_server import ProviderServer

exporter = InMemorySpanExporter()
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
importlib.import_module(f"opentelemetry.instrumentation.{sys.argv[1]}").OpenAIInstrumentor().instrument()

with ProviderServer() as server, openai.OpenAI(base_url=f"{server.url}/v1", api_key="none") as client:

    def agent(models, given):
        options = {"stream": True, "stream_options": {"include_usage": True}} if given % 2 else {}
        messages = [{"role": "user", "content": str(given)}]
        return len(list(client.chat.completions.create(model=models["solver"], messages=messages, **options)))

    asyncio.run(search(problem(agent, count=4)))

names = "gen_ai.usage.input_tokens", "rolecast.usage.input_tokens"
print(json.dumps([sum(span.attributes.get(name, 0) for span in exporter.get_finished_spans()) for name in names]))
