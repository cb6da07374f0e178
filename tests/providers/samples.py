"""A request in each format that rolecast reads, and a way to see what rewriting makes of it. Nothing is sent."""

import json
from dataclasses import dataclass

from rolecast import providers
from rolecast.providers import HttpRequest

ENVIRON = {"OPENAI_API_KEY": "for-openai", "ANTHROPIC_API_KEY": "for-anthropic", "GEMINI_API_KEY": "for-gemini"}
USER = {"role": "user", "content": "Hello"}
MESSAGES = [{"role": "system", "content": "Be kind."}, USER]
CONTENTS = {"systemInstruction": {"parts": [{"text": "Be kind."}]}, "contents": [{"parts": [{"text": "Hello"}]}]}
CLAUDE = {"system": "Be kind.", "messages": [USER], "max_tokens": 300}
GEMINI = "https://generativelanguage.googleapis.com/v1beta"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/p/locations/global/publishers"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model"
FORMATS = {
    "chat": ("https://api.openai.com/v1/chat/completions", {"model": "old", "messages": MESSAGES}),
    "responses": (
        "https://api.openai.com/v1/responses",
        {"model": "old", "instructions": "Be kind.", "input": "Hello"},
    ),
    "azure": (
        "https://a.openai.azure.com/openai/deployments/old/chat/completions?api-version=1",
        {"messages": MESSAGES},
    ),
    "messages": ("https://api.anthropic.com/v1/messages", {"model": "old"} | CLAUDE),
    "claude on vertex": (f"{VERTEX}/anthropic/models/old:rawPredict", CLAUDE),
    "gemini": (f"{GEMINI}/models/old:generateContent?key=agents-own", CONTENTS),
    "vertex": (f"{VERTEX}/google/models/old:streamGenerateContent?alt=sse", CONTENTS),
    "interactions": (f"{GEMINI}/interactions", {"model": "old", "system_instruction": "Be kind.", "input": "Hello"}),
    "ollama": ("http://127.0.0.1:11434/api/chat", {"model": "old", "messages": MESSAGES}),
    "generate": ("http://127.0.0.1:11434/api/generate", {"model": "old", "system": "Be kind.", "prompt": "Hello"}),
    "converse": (f"{BEDROCK}/old/converse", {"system": [{"text": "Be kind."}], "messages": [USER]}),
}


def request(kind, *, url=None, headers=None, **more):
    usual_url, body = FORMATS[kind]
    headers = {"authorization": "Bearer agents-own", "content-length": "1"} | (headers or {})
    return HttpRequest("POST", url or usual_url, headers, json.dumps(body | more).encode())


@dataclass
class Sent:
    done: providers.Rewritten

    def __post_init__(self):
        self.url = self.done.request.url
        self.headers = self.done.request.headers
        self.body = json.loads(self.done.request.body)
        self.changes = " | ".join(self.done.changes)


def sent(kind, candidate, *, environ=ENVIRON, **more):
    asked = providers.read(request(kind, **more))
    before = json.dumps(asked.fields)
    done = providers.rewrite(asked, candidate, environ)
    assert json.dumps(asked.fields) == before
    return Sent(done)
