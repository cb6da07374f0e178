"""Whether `explain` names a planted cause, and names none where there is none. Everything is simulated.

    python -m bench.explain [SEEDS]

The agent has three roles: triage, research with a tool, and write. Each has the same four candidates, which are equally
good but for one flaw of one candidate in one role. Another candidate always runs a longer loop, which costs no score.
"""

import json
import random
import sys
from collections import Counter
from functools import cache

from rolecast.core.messages import Conclusion, Reward
from rolecast.core.objective import Objective
from rolecast.core.points import Points
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.space import Space
from rolecast.core.traces import Trace, TracedCall
from rolecast.explain.explainer import Explainer
from rolecast.explain.swaps import Swaps
from rolecast.inputs.recorded import Table
from rolecast.replay.replay import play
from rolecast.selectors.driver import Driver
from rolecast.selectors.protocol import Context
from rolecast.selectors.registry import make_selector
from rolecast.verdict.decision import Study
from rolecast.verdict.findings import sum_up

ROLES = ("triage", "research", "write")
SOUND, CHATTY, FLAWED = "a", "c", "d"
SPACE = Space(dict.fromkeys(ROLES, "abcd"))
ROWS = 60
FLAW_RATE = 0.6
# What is planted, and in which role. A candidate that is merely weak leaves nothing in the traces.
PLANTS = {
    "skipped": "triage",
    "malformed": "research",
    "loop": "research",
    "no_tools": "research",
    "error": "triage",
    "cut_short": "write",
    "weak": "write",
}
DESIGNS = ("auto", "no neighbours", "only two", "every combination")
_SCHEMA = {"type": "object", "properties": {"topic": {"type": "string"}}, "required": ["topic"]}
_TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": _SCHEMA}}]
_MOST_TURNS = 6


def triage(ask, question):
    return json.loads(ask("triage", _opening("triage", question))["content"])


def research(ask, question):
    messages = _opening("research", question)
    for _ in range(_MOST_TURNS):
        said = ask("research", messages, tools=_TOOLS)
        if not said.get("tool_calls"):
            return said["content"]
        if not said["tool_calls"][0]["function"]["arguments"].endswith("}"):
            break
        messages = [*messages, said, {"role": "tool", "tool_call_id": "1", "content": "A fact."}]
    return "nothing"


def write(ask, question, notes):
    return ask("write", _opening("write", f"{question}\n{notes}"), max_tokens=64)["content"]


def answer(ask, question):
    """The agent. `ask(role, messages, **settings)` gives a model's message. The right answer is "right"."""
    ticket = triage(ask, question)
    return ticket.get("answer") or write(ask, question, research(ask, f"{question}\n{ticket['topic']}"))


def _opening(role, text):
    return [{"role": "system", "content": f"You {role}."}, {"role": "user", "content": text}]


def reply(body, plant, seed):
    """The simulated provider. By the seed, luck belongs to the writer alone, to two roles, or to the combination."""
    model, messages = body["model"], body["messages"]
    role, (question, _, notes) = messages[0]["content"][4:-1], messages[1]["content"].partition("\n")
    luck = random.Random(f"{seed} {role} {model} {messages[1]['content']}")
    flaw = plant if luck.random() < FLAW_RATE and model == FLAWED and PLANTS.get(plant) == role else None
    said, ending = {"role": "assistant", "content": None}, "stop"
    if role == "triage":
        said["content"] = {"skipped": '{"answer": "wrong"}', "error": "Sure!"}.get(flaw, f'{{"topic": "{model}"}}')
    elif role == "research":
        turns = {"loop": _MOST_TURNS, "no_tools": 0}.get(flaw, 3 if model == CHATTY else luck.choice((1, 1, 2)))
        if len(messages) < 2 + 2 * turns:
            function = {"name": "look_up", "arguments": '{"topic": "x"' + "}" * (flaw != "malformed")}
            said["tool_calls"], ending = [{"id": "1", "type": "function", "function": function}], "tool_calls"
        else:
            said["content"] = f"Notes by {model} on {notes}." if turns else "nothing"
    else:
        luck = random.Random(f"{seed} {model} {question} {notes[: (0, 10, None)[seed % 3]]}")
        draw = random.Random(f"{seed} {question}").random() if luck.random() < 0.6 else luck.random()
        said["content"] = "right" if draw < 0.85 and notes != "nothing" and not flaw else "wrong"
        ending = "length" if flaw == "cut_short" else ending
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return {"object": "chat.completion", "choices": [{"message": said, "finish_reason": ending}], "usage": usage}


class Simulation:
    """The cells of one search, each run when it is first asked for."""

    def __init__(self, plant, seed):
        self.plant, self.seed = plant, seed
        self.trace = cache(self._run)

    def get(self, cell):
        trace = self.trace(*cell)
        return Reward(*cell, trace.score, trace.cost_usd, 1.0, trace.cost_usd, failed=bool(trace.error))

    def traces(self, models, points):
        return (self.trace(SPACE.find(models), point) for point in sorted(points))

    def explainer(self, design):
        """One for a search of this design."""
        rng, board = random.Random(self.seed), Scoreboard(Objective())
        if design == "auto":
            selector = make_selector("auto", {})
            context = Context(SPACE, ROWS, Objective(), 20, 0.15 * SPACE.size * ROWS * 0.005, self.seed)
            driver = Driver(selector, context, ())
            findings, board = play(Table(SPACE, ROWS, self), driver, selector), driver.board
        else:
            for arm in _arms(design, PLANTS.get(self.plant, "write"), rng):
                for point in range(ROWS):
                    board.record(self.get((arm, point)))
            study, named = Study(SPACE, Points.numbered(ROWS)), {"search_id": "", "method": design}
            findings = sum_up(study, board, Conclusion(), **named, stop_reason="complete")
        scores = {arm: {p: r.score for p, r in tally.rewards.items()} for arm, tally in board.scored().items()}
        return Explainer(findings, scores, self.traces)

    def _run(self, arm, point):
        models, calls = SPACE.models(arm), []

        def ask(role, messages, **settings):
            body = {"model": models[role], "messages": messages, **settings}
            got = reply(body, self.plant, self.seed)
            ending = got["choices"][0]["finish_reason"], settings.get("max_tokens")
            calls.append(
                TracedCall(
                    role, models[role], body, got, 100, 10, 0.001, 0.1, *ending, "openai", "agent", False, None, ()
                )
            )
            return got["choices"][0]["message"]

        question, output, error = f"Question {point}", None, None
        try:
            output = answer(ask, question)
        except ValueError as raised:
            error = f"JSONDecodeError: {raised}"
        score = float(output == "right")
        return Trace(point, 0, question, "right", {}, output, score, {}, error, 0.001 * len(calls), 1.0, tuple(calls))


def _arms(design, role, rng):
    if design == "every combination":
        return range(SPACE.size)
    if design == "only two":  # which differ in every role, so that the scores cannot tell the roles apart
        return [0, SPACE.find(dict.fromkeys(ROLES, "b") | {role: FLAWED})]
    # A Latin square: any two of its 16 combinations differ in at least two roles.
    shift = rng.randrange(4)
    return [SPACE.arm((i, j, (i + j + shift) % 4)) for i in range(4) for j in range(4)]


def tally(plant, design, seeds):
    """How `explain` did on the combinations that were run, up to four with the flaw and four without in each search.

    Of the `flawed`: the `role` named rightly, the `cause` too, or a `wrong` one. Of the `sound`: those `blamed`.
    """
    counts = Counter()
    role, cause = PLANTS[plant], None if plant == "weak" else plant
    for seed in seeds:
        explainer = Simulation(plant, seed).explainer(design)
        arms = random.Random(seed).sample(sorted(explainer.scores), len(explainer.scores))
        flawed = [arm for arm in arms if SPACE.models(arm)[role] == FLAWED]
        for found in map(explainer.explain, flawed[:4]):
            counts["flawed"] += 1
            counts["role"] += found.role == role
            counts["cause"] += (found.role, found.cause) == (role, cause)
            counts["wrong"] += found.role not in (role, None) or found.cause not in (cause, None)
        for found in map(explainer.explain, [arm for arm in arms if arm not in flawed][:4]):
            counts["sound"] += 1
            counts["blamed"] += found.role is not None
    return counts


def false_alarms(design, seeds):
    """The searches with no flaw in which any combination, or any swap of one of the pick's roles, is said to lose."""
    alarms = 0
    for seed in seeds:
        explainer = Simulation(None, seed).explainer(design)
        arms = [explainer.pick, *explainer.scores, *explainer.neighbours.values()]
        swaps = Swaps(explainer.findings, explainer.scores, arms)
        alarms += any(explainer.loses(arm, swaps) for arm in arms)
    return alarms


def main(seeds=10):
    for design in DESIGNS:
        print(design)
        for plant in PLANTS:
            counts = tally(plant, design, range(seeds))
            named = "  ".join(f"{name} {counts[name]:3}" for name in ("flawed", "role", "cause", "wrong"))
            print(f"  {plant:10} {named}   sound {counts['sound']:3}  blamed {counts['blamed']}", flush=True)
        print(f"  no flaw: false alarms in {false_alarms(design, range(10 * seeds))} of {10 * seeds}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
