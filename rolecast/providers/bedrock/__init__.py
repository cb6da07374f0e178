"""Amazon Bedrock: Converse, and InvokeModel, whose body is in the format of the model's maker.

A request can be edited only if it carries an API key in place of a signature.
"""

from __future__ import annotations

import re

from rolecast.providers.anthropic import MESSAGES
from rolecast.providers.bedrock import editing, replies, requests
from rolecast.providers.fields import Json, count, mapping
from rolecast.providers.request import ApiUrl, HttpRequest, ModelRequest, WireFormat

PATH = re.compile(r"/model/(?P<model>[^/]+|arn[:%].+)/(?P<api>converse(?:-stream)?|invoke(?:-with-response-stream)?)$")

CONVERSE = WireFormat(
    "converse",
    "Bedrock's Converse",
    requests.read_converse,
    requests.read_tools,
    replies.ConverseReader,
    editing.ConverseEditor(),
    system_at=("system",),
    tools_at=("toolConfig",),
)
INVOKE = WireFormat(
    "invoke",
    "Bedrock's InvokeModel",
    requests.read_invoke,
    requests.read_tools,
    replies.InvokeReader,
    editing.InvokeEditor(),
    turns_at=("messages", "prompt", "inputText"),
    tools_at=("toolConfig", "tools", "functions"),
)

_LIMITS = ("maxTokens", "max_tokens", "max_completion_tokens", "max_new_tokens", "max_gen_len", "maxTokenCount")


def recognise(request: HttpRequest, url: ApiUrl, body: Json) -> ModelRequest | None:
    """The call that a request to `PATH` makes, or `None` if its body does not fit."""
    api, model = url.found["api"], url.model or ""
    has_messages, has_prompt = isinstance(body.get("messages"), list), "prompt" in body or "inputText" in body
    for_bedrock = "bedrock" in url.host or "/bedrock/aws4_request" in request.headers.get("authorization", "")
    # Behind a gateway only the body tells a call from a tool's request to some other model server.
    by_id = "." in model or model.startswith("arn:")
    if not (for_bedrock or has_messages or (by_id and has_prompt)):
        return None
    converses = api.startswith("converse")
    limits = body | mapping(body.get("inferenceConfig")) | mapping(body.get("textGenerationConfig"))
    return ModelRequest(
        request,
        url,
        CONVERSE if converses else MESSAGES if has_messages and "anthropic_version" in body else INVOKE,
        body,
        "bedrock",
        model,
        wants_text=has_messages or (has_prompt and not converses and "embed" not in model),
        streamed=api.endswith("stream"),
        stateful=":prompt/" in model,
        output_limit=0 if "embed" in model else count(limits, *_LIMITS),
        service_tier=replies.tier_in(body, request.headers),
        own_reader=None if converses else replies.InvokeReader,
    )
