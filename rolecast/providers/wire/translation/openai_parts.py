"""What OpenAI's two formats write alike, or nearly: content, tools, the reply's format, usage and errors."""

from __future__ import annotations

from rolecast.providers.formats.fields import Json, count, mapping, mappings, text, tokens
from rolecast.providers.wire.draft import Draft
from rolecast.providers.wire.translation import schemas
from rolecast.providers.wire.translation.conversation import (
    PDF,
    Conversation,
    Media,
    Output,
    Tokens,
    Tool,
    ToolResult,
    note_dropped,
    note_others,
    without_none,
)

# In both formats, under the same names.
SETTINGS = (
    "temperature",
    "top_p",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "prompt_cache_options",
)
NO_ARGUMENTS: Json = {"type": "object", "properties": {}}


def read_content(content: object, draft: Draft) -> list[str | Media]:
    if isinstance(content, str):
        return [content]
    return [_read_part(part, draft) for part in mappings(content)]


def _read_part(part: Json, draft: Draft) -> str | Media:
    kind = part.get("type")
    for hint in ("cache_control", "prompt_cache_breakpoint"):
        if part.get(hint):
            note_dropped(draft, hint)
    if kind in ("text", "input_text", "output_text", "refusal"):
        return text(part.get("text")) or text(part.get("refusal")) or ""
    fields = mapping(part.get("image_url")) or mapping(part.get("file")) or part
    if fields.get("file_id"):
        raise draft.refusal("a file that is kept at OpenAI (file_id)")
    if kind in ("image_url", "input_image") and (url := text(fields.get("url")) or text(fields.get("image_url"))):
        return Media.at("image", url, text(fields.get("detail")))
    if kind in ("file", "input_file"):
        if url := text(fields.get("file_url")):
            return Media("pdf", url=url)
        media = Media.at("pdf", text(fields.get("file_data")) or "")
        if media.media_type == PDF:
            return media
        raise draft.refusal("a file that is not a PDF")
    raise draft.refusal(f"content of the type {kind}")


def read_tools(conversation: Conversation, draft: Draft) -> None:
    body = draft.body
    for tool in mappings(body.get("tools")):
        if tool.get("type", "function") != "function":
            raise draft.refusal(f"a tool of the type {tool['type']}")
        fields = mapping(tool.get("function")) or tool
        note_others(draft, "tools", fields, "type", "name", "description", "parameters", "strict")
        schema = mapping(fields.get("parameters")) or NO_ARGUMENTS
        strict = fields.get("strict") is True
        conversation.tools.append(Tool(str(fields.get("name")), text(fields.get("description")), schema, strict))
    chosen = body.get("tool_choice")
    if isinstance(chosen, dict):
        if chosen.get("type") != "function":
            raise draft.refusal(f"a tool_choice of the type {chosen.get('type')}")
        conversation.forced_tool = text((mapping(chosen.get("function")) or chosen).get("name"))
        chosen = "required"
    if chosen not in (None, "auto", "none", "required"):
        raise draft.refusal(f"the tool_choice {chosen}")
    conversation.tool_choice = chosen
    conversation.parallel_calls = body.get("parallel_tool_calls") is not False


def read_output(wanted: Json, draft: Draft) -> Output | None:
    kind = wanted.get("type", "text")
    if kind == "json_schema":
        fields = mapping(wanted.get("json_schema")) or wanted
        schema = without_none(description=text(fields.get("description"))) | mapping(fields.get("schema"))
        return Output(schema, text(fields.get("name")) or "reply", fields.get("strict") is True)
    if kind not in ("text", "json_object"):
        raise draft.refusal(f"a reply format of the type {kind}")
    return Output() if kind == "json_object" else None


def function_fields(tool: Tool, draft: Draft) -> Json:
    # OpenAI refuses an object with no properties, which Anthropic allows.
    schema = tool.schema if "properties" in tool.schema else tool.schema | {"properties": {}}
    strict = schemas.strict_for_openai(schema, tool.strict, draft)
    return without_none(name=tool.name, description=tool.description, parameters=schema, strict=strict or None)


def schema_fields(output: Output, draft: Draft) -> Json:
    schema = output.schema or {}
    return {"name": output.name, "schema": schema, "strict": schemas.strict_for_openai(schema, output.strict, draft)}


def result_text(result: ToolResult, draft: Draft) -> str:
    if not result.failed:
        return result.text
    draft.note(f"said is_error in the text of a tool's result, as {draft.model} has no such flag")
    return f"Error: {result.text}"


def file_fields(media: Media) -> Json:
    return {"filename": "document.pdf", "file_data": media.as_url()}


def read_tokens(usage: Json) -> Tokens | None:
    given = count(usage, "prompt_tokens", "input_tokens")
    if given is None:
        return None
    of_input = mapping(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    of_output = mapping(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    return Tokens(
        input=given,
        output=tokens(usage, "completion_tokens", "output_tokens"),
        cache_read=tokens(of_input, "cached_tokens"),
        cache_write=tokens(of_input, "cache_write_tokens"),
        reasoning=tokens(of_output, "reasoning_tokens"),
    )


def usage(used: Tokens | None, input_name: str, output_name: str) -> Json | None:
    if used is None:
        return None
    return {
        input_name: used.input,
        output_name: used.output,
        "total_tokens": used.input + used.output,
        f"{input_name}_details": {"cached_tokens": used.cache_read, "cache_write_tokens": used.cache_write},
        f"{output_name}_details": {"reasoning_tokens": used.reasoning},
    }


def error(status: int, message: str, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
