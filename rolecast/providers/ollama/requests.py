"""Reads the body of an Ollama request into a conversation."""

from __future__ import annotations

from dataclasses import replace

from rolecast.providers.conversation import Conversation, Media, Output, Turn
from rolecast.providers.fields import Json, count, mapping, mappings, text
from rolecast.providers.openai.requests import read_message, take_tools

_SAMPLERS = ("temperature", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")
_HANDLED = ("messages", "prompt", "system", "images", "tools", "format", "options", "think", "keep_alive")


def read(body: Json) -> Conversation:
    conversation = Conversation()
    conversation.take_settings(body, (), _HANDLED)
    options = mapping(body.get("options"))
    conversation.settings |= {name: options[name] for name in _SAMPLERS if options.get(name) is not None}
    conversation.take_limits(count(options, "num_predict"), options.get("stop"))
    conversation.take_hints("options", options, *_SAMPLERS, "num_predict", "stop")
    if (think := body.get("think")) is not None:
        conversation.effort = text(think) or ("medium" if think else "none")
    if wanted := body.get("format"):
        conversation.output = Output(mapping(wanted) or None)
    take_tools(conversation, body)
    if system := text(body.get("system")):
        conversation.add(Turn("system", [system]))
    if prompt := text(body.get("prompt")):
        conversation.add(Turn("user", [prompt, *_images(body)]))
    unanswered: list[str] = []  # calls may have no id, and their results then come in the same order
    for position, message in enumerate(mappings(body.get("messages"))):
        turn = read_message(message, conversation)
        turn.content += _images(message)
        for index, (call, given) in enumerate(zip(turn.calls, mappings(message.get("tool_calls")), strict=False)):
            call.id = text(given.get("id")) or f"call_{position}_{index}"
        if turn.calls:
            unanswered = [call.id for call in turn.calls]
        elif turn.results and unanswered and not message.get("tool_call_id"):
            turn.results[0] = replace(turn.results[0], call_id=unanswered.pop(0))
        conversation.add(turn)
    return conversation


def _images(holder: Json) -> list[Media]:
    images = holder.get("images")
    listed = filter(None, map(text, images)) if isinstance(images, list) else ()
    return [Media.of("image", "image/jpeg", data) for data in listed]  # Ollama's format has no place for the type
