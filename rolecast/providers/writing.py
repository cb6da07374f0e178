"""What the writers of several formats share when they write a conversation as a request."""

from __future__ import annotations

from collections.abc import Mapping

from rolecast.providers.conversation import CONTINUE, Conversation, Turn
from rolecast.providers.draft import Draft, Path

_OPENING = "(The conversation begins.)"


def alternating(conversation: Conversation, draft: Draft) -> tuple[str, list[Turn]]:
    """The system prompt, and turns as Claude and Gemini want them: none empty, and the user's first and every other."""
    prompts: list[str] = []
    turns: list[Turn] = []
    for turn in conversation.turns:
        content = [part for part in turn.content if not isinstance(part, str) or part.strip()]
        if turn.role == "system":
            prompts.append(turn.text)
            if turns:
                draft.note(f"moved a later system message into the system prompt of {draft.model}")
        elif turns and turns[-1].role == turn.role:
            turns[-1].content += content
            turns[-1].calls += turn.calls
            turns[-1].results += turn.results
        elif content or turn.calls or turn.results:
            turns.append(Turn(turn.role, content, list(turn.calls), list(turn.results)))
    if not turns or turns[0].role != "user":
        turns.insert(0, Turn("user", [_OPENING]))
        draft.note(f"added an opening message from the user, which {draft.model} requires")
    return "\n\n".join(filter(None, prompts)), turns


def ask_to_continue(turns: list[Turn], draft: Draft) -> None:
    """If the last turn is a prefilled reply, have the user ask for the rest of it."""
    if turns and turns[-1].role == "assistant":
        draft.repairs.prefill = turns[-1].text
        turns.append(Turn("user", [CONTINUE]))
        draft.note(f"asked in words for the prefilled reply to be continued, as {draft.model} has no prefill")


def write_settings(conversation: Conversation, draft: Draft, paths: Mapping[str, Path]) -> None:
    """Put each setting at its path. One that has no path is dropped, with a note."""
    for setting, value in conversation.settings.items():
        if setting in paths:
            draft.set(paths[setting], value)
        elif value is not False:
            draft.note_dropped(setting)
