"""Fits a request in one of Gemini's formats to a candidate."""

from __future__ import annotations

import base64
import re

from rolecast.providers.draft import Draft
from rolecast.providers.editor import QUOTE, Editor, under
from rolecast.providers.fields import Json, mapping, mappings, text, text_of
from rolecast.providers.profiles import BUDGETS, effort_of_budget

_CONFIG = "generationConfig"
_BUDGET = (_CONFIG, "thinkingConfig", "thinkingBudget")
_LEVEL = (_CONFIG, "thinkingConfig", "thinkingLevel")
_SNAKE = re.compile(r"_([a-z])")
# What Google documents for a call that the model did not make itself.
_NO_SIGNATURE = base64.b64encode(b"skip_thought_signature_validator").decode()


class ContentsEditor(Editor):
    paths = under(
        _CONFIG,
        temperature="temperature",
        top_p="topP",
        top_k="topK",
        seed="seed",
        frequency_penalty="frequencyPenalty",
        presence_penalty="presencePenalty",
        limit="maxOutputTokens",
    )
    thinking_paths = (_BUDGET, _LEVEL)

    def merge(self, draft: Draft, params: Json) -> None:
        draft.merge(_camel_keys(params))

    def system(self, draft: Draft) -> str:
        return text_of(draft.body.get("systemInstruction"))

    def edit(self, draft: Draft, effort: str | None) -> None:
        draft.body = _camel_keys(draft.body)
        super().edit(draft, effort)

    def set_system(self, draft: Draft, template: str) -> None:
        prompt = template.replace(QUOTE, self.system(draft))
        draft.set(("systemInstruction",), {"parts": [{"text": prompt}]} if prompt else None)

    def set_effort(self, draft: Draft, effort: str | None) -> bool:
        profile = draft.profile
        if effort is None and not profile.efforts:
            draft.drop((_CONFIG, "thinkingConfig"))
            return False
        budget = draft.get(_BUDGET)
        level = text(draft.get(_LEVEL))
        if effort is None and isinstance(budget, int):
            if profile.budgets and (budget < 0 or profile.budgets[0] <= budget <= profile.budgets[1]):
                return True
            effort = effort_of_budget(budget)
            if effort != "none" or not profile.budgets:
                draft.note(f"sent thinkingBudget as the effort {effort}, in the form that {draft.model} takes")
        elif effort is None and level:
            effort = level.lower()
            if profile.budgets:
                draft.note(f"sent thinkingLevel as thinkingBudget, which {draft.model} takes")
        effort = draft.fit_effort(effort)
        if effort is None:
            return False
        if profile.budgets:
            draft.set(_BUDGET, min(BUDGETS.get(effort, -1), profile.budgets[1]))
            draft.set(_LEVEL, None)
        else:
            draft.set(_LEVEL, effort)
            draft.set(_BUDGET, None)
        return effort != "none"

    def fit(self, draft: Draft, thinking: bool) -> None:
        super().fit(draft, thinking)
        if draft.profile.signs_calls:
            contents = draft.turns("contents", clue=b'"model"')  # only the model's own turns have tool calls
            signed = [_signed(turn) for turn in contents]
            if signed != contents:
                draft.body["contents"] = signed
                draft.note(f"marked earlier tool calls as another model's, as {draft.model} asks for their signatures")


class InteractionsEditor(Editor):
    paths = under(
        "generation_config",
        temperature="temperature",
        top_p="top_p",
        seed="seed",
        limit="max_output_tokens",
        effort="thinking_level",
    )

    def system(self, draft: Draft) -> str:
        return text(draft.body.get("system_instruction")) or ""

    def set_system(self, draft: Draft, template: str) -> None:
        draft.set(("system_instruction",), template.replace(QUOTE, self.system(draft)) or None)


def _camel(name: str) -> str:
    return _SNAKE.sub(lambda found: found[1].upper(), name) if "_" in name else name


def _camel_keys(settings: Json) -> Json:
    """The API reads either case, and its SDK mixes them. With one, an edit cannot leave a setting there twice."""
    renamed = {_camel(name): value for name, value in settings.items()}
    for name in (_CONFIG, "thinkingConfig"):
        if isinstance(renamed.get(name), dict):
            renamed[name] = _camel_keys(renamed[name])
    return renamed


def _signed(turn: object) -> object:
    """`turn`, with a signature on its first tool call, which is the one that is checked."""
    parts = mappings(mapping(turn).get("parts"))
    for i, part in enumerate(parts):
        if "functionCall" in part or "function_call" in part:
            if part.get("thoughtSignature") or part.get("thought_signature"):
                break
            parts[i] = part | {"thoughtSignature": _NO_SIGNATURE}
            return mapping(turn) | {"parts": parts}
    return turn
