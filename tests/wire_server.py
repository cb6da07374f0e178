"""A simulated provider on loopback that speaks every wire format, streamed or not.

Every answer uses 1,000 input tokens (400 of them read from the cache, where the format can say so) and 100 output
tokens. Offered tools, it first calls the first one with `TOOL_ARGUMENTS`, and then answers with the tool's result.
"""

import asyncio
import base64
import json
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import unquote

from aiohttp import web

from tests.loopback import Server

ANSWER = "It is mild in Paris ☀"
TOOL_ARGUMENTS = {"city": "Paris"}
RATES = {"input_price": 1, "output_price": 2, "cache_read_price": 0.25}
CALL_USD = 0.0009  # 600 fresh, 400 cached and 100 output tokens at RATES
UNCACHED_CALL_USD = 0.0012  # Ollama and embeddings report no cached tokens
EMBEDDING_USD = 0.001

JSON, SSE, NDJSON = "application/json", "text/event-stream", "application/x-ndjson"
AWS = "application/vnd.amazon.eventstream"


@dataclass
class Turn:
    """What the model does: say `text`, or call `tool`."""

    model: str
    text: str = ANSWER
    tool: str | None = None

    @property
    def pieces(self):
        return [] if self.tool else [self.text[:6], self.text[6:]]


def dump(value):
    return json.dumps(value, ensure_ascii=False).encode()


def sse(event, named=False):
    return (f"event: {event['type']}\n".encode() if named else b"") + b"data: " + dump(event) + b"\n\n"


def aws_event(name, payload, kind="event"):
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": JSON}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(dump(payload)), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + dump(payload)
    return frame + struct.pack(">I", zlib.crc32(frame))


def aws_chunk(event):
    return aws_event("chunk", {"bytes": base64.b64encode(dump(event)).decode()})


def chat(turn, stream=False, include_usage=False, legacy=False):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    usage["prompt_tokens_details"] = {"cached_tokens": 400}
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": turn.model}
    call = {
        "id": "call_1",
        "type": "function",
        "function": {"name": turn.tool, "arguments": json.dumps(TOOL_ARGUMENTS)},
    }
    finish = "tool_calls" if turn.tool else "stop"
    if not stream:
        message = {"content": None, "tool_calls": [call]} if turn.tool else {"content": turn.text}
        said = {"text": turn.text} if legacy else {"message": {"role": "assistant", **message}}
        return JSON, [dump(head | {"choices": [{"index": 0, **said, "finish_reason": finish}], "usage": usage})]
    head["object"] = "chat.completion.chunk"

    def chunk(delta, reason=None):
        said = {"text": delta.get("content", "")} if legacy else {"delta": delta}
        choices = [{"index": 0, **said, "finish_reason": reason}]
        return sse(head | {"choices": choices} | ({"usage": None} if include_usage else {}))

    deltas = [{"tool_calls": [{"index": 0, **call}]}] if turn.tool else [{"content": p} for p in turn.pieces]
    frames = [chunk({"role": "assistant", "content": ""}), *map(chunk, deltas), chunk({}, finish)]
    return SSE, [
        *frames,
        *([sse(head | {"choices": [], "usage": usage})] if include_usage else []),
        b"data: [DONE]\n\n",
    ]


def responses(turn, stream=False):
    part = {"type": "output_text", "text": turn.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    if turn.tool:
        item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": turn.tool}
        item["arguments"] = json.dumps(TOOL_ARGUMENTS)
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    usage["input_tokens_details"] = {"cached_tokens": 400, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 30}
    begun = {"id": "resp_1", "object": "response", "created_at": 1, "model": turn.model, "status": "in_progress"}
    begun |= {
        "output": [],
        "usage": None,
        "error": None,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    done = begun | {"status": "completed", "output": [item], "usage": usage}
    if not stream:
        return JSON, [dump(done)]
    at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": begun},
        {
            "type": "response.output_item.added",
            "output_index": 0,
            "item": item if turn.tool else item | {"content": []},
        },
        *([] if turn.tool else [{"type": "response.content_part.added", **at, "part": part | {"text": ""}}]),
        *({"type": "response.output_text.delta", **at, "delta": p, "logprobs": []} for p in turn.pieces),
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": done},
    ]
    return SSE, [sse(event | {"sequence_number": n}, named=True) for n, event in enumerate(events)]


def embeddings(turn):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    usage = {"prompt_tokens": 1000, "total_tokens": 1000}
    return JSON, [dump({"object": "list", "model": turn.model, "data": data, "usage": usage})]


def messages(turn, stream=False, bedrock=False):
    usage = {
        "input_tokens": 600,
        "cache_read_input_tokens": 400,
        "cache_creation_input_tokens": 0,
        "output_tokens": 100,
    }
    use = {"type": "tool_use", "id": "toolu_1", "name": turn.tool, "input": TOOL_ARGUMENTS}
    stop = {"stop_reason": "tool_use" if turn.tool else "end_turn", "stop_sequence": None}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": turn.model}
    if not stream:
        content = [use if turn.tool else {"type": "text", "text": turn.text}]
        return JSON, [dump(head | stop | {"content": content, "usage": usage})]
    deltas = [{"type": "text_delta", "text": piece} for piece in turn.pieces]
    deltas = deltas or [{"type": "input_json_delta", "partial_json": json.dumps(TOOL_ARGUMENTS)}]
    block = use | {"input": {}} if turn.tool else {"type": "text", "text": ""}
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"input_tokens": None, "output_tokens": 100}},
        {"type": "message_stop"},
    ]
    if not bedrock:
        return SSE, [sse(event, named=True) for event in events]
    metrics = {"inputTokenCount": 600, "outputTokenCount": 100, "cacheReadInputTokenCount": 400}
    events[-1]["amazon-bedrock-invocationMetrics"] = metrics
    return AWS, [aws_chunk(event) for event in events]


def gemini(turn, stream=False):
    def event(part, output, **end):
        usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "thoughtsTokenCount": 30}
        usage |= {"candidatesTokenCount": output, "totalTokenCount": 1030 + output}
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, **end}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": turn.model}

    whole = {"functionCall": {"name": turn.tool, "args": TOOL_ARGUMENTS}} if turn.tool else {"text": turn.text}
    if not stream:
        return JSON, [dump(event(whole, 70, finishReason="STOP"))]
    *early, last = [{"text": piece} for piece in turn.pieces] or [whole]
    events = [*(event(part, 20) for part in early), event(last, 70, finishReason="STOP")]
    return SSE, [b"data: " + dump(event) + b"\r\n\r\n" for event in events]


def interaction(turn, stream=False):
    usage = {"total_input_tokens": 1000, "total_cached_tokens": 400, "total_output_tokens": 70}
    head = {"id": "int_1", "model": turn.model}
    done = head | {"status": "completed", "usage": usage | {"total_thought_tokens": 30}}
    if not stream:
        steps = [{"type": "model_output", "content": [{"type": "text", "text": turn.text}]}]
        return JSON, [dump(done | {"steps": steps})]
    events = [
        {"event_type": "interaction.created", "interaction": head | {"status": "in_progress"}},
        *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": p}} for p in turn.pieces),
        {"event_type": "interaction.completed", "interaction": done},
    ]
    return SSE, [sse(event) for event in events]


def ollama(turn, stream=False):
    def line(text, **end):
        said = {"message": {"role": "assistant", "content": text}, "response": text}
        return dump({"model": turn.model, **said, "done": bool(end), **end}) + b"\n"

    counts = {"prompt_eval_count": 1000, "eval_count": 100}
    return (NDJSON, [*map(line, turn.pieces), line("", **counts)]) if stream else (JSON, [line(turn.text, **counts)])


def converse(turn, stream=False):
    usage = {"inputTokens": 600, "outputTokens": 100, "totalTokens": 1100, "cacheReadInputTokens": 400}
    end = {"usage": usage, "metrics": {"latencyMs": 1}}
    stop = {"stopReason": "tool_use" if turn.tool else "end_turn"}
    use = {"toolUseId": "tooluse_1", "name": turn.tool}
    if not stream:
        block = {"toolUse": use | {"input": TOOL_ARGUMENTS}} if turn.tool else {"text": turn.text}
        return JSON, [dump({"output": {"message": {"role": "assistant", "content": [block]}}} | stop | end)]
    at = {"contentBlockIndex": 0}
    deltas = [{"text": piece} for piece in turn.pieces] or [{"toolUse": {"input": json.dumps(TOOL_ARGUMENTS)}}]
    return AWS, [
        aws_event("messageStart", {"role": "assistant"}),
        *([aws_event("contentBlockStart", at | {"start": {"toolUse": use}})] if turn.tool else []),
        *(aws_event("contentBlockDelta", at | {"delta": delta}) for delta in deltas),
        aws_event("contentBlockStop", at),
        aws_event("messageStop", stop),
        aws_event("metadata", end),
    ]


def _walk(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _walk(inner)


def _turn(model, body):
    for node in _walk(body):
        if node.get("role") == "tool" or node.get("type") in ("tool_result", "function_call_output"):
            result = node.get("content") or node.get("output")
            return Turn(model, result if isinstance(result, str) else result[0]["text"])
        if "toolResult" in node:
            return Turn(model, node["toolResult"]["content"][0]["text"])
        if result := node.get("functionResponse") or node.get("function_response"):
            return Turn(model, str(*result["response"].values()))
    names = (node["name"] for node in _walk([body.get("tools"), body.get("toolConfig")]) if "name" in node)
    return Turn(model, tool=next(names, None))


def answer(path, body, deployments=None):
    """The content type and the frames of the reply to an LLM call, or `None` if `path` is no provider's."""
    stream = bool(body.get("stream"))
    *_, parent, last = [unquote(part) for part in path.split("/")]
    name, _, verb = last.rpartition(":")
    model = body.get("model")
    if "/deployments/" in path:
        model = deployments[path.split("/deployments/")[1].split("/")[0]]
    if last == "completions":
        include_usage = (body.get("stream_options") or {}).get("include_usage", False)
        return chat(_turn(model, body), stream, include_usage, legacy=parent != "chat")
    if last == "responses":
        return responses(_turn(model, body), stream)
    if last == "embeddings":
        return embeddings(Turn(model))
    if last == "messages" or verb in ("rawPredict", "streamRawPredict"):
        return messages(_turn(model or name, body), stream)
    if verb in ("generateContent", "streamGenerateContent"):
        return gemini(_turn(name, body), verb != "generateContent")
    if last == "interactions":
        return interaction(Turn(model), stream)
    if parent == "api":
        return ollama(Turn(model), body.get("stream", True))
    if last.startswith("converse"):
        return converse(_turn(parent, body), last.endswith("stream"))
    if last.startswith("invoke"):
        return messages(_turn(parent, body), last.endswith("stream"), bedrock=True)
    return None


@dataclass
class Seen:
    path: str
    headers: dict
    body: bytes


class ProviderServer(Server):
    """`requests` lists the LLM calls received, and `tool_requests` everything under /tool/.

    `script` holds replies to give first, each `(status, headers, frames)`; a frame of `None` drops the connection.
    `deployments` maps Azure's aliases to models. With `gate`, a `threading.Event`, a stream waits for it before its
    last frame; `pause_s` spaces frames out. A tool's request gets `tool_status` and `ANSWER`.
    """

    def __init__(self, *, gzip=False):
        self.requests = []
        self.tool_requests = []
        self.tool_status = 200
        self.script = []
        self.deployments = {}
        self.gate = None
        self.pause_s = 0
        self.gzip = gzip

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.raw_path, headers, await request.read())
        if request.path.startswith("/tool/"):
            self.tool_requests.append(seen)
            return web.Response(status=self.tool_status, text=ANSWER)
        reply = answer(request.rel_url.raw_path, json.loads(seen.body or b"{}"), self.deployments)
        if reply is None:
            raise web.HTTPNotFound
        self.requests.append(seen)
        status, headers, frames = self.script.pop(0) if self.script else (200, {"content-type": reply[0]}, reply[1])
        whole = len(frames) == 1
        kind = web.Response if whole and frames[0] is not None else web.StreamResponse
        response = kind(status=status, headers={"x-request-id": "req_1", "content-type": JSON} | headers)
        if self.gzip:
            response.enable_compression(web.ContentCoding.gzip)
        if kind is web.Response:
            response.body = frames[0]
            return response
        await response.prepare(request)
        for n, frame in enumerate(frames, 1):
            while n == len(frames) and self.gate and not self.gate.is_set():
                await asyncio.sleep(0.005)
            if frame is None:
                request.transport.close()
                break
            with suppress(ConnectionError):  # the agent has stopped reading
                await response.write(frame)
            await asyncio.sleep(self.pause_s)
        return response
