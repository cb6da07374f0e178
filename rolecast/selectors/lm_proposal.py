"""LM proposal (Hua et al., 2026): a model reads the roles, prices and sample data, and names one combination.

That combination is then evaluated on every datapoint. A reply that names none is sent back with what was wrong.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Generator, Iterator, Mapping
from typing import Any

from rolecast.core.errors import ConfigError, unknown, whole
from rolecast.core.messages import Action, Advice, Answer, Consult, Done, Evaluate, Wait
from rolecast.core.space import Space
from rolecast.selectors.protocol import Context

DEFAULT_PROPOSER = "gpt-5.4"

_ATTEMPTS = 3
_LONGEST_QUOTE = 500


class LMProposal:
    """`proposer_model` is a model's name, or a function from prompt to reply.

    It is told the `objective` in words, the `role_descriptions`, and `dataset_preview_size` datapoints.
    """

    def __init__(
        self,
        proposer_model: str | Callable[[str], str | Awaitable[str]] = DEFAULT_PROPOSER,
        objective: str = "the highest score, and among equals the lowest cost and latency",
        dataset_preview_size: int = 10,
        role_descriptions: Mapping[str, str] | None = None,
    ) -> None:
        if not (callable(proposer_model) or (isinstance(proposer_model, str) and proposer_model)):
            raise ConfigError(
                f"proposer_model must be a model's name or a function from prompt to reply, not {proposer_model!r}."
            )
        if not isinstance(objective, str):
            raise ConfigError(f"objective must be text for the proposer to read, not {objective!r}.")
        if not isinstance(role_descriptions, Mapping | None):
            raise ConfigError(f"role_descriptions must be a dict from role to text, not {role_descriptions!r}.")
        self._model, self._objective, self._descriptions = proposer_model, objective, role_descriptions or {}
        self._preview_size = whole("dataset_preview_size", dataset_preview_size, least=0)

    def start(self, context: Context) -> None:
        for role in self._descriptions:
            if role not in context.space.roles:
                raise unknown("role in role_descriptions:", role, context.space.roles)
        self._advice: list[Advice] = []
        self._actions = self._search(context)

    def ask(self) -> Action:
        return next(self._actions)

    def tell(self, answer: Answer) -> None:
        if isinstance(answer, Advice):
            self._advice.append(answer)

    def _search(self, context: Context) -> Iterator[Action]:
        prompt, fault = self._prompt(context), ""
        for _ in range(_ATTEMPTS):
            advice = yield from self._consult(prompt)
            if advice.error is not None:
                yield Done(f"The proposer could not be asked: {advice.error}", "failing")
                return
            try:
                arm = _proposed(advice.text, context.space)
            except ConfigError as error:
                fault = f"{_quote(advice.text)!r}. {error}"
                prompt += f"\n\nYou replied {fault} Try again."
                continue
            yield Evaluate((arm,), context.datapoints)
            while context.board.pending:
                yield Wait()
            yield Done()
            return
        yield Done(f"The proposer named no usable combination in {_ATTEMPTS} tries. It last replied {fault}", "failing")

    def _consult(self, prompt: str) -> Generator[Action, None, Advice]:
        yield Consult(self._model, prompt)
        while not self._advice:
            yield Wait()
        return self._advice.pop()

    def _prompt(self, context: Context) -> str:
        space, wanted = context.space, context.objective
        lines = [
            "An LLM agent needs one model for each of its roles. Choose the models.",
            f"Aim for {self._objective}.",
        ]
        if wanted.goal in ("within", "above"):
            bar = f"within {wanted.level:g} of the best" if wanted.goal == "within" else f"at least {wanted.level:g}"
            lines.append(f"Above all, choose the cheapest models whose mean score is {bar}.")
        if wanted.lambda_cost or wanted.lambda_latency:
            lines.append(
                f"A run is worth score - {wanted.lambda_cost:g} * dollars - {wanted.lambda_latency:g} * seconds."
            )
        for ceiling, unit in ((wanted.max_cost_usd, "dollars"), (wanted.max_latency_s, "seconds")):
            if ceiling is not None:
                lines.append(f"A run may take at most {ceiling:g} {unit}.")
        for role, names in zip(space.roles, space.labels, strict=True):
            lines.append(f"\nRole {_json(role)}. {self._descriptions.get(role, '')}".rstrip())
            for name in names:
                price = context.price_of(name)
                cost = f"${price[0]:g} in, ${price[1]:g} out per million tokens" if price else "price unknown"
                lines.append(f"- {_json(name)}: {cost}")
        if context.dataset and self._preview_size:
            lines.append("\nSome of the agent's tasks, which are not for you to answer:")
            for point in context.order[: self._preview_size]:
                given, expected = context.dataset[point]
                lines.append(_json({"input": _quote(given), "expected": _quote(expected)}))
        lines.append(f"\nReply with only a JSON object: {_json(dict.fromkeys(space.roles, '<model>'))}")
        return "\n".join(lines)


def _proposed(reply: str, space: Space) -> int:
    """The arm in the reply's last JSON object that has a role as a key, whatever text or nesting surrounds it."""
    for start in reversed([i for i, character in enumerate(reply) if character == "{"]):
        try:
            found, _ = json.JSONDecoder().raw_decode(reply, start)
        except (ValueError, RecursionError):
            continue
        if models := {role: str(found[role]) for role in space.roles if role in found}:
            if not space.allows(arm := space.find(models)):
                raise ConfigError("That combination is ruled out.")
            return arm
    raise ConfigError("That holds no JSON object from role to model.")


def _quote(value: object) -> str:
    text = str(value)
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
