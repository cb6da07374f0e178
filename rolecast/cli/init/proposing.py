"""The candidates and the judge that `init` writes, and what it says of a model that is about to be shut down."""

from __future__ import annotations

import os
from dataclasses import replace
from datetime import date

from rolecast.cli.init.listing import catalogues
from rolecast.core.choice import Choice
from rolecast.core.results import ModelEnd
from rolecast.discover import Discovered
from rolecast.inputs.starter import todays_models
from rolecast.providers import end_dates, suggest
from rolecast.providers.catalogue import Catalogue

_JUDGING = suggest.Demands(room=0)  # a verdict is one sentence, and needs no more thinking than the model insists on
_OWN_FORMAT_ONLY = ("contents", "interactions", "converse", "invoke", "ollama", "completions")


class Proposals:
    """Making one asks the providers for their lists of models, if the roles were found by running the agent.

    `models` has, for each role that can be searched, today's model and then the ones to try in its place.
    `elsewhere` has the models of other makers whose keys are set. Those are only offered, since the user's data must
    not go to a new provider unless the user says so.
    """

    def __init__(self, found: Discovered) -> None:
        self.today = todays_models(found)
        known = catalogues(found)
        self._catalogues = {role: known.get(role, Catalogue()) for role in self.today}
        self.models: dict[str, list[str | Choice]] = {}
        self.elsewhere: dict[str, list[str | Choice]] = {}
        for role, model in self.today.items():
            catalogue, demands = self._catalogues[role], _demands(found, role)
            self.models[role] = [
                model,
                *(suggest.suited(name, demands) for name in suggest.proposals(model, catalogue)),
            ]
            if _format(found, role) not in _OWN_FORMAT_ONLY:
                others = suggest.from_other_makers(model, catalogue, os.environ)
                self.elsewhere[role] = [
                    suggest.suited(one, demands, maker) for maker in others for one in others[maker]
                ]

    @property
    def ending(self) -> list[ModelEnd]:
        """Today's models that have been shut down, or will be within 90 days."""
        ends = ((role, model, self._catalogues[role].end_date(model)) for role, model in self.today.items())
        return [ModelEnd(role, model, end.isoformat()) for role, model, end in ends if end and end_dates.is_near(end)]

    @property
    def ends(self) -> dict[str, str]:
        """The end dates that the search could not tell from a model's name alone, for its `[ends]` table."""
        ends = {}
        for role, listed in self.models.items():
            for model in map(_name, listed):
                if (end := self._catalogues[role].end_date(model)) != end_dates.end_date(model):
                    ends[model] = end.isoformat() if end else end_dates.NEVER
        return ends

    def warnings(self) -> list[str]:
        """A warning for each of today's models that is ending."""
        roles: dict[tuple[str, str], list[str]] = {}
        for end in self.ending:
            roles.setdefault((end.model, end.date), []).append(end.role)
        warnings = []
        for (model, day), own in roles.items():
            verb = "will be" if date.fromisoformat(day) > end_dates.today() else "was to be"
            remedy = "A search for the goal match will prove a replacement, even one that costs more."
            if any(len(self.models[role]) == 1 for role in own):
                remedy = "Add models that will last under [models], and a search for the goal match will prove one."
            warnings.append(f"{model}, today's model for {' and '.join(own)}, {verb} shut down on {day}. {remedy}")
        return warnings

    def lasting(self, judge: str | Choice) -> str | Choice:
        """`judge`, which is one of today's models, or if that is ending, a lasting one of about its price.

        Otherwise the search could not be resumed or checked once today's model is gone. A model that is no
        candidate is preferred, as a judge tends to favour its own outputs.
        """
        model = _name(judge)
        catalogue = next((self._catalogues[role] for role in self.today if self.today[role] == model), Catalogue())
        rivals = {_name(candidate) for listed in self.models.values() for candidate in listed}
        if not catalogue.is_ending(model) or (peer := suggest.peer(model, catalogue, rivals)) is None:
            return judge
        return suggest.suited(peer, _JUDGING, judge.provider if isinstance(judge, Choice) else None)


def _name(candidate: str | Choice) -> str:
    return candidate if isinstance(candidate, str) else candidate.model


def _format(found: Discovered, role: str) -> str | None:
    """The wire format of the role's calls. Those of a log have none, as they are written anew for each candidate."""
    return found._exchanges[role][0].format.name if role in found._exchanges else None


def _demands(found: Discovered, role: str) -> suggest.Demands:
    asked = found._asked.get(role, ())
    demands = suggest.Demands(
        effort=next((each.effort for each in asked if each.effort), None),
        chat_tools=any(each.tools for each in asked) and _format(found, role) in ("chat", None),
    )
    if not (limits := [limit for each in asked if isinstance(limit := each.settings.get("limit"), int)]):
        return demands
    answers = [call.usage.output_tokens - call.usage.reasoning_tokens for call in found.calls[role] if call.usage]
    room = max(0, min(limits) - max(answers, default=0))
    return replace(demands, room=room, limit=max(limits) if len(limits) == len(asked) else None)
