"""Seeded conversations, and each one's request in every format. The requests are written here without rolecast."""

import json
from dataclasses import dataclass, field, replace

from rolecast.providers import Conversation, Media, Output, Tool, ToolCall, ToolResult, Turn

WORDS = ("refund", "Łódź", "☀", '"quoted"', "back\\slash", "two\nlines", "{system}", "data: [DONE]", "```", "0", "<b>")
PICTURE = Media("image", "image/png", "iVBO+/AA")
DOCUMENT = Media("pdf", "application/pdf", "JVBE+/AA")


def words(rng):
    return " ".join(rng.choices(WORDS, k=rng.choice([1, 3, 3, 400])))


def schema(rng, depth=2):
    """A closed object, as strict modes want it."""
    kinds = [{"type": "string"}, {"type": "integer", "description": "é"}, {"type": "string", "enum": ["a", "b"]}]
    if depth:
        kinds += [schema(rng, depth - 1), {"type": "array", "items": {"type": "number"}}]
    properties = {name: rng.choice(kinds) for name in rng.sample(["city", "type", "items", "é", "properties"], 2)}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def arguments(rng):
    return rng.choice([{}, {"city": words(rng)}, {"n": [1, 2.5, None], "deep": {"ok": True}}])


def conversation(rng):
    made = Conversation(streamed=rng.random() < 0.5, settings={"limit": rng.choice([100, 4000])})
    made.tools = [Tool(f"tool_{n}", words(rng), schema(rng)) for n in range(rng.choice([0, 1, 3]))]
    if rng.random() < 0.3:
        made.output = Output(schema(rng), strict=True)
    if rng.random() < 0.7:
        made.turns.append(Turn("system", [words(rng)]))
    for round_ in range(rng.randint(1, 3)):
        if round_:
            made.turns.append(Turn("assistant", [words(rng)]))
        made.turns.append(Turn("user", [words(rng), *rng.choice([[], [], [PICTURE], [DOCUMENT, PICTURE]])]))
        for step in range(rng.randint(0, 2) if made.tools else 0):
            # Ids as providers give them: some with odd characters, and some the same in each round.
            ids = [rng.choice([f"call_{n}", f"functions.x:{round_}{step}{n}"]) for n in range(rng.randint(1, 3))]
            calls = [ToolCall(one, rng.choice(made.tools).name, json.dumps(arguments(rng))) for one in ids]
            made.turns.append(Turn("assistant", rng.choice([[], [words(rng)]]), calls))
            made.turns.append(Turn("user", results=[ToolResult(one, [words(rng)]) for one in ids]))
    return made


def meaning(made):
    """What must survive a translation. Ids may change, so a result is paired with the place of its call."""
    turns, places = [], {}
    for turn in made.turns:
        results = [(places[result.call_id], result.text) for result in turn.results]
        places = {call.id: place for place, call in enumerate(turn.calls)}
        content = [part if isinstance(part, str) else replace(part, detail=None) for part in turn.content if part]
        turns.append((turn.role, content, [(call.name, call.parsed()) for call in turn.calls], results))
    tools = [(tool.name, tool.description, tool.schema) for tool in made.tools]
    return {
        "turns": turns,
        "tools": tools,
        "schema": made.output and made.output.schema,
        "limit": made.settings["limit"],
    }


@dataclass
class Answer:
    """What a stand-in is to say, in the shape of its `Said`."""

    text: str
    tool: str | None = None
    arguments: list = field(default_factory=list)


def answer(rng, made):
    if made.tools and rng.random() < 0.5:
        said = "Let me look." if made.output else words(rng)
        return Answer(said, rng.choice(made.tools).name, [arguments(rng) for _ in range(rng.randint(1, 2))])
    return Answer(json.dumps({"city": words(rng)}) if made.output else words(rng))


def _some(**fields):
    return {name: value for name, value in fields.items() if value}


def _spoken(made):
    return [turn for turn in made.turns if turn.role != "system"]


def _function(tool, schema_name="parameters"):
    return {"name": tool.name, "description": tool.description, schema_name: tool.schema}


def chat(made):
    def part(one):
        if isinstance(one, str):
            return {"type": "text", "text": one}
        if one.kind == "pdf":
            return {"type": "file", "file": {"file_data": one.as_url()}}
        return {"type": "image_url", "image_url": {"url": one.as_url()}}

    messages = []
    for turn in made.turns:
        messages += [{"role": "tool", "tool_call_id": one.call_id, "content": one.text} for one in turn.results]
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in turn.calls
        ]
        if not turn.results:
            messages.append(
                {"role": turn.role, "content": list(map(part, turn.content)) or None} | _some(tool_calls=calls)
            )
    wanted = made.output and {"name": "x", "schema": made.output.schema, "strict": True}
    return {"model": "old", "messages": messages, "max_tokens": made.settings["limit"]} | _some(
        tools=[{"type": "function", "function": _function(tool)} for tool in made.tools],
        response_format=wanted and {"type": "json_schema", "json_schema": wanted},
        stream=made.streamed,
        stream_options=made.streamed and {"include_usage": True},
    )


def responses(made):
    def part(one, role):
        if isinstance(one, str):
            return {"type": "output_text" if role == "assistant" else "input_text", "text": one}
        if one.kind == "pdf":
            return {"type": "input_file", "file_data": one.as_url()}
        return {"type": "input_image", "image_url": one.as_url()}

    items = []
    for turn in _spoken(made):
        items += [{"type": "function_call_output", "call_id": one.call_id, "output": one.text} for one in turn.results]
        if turn.content:
            items.append({"role": turn.role, "content": [part(one, turn.role) for one in turn.content]})
        items += [
            {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments} for c in turn.calls
        ]
    wanted = made.output and {"type": "json_schema", "name": "x", "schema": made.output.schema, "strict": True}
    return {"model": "old", "input": items, "max_output_tokens": made.settings["limit"]} | _some(
        instructions=made.system,
        tools=[{"type": "function", **_function(tool)} for tool in made.tools],
        text=wanted and {"format": wanted},
        stream=made.streamed,
    )


def messages(made):
    def part(one):
        if isinstance(one, str):
            return {"type": "text", "text": one}
        source = {"type": "base64", "media_type": one.media_type, "data": one.data}
        return {"type": "image" if one.kind == "image" else "document", "source": source}

    def content(turn):
        results = [{"type": "tool_result", "tool_use_id": one.call_id, "content": one.text} for one in turn.results]
        calls = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.parsed()} for call in turn.calls]
        return [*results, *map(part, turn.content), *calls]

    turns = [{"role": turn.role, "content": content(turn)} for turn in _spoken(made)]
    return {"model": "old", "messages": turns, "max_tokens": made.settings["limit"]} | _some(
        system=made.system,
        tools=[_function(tool, "input_schema") for tool in made.tools],
        output_config=made.output and {"format": {"type": "json_schema", "schema": made.output.schema}},
        stream=made.streamed,
    )


def contents(made):
    turns, names = [], {}
    for turn in _spoken(made):
        parts = [
            {"functionResponse": {"name": names[one.call_id], "response": {"result": one.text}}} for one in turn.results
        ]
        for one in turn.content:
            data = not isinstance(one, str) and one.data.replace("+", "-").replace("/", "_")
            parts.append({"inline_data": {"mime_type": one.media_type, "data": data}} if data else {"text": one})
        parts += [{"functionCall": {"name": call.name, "args": call.parsed()}} for call in turn.calls]
        names = {call.id: call.name for call in turn.calls}
        turns.append({"role": "model" if turn.role == "assistant" else "user", "parts": parts})
    wanted = made.output and {"responseMimeType": "application/json", "responseJsonSchema": made.output.schema}
    declared = [_function(tool, "parametersJsonSchema") for tool in made.tools]
    return {
        "contents": turns,
        "generationConfig": {"maxOutputTokens": made.settings["limit"], **(wanted or {})},
    } | _some(
        systemInstruction=made.system and {"parts": [{"text": made.system}]},
        tools=declared and [{"functionDeclarations": declared}],
    )


def interactions(made):
    def part(one):
        if isinstance(one, str):
            return {"type": "text", "text": one}
        return {"type": "image" if one.kind == "image" else "document", "mime_type": one.media_type, "data": one.data}

    steps = []
    for turn in _spoken(made):
        steps += [{"type": "function_result", "call_id": one.call_id, "result": one.text} for one in turn.results]
        if turn.content:
            kind = "model_output" if turn.role == "assistant" else "user_input"
            steps.append({"type": kind, "content": list(map(part, turn.content))})
        steps += [{"type": "function_call", "id": c.id, "name": c.name, "arguments": c.parsed()} for c in turn.calls]
    return {"model": "old", "input": steps, "generation_config": {"max_output_tokens": made.settings["limit"]}} | _some(
        system_instruction=made.system,
        tools=[{"type": "function", **_function(tool)} for tool in made.tools],
        response_format=made.output and {"type": "text", "mime_type": "application/json", "schema": made.output.schema},
    )


def converse(made):
    def part(one):
        if isinstance(one, str):
            return {"text": one}
        media = {"format": one.media_type.partition("/")[2], "source": {"bytes": one.data}}
        return {"image" if one.kind == "image" else "document": media}

    def content(turn):
        results = [{"toolResult": {"toolUseId": one.call_id, "content": [{"text": one.text}]}} for one in turn.results]
        calls = [{"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.parsed()}} for call in turn.calls]
        return [*results, *map(part, turn.content), *calls]

    specs = [_function(tool, "inputSchema") | {"inputSchema": {"json": tool.schema}} for tool in made.tools]
    wanted = made.output and {
        "type": "json_schema",
        "structure": {"jsonSchema": {"schema": json.dumps(made.output.schema)}},
    }
    turns = [{"role": turn.role, "content": content(turn)} for turn in _spoken(made)]
    return {"messages": turns, "inferenceConfig": {"maxTokens": made.settings["limit"]}} | _some(
        system=made.system and [{"text": made.system}],
        toolConfig=specs and {"tools": [{"toolSpec": spec} for spec in specs]},
        outputConfig=wanted and {"textFormat": wanted},
    )


def ollama(made):
    """Ollama takes no PDF, so those are first taken out of `made`."""
    turns = []
    for turn in made.turns:
        turn.content = [part for part in turn.content if part != DOCUMENT]
        turns += [{"role": "tool", "content": one.text} for one in turn.results]
        calls = [{"function": {"name": call.name, "arguments": call.parsed()}} for call in turn.calls]
        images = [one.data for one in turn.content if not isinstance(one, str)]
        if not turn.results:
            turns.append({"role": turn.role, "content": turn.text} | _some(images=images, tool_calls=calls))
    return {"model": "old", "messages": turns, "options": {"num_predict": made.settings["limit"]}} | _some(
        tools=[{"type": "function", "function": _function(tool)} for tool in made.tools],
        format=made.output and made.output.schema,
    )


WRITERS = {one.__name__: one for one in (chat, responses, messages, contents, interactions, converse, ollama)}
