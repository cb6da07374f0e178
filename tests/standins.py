"""Simulated OpenAI, Anthropic and Gemini on loopback, each of which refuses what the real one is documented to refuse.

The rules are written out here by model, and share nothing with rolecast's own. Offered tools, a model calls the first
once for each of `CITIES`, and then answers with the results. Asked for a schema, it answers `STRUCTURED`. Every reply
uses the tokens of `tests.wire_server`, and so costs its `CALL_USD` at its `RATES`.
"""

import hashlib
import itertools
import json
import re
from contextlib import ExitStack
from dataclasses import dataclass

from aiohttp import web

from tests.loopback import Server
from tests.wire_server import ANSWER, SSE, dump, sse

CITIES = ("Paris", "Łódź")
STRUCTURED = {"city": "Paris", "degrees": 18}
KEYS = {
    "openai": "sk-standin-openai-0123456789",
    "anthropic": "sk-ant-standin-0123456789",
    "gemini": "standin-g-012345",
}


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def refuse_if(condition, message, status=400):
    if condition:
        raise Refused(message, status)


def only(fields, allowed, where="request"):
    unknown = sorted(set(fields) - set(allowed.split()))
    refuse_if(unknown, f"Unknown fields in the {where}: {unknown}")


def schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for one in [*inner, *filter(None, [schema.get("items")])]:
        yield from schemas_in(one)


def top_level_unions(schema):
    return sorted({"anyOf", "oneOf", "allOf"} & set(schema))


def refers_to_itself(schema, root=None, inside=("#",)):
    root = root or schema
    for node in schemas_in({key: value for key, value in schema.items() if key != "$defs"}):
        if (ref := node.get("$ref")) and (
            ref in inside or refers_to_itself(root["$defs"][ref.rpartition("/")[2]], root, (*inside, ref))
        ):
            return True
    return False


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def signature(*signed):
    """As long as a real one, and checked without keeping state."""
    return hashlib.sha256(dump(signed)).hexdigest() * 12


@dataclass
class Seen:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


@dataclass
class Said:
    text: str = ""
    tool: str | None = None

    @classmethod
    def of(cls, tools, results, structured):
        if tools and not results:
            return cls("Let me look.", tools[0])
        return cls(json.dumps(STRUCTURED) if structured else "; ".join(results) or ANSWER)

    @property
    def arguments(self):
        return [{"city": city} for city in CITIES] if self.tool else []


class Standin(Server):
    """`requests` lists all that came, `refusals` why some were refused. `script` holds `(status, type, body)`s."""

    name = None
    MODELS = ()
    MORE_MODELS = ()  # known too, but left out of the tests that try every model

    @property
    def models(self):
        return dict(self.MODELS + self.MORE_MODELS)

    def __init__(self):
        self.requests = []
        self.refusals = []
        self.script = []

    async def handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        seen = Seen(request.raw_path, headers, await request.read())
        self.requests.append(seen)
        if self.script:
            status, content_type, body = self.script.pop(0)
            return web.Response(status=status, content_type=content_type, body=body)
        try:
            refuse_if(self.key(headers) != KEYS[self.name], "The API key is not valid.", 401)
            reply = self.answer(seen)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return web.json_response(self.error(refusal), status=refusal.status)
        if isinstance(reply, dict):
            return web.json_response(reply)
        response = web.StreamResponse(headers={"content-type": SSE})
        await response.prepare(request)
        for frame in reply:
            await response.write(frame)
        return response


class OpenAI(Standin):
    name = "openai"
    # The efforts that each takes, the first being its default.
    MODELS = (
        ("gpt-4o", ()),
        ("gpt-4.1-nano", ()),
        ("o4-mini", ("medium", "low", "high")),
        ("gpt-5-mini", ("medium", "minimal", "low", "high")),
        ("gpt-5-codex", ("medium", "low", "high")),
        ("gpt-5.1", ("none", "low", "medium", "high")),
        ("gpt-5.5", ("medium", "none", "low", "high", "xhigh")),
    )
    MORE_MODELS = (("gpt-6-luna", ("medium", "none", "low", "high", "xhigh", "max")),)
    TIERS = {"flex": ("o4-mini", "gpt-5-mini", "gpt-5.1", "gpt-5.5", "gpt-6-luna"), "ultrafast": ()}  # noqa: RUF012
    RETENTIONS = {  # noqa: RUF012
        "24h": ("gpt-5-codex", "gpt-5.1", "gpt-5.5", "gpt-6-luna"),
        "in_memory": ("gpt-4o", "gpt-4.1-nano", "o4-mini", "gpt-5-mini", "gpt-5-codex", "gpt-5.1"),
    }

    def key(self, headers):
        return headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, refusal):
        return {"error": {"message": str(refusal), "type": "invalid_request_error", "param": None, "code": None}}

    def answer(self, seen):
        refuse_if(seen.path not in ("/v1/chat/completions", "/v1/responses"), "Unknown URL.", 404)
        return self._chat(seen.body) if seen.path.endswith("completions") else self._responses(seen.body)

    def _thinks(self, body, effort):
        efforts = self.models.get(body["model"])
        refuse_if(efforts is None, f"The model {body['model']} does not exist.", 404)
        refuse_if(effort is not None and effort not in efforts, f"Unsupported effort: {effort}")
        thinks = bool(efforts) and (effort or efforts[0]) != "none"
        for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty", "logprobs", "logit_bias"):
            refuse_if(thinks and name in body, f"Unsupported parameter: {name}")
        for name in ("max_tokens", "stop"):
            refuse_if(efforts and name in body, f"Unsupported parameter: {name}")
        for name, takers in (("service_tier", self.TIERS), ("prompt_cache_retention", self.RETENTIONS)):
            refuse_if(body["model"] not in takers.get(body.get(name), self.models), f"Unsupported value: {name}")
        marked = "prompt_cache_breakpoint" in json.dumps(body)
        refuse_if(marked and body["model"] != "gpt-6-luna", "Unknown parameter: prompt_cache_breakpoint")
        return thinks

    def _check_name(self, name):
        refuse_if(not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name), "Invalid 'tools[0].function.name': string too long.")

    def _check_schema(self, fields, name):
        if name == "parameters":
            self._check_name(fields["name"])
            refuse_if(top_level_unions(fields[name]), "The schema may not have oneOf, anyOf or allOf at the top level.")
        for node in schemas_in(fields[name]):
            refuse_if(node.get("type") == "array" and "items" not in node, "An array schema is missing items.")
            if fields.get("strict") and node.get("type") == "object":
                refuse_if(node.get("additionalProperties") is not False, "additionalProperties must be false.")
                refuse_if(set(node.get("required", ())) != set(node["properties"]), "Every property must be required.")

    def _chat(self, body):
        only(
            body,
            "model messages tools tool_choice parallel_tool_calls response_format reasoning_effort temperature top_p "
            "max_tokens max_completion_tokens stop seed frequency_penalty presence_penalty stream stream_options user "
            "n logprobs top_logprobs logit_bias verbosity metadata store service_tier prompt_cache_key "
            "prompt_cache_retention",
        )
        thinks = self._thinks(body, body.get("reasoning_effort"))
        refuse_if(body["model"].endswith("codex"), "This model is only supported in v1/responses.", 404)
        needs_responses = thinks and body["model"] in ("gpt-5.5", "gpt-6-luna") and "tools" in body
        refuse_if(needs_responses, "Use /v1/responses for function tools.")
        refuse_if(body.get("reasoning_effort") == "max", "Unsupported value: reasoning_effort max")
        refuse_if("stream_options" in body and not body.get("stream"), "stream_options needs stream.")
        refuse_if(len(body.get("stop", ())) > 4, "stop is too long.")
        tools = [tool["function"] for tool in body.get("tools", ())]
        for tool in tools:
            self._check_schema(tool, "parameters")
        if wanted := body.get("response_format", {}).get("json_schema"):
            self._check_schema(wanted, "schema")
        waiting, results = set(), []
        for message in body["messages"]:
            if message["role"] == "tool":
                refuse_if(message["tool_call_id"] not in waiting, "A tool message must answer a call.")
                refuse_if(not isinstance(message["content"], str), "A tool message takes text alone.")
                waiting.remove(message["tool_call_id"])
                results.append(message["content"])
                continue
            refuse_if(waiting, "Each tool call must be answered.")
            waiting = {call["id"] for call in message.get("tool_calls") or ()}
            for call in message.get("tool_calls") or ():
                self._check_name(call["function"]["name"])
            refuse_if(any(len(call_id) > 40 for call_id in waiting), "A tool call's id is too long.")
        said = Said.of([tool["name"] for tool in tools], results, "response_format" in body)
        return self._chat_reply(body, said)

    def _chat_reply(self, body, said):
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": body["model"]}
        usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
        usage["prompt_tokens_details"] = {"cached_tokens": 400}
        calls = [
            {"id": f"call_{i}", "type": "function", "function": {"name": said.tool, "arguments": json.dumps(given)}}
            for i, given in enumerate(said.arguments)
        ]
        finish = "tool_calls" if calls else "stop"
        if not body.get("stream"):
            message = {"role": "assistant", "content": said.text} | ({"tool_calls": calls} if calls else {})
            return head | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}
        deltas = [{"role": "assistant"}, *({"content": piece} for piece in halves(said.text))]
        for i, call in enumerate(calls):
            deltas.append({"tool_calls": [call | {"index": i, "function": {"name": said.tool, "arguments": ""}}]})
            pieces = halves(call["function"]["arguments"])
            deltas += [{"tool_calls": [{"index": i, "function": {"arguments": piece}}]} for piece in pieces]
        head["object"] = "chat.completion.chunk"
        choices = [{"index": 0, "delta": delta, "finish_reason": None if delta else finish} for delta in [*deltas, {}]]
        chunks = [head | {"choices": [choice]} for choice in choices]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": usage})
        return [*map(sse, chunks), b"data: [DONE]\n\n"]

    def _responses(self, body):
        only(
            body,
            "model input instructions tools tool_choice parallel_tool_calls text reasoning temperature top_p "
            "max_output_tokens stream store include user metadata truncation service_tier prompt_cache_key "
            "prompt_cache_retention",
        )
        thinks = self._thinks(body, body.get("reasoning", {}).get("effort"))
        refuse_if(body.get("max_output_tokens", 16) < 16, "max_output_tokens must be at least 16.")
        refuse_if(body.get("include") and not self.models[body["model"]], "No encrypted content on this model.")
        for tool in body.get("tools", ()):
            self._check_schema(tool, "parameters")
        if (wanted := body.get("text", {}).get("format")) and "schema" in wanted:
            self._check_schema(wanted, "schema")
        items = body["input"] if isinstance(body["input"], list) else []
        if body.get("reasoning", {}).get("context") == "all_turns":
            refuse_if(body["model"] != "gpt-5.5", "Unsupported value: reasoning.context")
        for item, following in itertools.pairwise([*items, {}]):
            if item.get("type") == "reasoning":
                refuse_if(not self.models[body["model"]], "Reasoning items are only for a reasoning model.")
                refuse_if("id" not in following, "Reasoning was provided without its required following item.")
            stored = body.get("store", True) or item.get("encrypted_content") == signature(body["model"])
            refuse_if(item.get("type") == "reasoning" and not stored, "Items are not persisted without store.", 404)
        called = [item["call_id"] for item in items if item.get("type") == "function_call"]
        outputs = [item for item in items if item.get("type") == "function_call_output"]
        refuse_if(sorted(called) != sorted(item["call_id"] for item in outputs), "Each call needs its output.")
        tools = [tool["name"] for tool in body.get("tools", ())]
        return self._response(body, Said.of(tools, [str(item["output"]) for item in outputs], wanted), thinks)

    def _response(self, body, said, thinks):
        part = {"type": "output_text", "text": said.text, "annotations": []}
        sealed = signature(body["model"]) if body.get("include") else None
        items = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed}] * thinks
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]})
        for i, given in enumerate(said.arguments):
            call = {"id": f"fc_{i}", "call_id": f"call_{i}", "name": said.tool, "arguments": json.dumps(given)}
            items.append({"type": "function_call"} | call)
        usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
        usage["input_tokens_details"] = {"cached_tokens": 400, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 30}
        begun = {"id": "resp_1", "object": "response", "created_at": 1, "model": body["model"], "output": []}
        begun |= {
            "status": "in_progress",
            "error": None,
            "text": body.get("text", {"format": {"type": "text"}}),
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }
        done = begun | {"status": "completed", "output": items, "usage": usage}
        if not body.get("stream"):
            return done
        events = [("created", {"response": begun})]
        for index, item in enumerate(items):
            at = {"item_id": item["id"], "output_index": index, "content_index": 0}
            is_text = item["type"] == "message"
            events.append(("output_item.added", at | {"item": item | {"content": []} if is_text else item}))
            if is_text:
                events.append(("content_part.added", at | {"part": part | {"text": ""}}))
                events += [("output_text.delta", at | {"delta": p, "logprobs": []}) for p in halves(said.text)]
            events.append(("output_item.done", at | {"item": item}))
        events.append(("completed", {"response": done}))
        numbered = ({"type": f"response.{kind}", "sequence_number": n} | more for n, (kind, more) in enumerate(events))
        return [sse(event, named=True) for event in numbered]


class Anthropic(Standin):
    name = "anthropic"
    # The types of thinking that each takes, the first being its default.
    MODELS = (
        ("claude-haiku-4-5", ("disabled", "enabled")),
        ("claude-sonnet-4-6", ("disabled", "enabled", "adaptive")),
        ("claude-opus-4-7", ("disabled", "adaptive")),
        ("claude-sonnet-5-5", ("adaptive",)),
    )
    MORE_MODELS = (("claude-opus-5-5", ("adaptive",)), ("claude-opus-5-6", ("adaptive",)))

    def key(self, headers):
        return headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")

    def error(self, refusal):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": str(refusal)}}

    def answer(self, seen):
        body = seen.body
        refuse_if(seen.path.partition("?")[0] != "/v1/messages", "Not found.", 404)
        refuse_if("anthropic-version" not in seen.headers, "anthropic-version: header is required")
        only(
            body,
            "model messages system max_tokens temperature top_p top_k stop_sequences tools tool_choice thinking "
            "output_config stream metadata cache_control speed",
        )
        sampling = {"temperature", "top_p", "top_k"} & set(body)
        refuse_if(sampling and seen.headers["anthropic-version"] >= "2026-10-21", "This version has no sampling.")
        refuse_if(json.dumps(body).count('"cache_control"') > 4, "A maximum of 4 blocks with cache_control.")
        thinking = self._check_settings(body)
        results = self._check_messages(body, thinking)
        wanted = body.get("output_config", {}).get("format")
        strict = [tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")]
        strict += [wanted["schema"]] if wanted else []
        nodes = [node for schema in strict for node in schemas_in(schema)]
        refuse_if(any(map(refers_to_itself, strict)), "Recursive schemas are not supported.")
        unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes)
        optional = sum(len(set(node.get("properties", ())) - set(node.get("required", ()))) for node in nodes)
        refuse_if((unions > 16 or optional > 24) and "5-6" not in body["model"], "Schemas have too many parameters.")
        for node in nodes:
            only(
                node,
                "type title description enum const properties required additionalProperties items anyOf $ref $defs",
            )
            refuse_if(node.get("type") == "object" and node.get("additionalProperties") is not False, "Object is open.")
        refuse_if(results and "tools" not in body, "Requests which include tool_result blocks must define tools.")
        for tool in body.get("tools", ()):
            only(tool, "type name description input_schema strict cache_control", "tool")
            refuse_if(top_level_unions(tool.get("input_schema", ())), "No union at the top level.")
        return self._reply(body, Said.of([tool["name"] for tool in body.get("tools", ())], results, wanted), thinking)

    def _check_settings(self, body):
        model = body["model"]
        kinds = self.models.get(model)
        refuse_if(kinds is None, f"model: {model}", 404)
        refuse_if("max_tokens" not in body, "max_tokens: Field required")
        refuse_if(body["max_tokens"] > (64_000 if "haiku" in model else 128_000), "max_tokens is above the maximum.")
        thinking = body.get("thinking", {}).get("type", kinds[0])
        refuse_if(thinking not in kinds, f"thinking.type.{thinking} is not supported for this model.")
        if thinking == "enabled":
            refuse_if(not 1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "Bad budget_tokens.")
        if effort := body.get("output_config", {}).get("effort"):
            efforts = ("low", "medium", "high", "max", *(() if "4-6" in model else ["xhigh"]))
            refuse_if("haiku" in model or effort not in efforts, f"This model does not support the effort {effort}.")
        sampling = {"temperature", "top_p", "top_k"} & set(body)
        refuse_if(sampling and (thinking != "disabled" or "enabled" not in kinds), f"{sampling} may not be set.")
        refuse_if({"temperature", "top_p"} <= sampling, "temperature and top_p cannot both be specified.")
        refuse_if(body.get("speed") == "fast" and model != "claude-opus-5-5", "This model has no fast mode.")
        refuse_if(body.get("temperature", 0) > 1, "temperature: range is 0 to 1")
        refuse_if(any(not stop.strip() for stop in body.get("stop_sequences", ())), "A stop sequence is blank.")
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        refuse_if(forced and (thinking == "enabled" or "5-5" in model), "tool_choice may not force tool use here.")
        return thinking

    def _check_messages(self, body, thinking):
        messages = body["messages"]
        refuse_if(not messages, "At least one message is required.")
        prefill = messages[-1]["role"] == "assistant"
        refuse_if(prefill and ("haiku" not in body["model"] or thinking != "disabled"), "No assistant prefill.")
        ids = [block["id"] for block in self.blocks(body) if block.get("type") == "tool_use"]
        refuse_if(len(set(ids)) < len(ids), "tool_use ids must be unique.")
        waiting, results = [], []
        for position, message in enumerate(messages):
            refuse_if(message["role"] not in ("user", "assistant"), f"Unexpected role {message['role']}")
            content = message["content"]
            blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
            refuse_if(not blocks or any(not b.get("text", "x").strip() for b in blocks), "Content must be non-empty.")
            answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            refuse_if(sorted(waiting) != sorted(map(str, answered)), "tool_result blocks must come first.")
            results += [str(block["content"]) for block in blocks if block["type"] == "tool_result"]
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            refuse_if(not all(re.fullmatch(r"[a-zA-Z0-9_-]+", call_id) for call_id in waiting), "Bad tool_use.id")
            refuse_if(waiting and thinking == "enabled" and blocks[0]["type"] != "thinking", "Expected thinking.")
            for block in blocks:
                if block["type"] == "thinking":
                    expected = self._signature(body, messages[:position], block["thinking"])
                    refuse_if(block["signature"] != expected, "Invalid signature in thinking, or the prefix changed.")
                    refuse_if("cache_control" in block, "A thinking block cannot have cache_control.")
        return results

    def _signature(self, body, earlier, thought):
        """From 5.5 on, thinking is bound to all that came before it."""
        if "-5-" not in body["model"]:
            return signature(thought)
        return signature(thought, self.blocks(body | {"messages": earlier}, markers=False))

    @staticmethod
    def blocks(body, markers=True):
        """The prompt, in the order in which Claude reads it."""
        contents = [body.get("tools", []), body.get("system", []), *(one["content"] for one in body["messages"])]
        lists = [[{"type": "text", "text": one}] if isinstance(one, str) else one for one in contents]
        return [
            {k: block[k] for k in sorted(block) if markers or k != "cache_control"} for one in lists for block in one
        ]

    def usage(self, body):
        return {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100}

    def _reply(self, body, said, thinking):
        thought = "The user wants to know."
        signed = self._signature(body, body["messages"], thought)
        blocks = [{"type": "thinking", "thinking": thought, "signature": signed}] * (thinking != "disabled")
        blocks.append({"type": "text", "text": said.text})
        for i, given in enumerate(said.arguments):
            blocks.append({"type": "tool_use", "id": f"toolu_{i}", "name": said.tool, "input": given})
        usage = self.usage(body)
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        stop = {"stop_reason": "tool_use" if said.tool else "end_turn", "stop_sequence": None}
        if not body.get("stream"):
            return head | stop | {"content": blocks, "usage": usage}
        events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
        for index, block in enumerate(blocks):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in halves(json.dumps(block["input"]))]
            else:
                empty = {name: "" for name in block if name != "type"}
                deltas = [{"type": f"{block['type']}_delta", block["type"]: p} for p in halves(block[block["type"]])]
                deltas += [{"type": "signature_delta", "signature": signed}] * ("signature" in block)
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
        events += [{"type": "message_delta", "delta": stop, "usage": {"output_tokens": 100}}, {"type": "message_stop"}]
        return [sse(event, named=True) for event in events]


class Gemini(Standin):
    name = "gemini"
    # The levels of thinking that each takes, or the budgets.
    MODELS = (
        ("gemini-2.5-flash", range(-1, 24_577)),
        ("gemini-2.5-pro", (-1, *range(128, 32_769))),
        ("gemini-3-flash-preview", ("minimal", "low", "medium", "high")),
        ("gemini-3.1-pro-preview", ("low", "medium", "high")),
    )
    SKIP = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="

    def key(self, headers):
        return headers.get("x-goog-api-key")

    def error(self, refusal):
        return {"error": {"code": refusal.status, "message": str(refusal), "status": "INVALID_ARGUMENT"}}

    def answer(self, seen):
        body = seen.body
        found = re.fullmatch(r"/v1(?:beta)?/models/(.+):(generateContent|streamGenerateContent\?alt=sse)", seen.path)
        refuse_if(not found or found[1] not in self.models, "The model is not found.", 404)
        model = found[1]
        only(body, "contents systemInstruction tools toolConfig generationConfig")
        config = body.get("generationConfig", {})
        only(
            config,
            "temperature topP topK maxOutputTokens stopSequences thinkingConfig responseMimeType responseJsonSchema",
            "generationConfig",
        )
        refuse_if(len(config.get("stopSequences", ())) > 5, "At most 5 stop sequences.")
        thinking = config.get("thinkingConfig", {})
        only(thinking, "thinkingBudget thinking_budget" if "2.5" in model else "thinkingLevel thinking_level", "config")
        refuse_if(any(value not in self.models[model] for value in thinking.values()), "Unsupported thinking.")
        structured = config.get("responseMimeType") == "application/json"
        refuse_if(
            structured and "tools" in body and "2.5" in model, "Function calling with a JSON reply is unsupported."
        )
        declared = [one for tool in body.get("tools", ()) for one in tool["functionDeclarations"]]
        for one in declared:
            only(one, "name description parameters parametersJsonSchema parameters_json_schema response_json_schema")
        results = self._check_contents(body["contents"], model)
        return self._reply(model, Said.of([one["name"] for one in declared], results, structured), "stream" in found[2])

    def _check_contents(self, contents, model):
        refuse_if(not contents or contents[-1]["role"] != "user", "The last turn must be the user's.")
        waiting, results = [], []
        for content in contents:
            parts = content["parts"]
            refuse_if(content["role"] not in ("user", "model"), "Please use a valid role: user, model.")
            refuse_if(not parts or any(part.get("text") == "" for part in parts), "A part is empty.")
            answers = [part["functionResponse"] for part in parts if "functionResponse" in part]
            refuse_if([answer["name"] for answer in answers] != waiting, "Each function call needs one response.")
            results += [str(*answer["response"].values()) for answer in answers]
            calls = [part for part in parts if "functionCall" in part]
            waiting = [call["functionCall"]["name"] for call in calls]
            if calls and "gemini-3" in model:
                good = (signature(model, calls[0]["functionCall"]["args"]), self.SKIP)
                refuse_if(calls[0].get("thoughtSignature") not in good, "Function call is missing a thought_signature.")
        return results

    def _reply(self, model, said, streamed):
        def event(parts, **end):
            usage = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "thoughtsTokenCount": 30}
            usage |= {"candidatesTokenCount": 70 if end else 20, "totalTokenCount": 1100 if end else 1050}
            candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **end}
            return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}

        calls = [{"functionCall": {"name": said.tool, "args": given}} for given in said.arguments]
        if calls:
            calls[0]["thoughtSignature"] = signature(model, said.arguments[0])
        if not streamed:
            return event([{"text": said.text}, *calls], finishReason="STOP")
        events = [event([part]) for part in [*({"text": piece} for piece in halves(said.text)), *calls]]
        events.append(event([{"text": ""}], finishReason="STOP"))
        return [b"data: " + dump(one) + b"\r\n\r\n" for one in events]


class CachingAnthropic(Anthropic):
    """Caches as Anthropic documents: a marker writes its prefix, and finds one that ends up to 20 blocks before it.

    A token is four characters, and nothing expires. `input_cost` is in uncached tokens.
    """

    LEAST = {"claude-haiku-4-5": 4096, "claude-sonnet-4-6": 1024, "claude-sonnet-5-5": 512}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.cached = set()
        self.input_cost = 0

    def usage(self, body):
        plain = [dump(block) for block in self.blocks(body, markers=False)]
        prefixes = list(itertools.accumulate(plain, lambda before, block: hash((before, block)), initial=0))[1:]
        sizes = list(itertools.accumulate(len(block) // 4 for block in plain))
        marked = [i for i, block in enumerate(self.blocks(body)) if "cache_control" in block]
        marked = [i for i in marked if sizes[i] >= self.LEAST[body["model"]]]
        hits = [sizes[j] for i in marked for j in range(max(0, i - 19), i + 1) if prefixes[j] in self.cached]
        read = max(hits, default=0)
        written = max((sizes[i] for i in marked), default=0) - read
        self.cached.update(prefixes[i] for i in marked)
        fresh = sizes[-1] - read - written
        self.input_cost += fresh + 1.25 * written + 0.1 * read
        counts = {"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        return counts | {"output_tokens": 100}


class Compatible(OpenAI):
    """Other makers' hosts of Chat Completions, told apart by the model.

    `thinker` gives `reasoning_content`, and wants it back with its tool calls, as DeepSeek does. `magistral-small`
    gives content as a list of chunks, and takes only ids of nine letters and digits, as Mistral does.
    """

    REASONING = "I should look that up."

    def key(self, headers):
        return KEYS[self.name]

    def answer(self, seen):
        body = seen.body
        thinker = body["model"] != "magistral-small"
        for message in body["messages"]:
            ids = [call["id"] for call in message.get("tool_calls") or ()]
            refuse_if(
                ids and thinker and message.get("reasoning_content") != self.REASONING, "Missing reasoning_content."
            )
            refuse_if(not thinker and "reasoning_content" in message, "Extra inputs are not permitted.")
            for call_id in filter(None, [*ids, message.get("tool_call_id")]):
                refuse_if(not thinker and not re.fullmatch("[a-zA-Z0-9]{9}", call_id), "A call id must be 9 long.")
        reply = self._chat(body | {"model": "gpt-4o"})
        events = [reply] if isinstance(reply, dict) else [json.loads(frame[5:]) for frame in reply[:-1]]
        for position, event in enumerate(events):
            for said in (choice.get("message") or choice["delta"] for choice in event["choices"]):
                if thinker and position == 0:
                    said["reasoning_content"] = self.REASONING
                elif not thinker:
                    thought = [{"type": "thinking", "thinking": [{"type": "text", "text": self.REASONING}]}]
                    spoken = [{"type": "text", "text": said["content"]}] if "content" in said else []
                    said["content"] = thought * (position == 0) + spoken
        return reply if isinstance(reply, dict) else [*map(sse, events), reply[-1]]


MODELS = {model: kind.name for kind in (OpenAI, Anthropic, Gemini) for model, _ in kind.MODELS}


class Standins(ExitStack):
    """All three, as a context manager. `environ` holds the variables that lead their SDKs, and a `Choice`, to them."""

    def __enter__(self):
        self.openai = self.enter_context(OpenAI())
        self.anthropic = self.enter_context(Anthropic())
        self.gemini = self.enter_context(Gemini())
        self.all = (self.openai, self.anthropic, self.gemini)
        self.environ = {
            "OPENAI_BASE_URL": f"{self.openai.url}/v1",
            "OPENAI_API_KEY": KEYS["openai"],
            "ANTHROPIC_BASE_URL": self.anthropic.url,
            "ANTHROPIC_API_KEY": KEYS["anthropic"],
            "GOOGLE_GEMINI_BASE_URL": self.gemini.url,
            "GOOGLE_API_KEY": KEYS["gemini"],
        }
        return self

    def clear(self):
        for server in self.all:
            server.requests.clear()
            server.refusals.clear()
            server.script.clear()
