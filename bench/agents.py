"""Simulated agents, drawn at random: each has one kind of output, some kinds of trouble, and three cheaper models.

The truth about each is known, so an advised change can be judged. Those that need their calls rewritten call a scripted
server on loopback. The rest call no model and `charge` its price, which takes far less CPU.
"""

import asyncio
import itertools
import json
import random
import re
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

import rolecast

MARGIN = 0.05
TODAY, JUDGE = "today", "judge"
RUN_USD = {TODAY: 0.01, "mid": 0.003, "small": 0.001, "tiny": 0.0004, JUDGE: 0.018}
PRICES = {model: {"input_price": usd * 1000, "output_price": 0} for model, usd in RUN_USD.items()}
CHEAPER = ("mid", "small", "tiny")
LABELS = {
    "labels": (0.3, 0.3, 0.25, 0.15),
    "skewed labels": (0.8, 0.12, 0.08),
    "a rare label": (0.4, 0.35, 0.24, 0.01),
}
OUTPUTS = (*LABELS, "text", "text under prefer")
TROUBLES = (
    "blind scorer",
    "constant output",
    "unrepeatable output",
    "stock messages",
    "added rows",
    "today raises",
    "rare role",
    "memoised role",
    "role with three prompts",
)
_SIDE_ROLE = {"rare role", "memoised role", "role with three prompts"}


@dataclass(frozen=True)
class Model:
    """`faults` is the share of ordinary rows that it spoils, beyond today's. It spoils all rows of a `blind_spot`."""

    faults: float = 0.0
    blind_spot: str | None = None
    pleasant: float = 0.0  # the share of its replies that a judge likes better than today's


@dataclass
class Agent:
    """A row is a text such as `ordinary 17`, whose first word is its kind."""

    seed: int
    output: str
    troubles: frozenset[str]
    rows: list[str]
    models: dict[str, Model]
    side_faults: float  # of the second role's candidate
    noise: float  # the share of rows that any model spoils
    judge_errors: tuple[float, float] = (0.08, 0.04)  # faults that it misses, and sound replies that it fails
    calls: Counter = field(default_factory=Counter)

    @property
    def has_side_role(self):
        return bool(self.troubles & _SIDE_ROLE)

    @property
    def can_be_proven(self):
        """Whether the output and the scorer show the work, on most of the rows."""
        return not self.troubles & {"blind scorer", "constant output", "unrepeatable output", "today raises"}

    def harm(self, models):
        """The share of the file that this combination spoils beyond today's, or of the rows that reach a role."""
        main = self.models[models["main"]]
        spoilt = [1.0 if row.split()[0] == main.blind_spot else main.faults for row in self.rows]
        harm = sum(spoilt) / len(spoilt)
        if models.get("side", TODAY) == TODAY:
            return harm
        return max(self.side_faults, harm + self.side_faults * ("rare role" not in self.troubles))

    @property
    def has_sound_saving(self):
        return self.can_be_proven and any(self.harm({"main": name}) == 0 for name in CHEAPER)

    def _draw(self, *about):
        """A new draw for each call, which does not depend on the order of other rows' calls."""
        self.calls[about] += 1
        return random.Random(f"{self.seed} {about} {self.calls[about]}")

    def reply(self, name, prompt):
        if name == JUDGE:
            return json.dumps({"reason": "", "verdict": self._verdict(prompt)})
        rng = self._draw(name, prompt)
        if prompt.startswith("side"):
            return "bad" if name != TODAY and rng.random() < self.side_faults else "good"
        model = self.models[name]
        kind, number = prompt.split()
        spoilt = kind == model.blind_spot or rng.random() < model.faults + self.noise
        if "unrepeatable output" in self.troubles:
            return "asdf" if spoilt else f"title {rng.random()}"
        if self.output not in LABELS:
            words = "nonsense" if spoilt else f"about {number}."
            return f"{words} Wording {rng.random()}" + " Have a nice day!" * (rng.random() < model.pleasant)
        shares = LABELS[self.output]
        label = random.Random(f"{self.seed} {prompt}").choices(range(len(shares)), shares)[0]
        return f"label {(label + spoilt) % len(shares)}"

    def _verdict(self, prompt):
        shown = dict(re.findall(r'^([\w ]+): "(.*)"$', prompt, re.MULTILINE))
        rng, blind = self._draw(prompt), "blind scorer" in self.troubles

        def passes(answer):
            sound = f"about {shown['Input'].split()[1]}." in answer
            return blind or (rng.random() >= self.judge_errors[1] if sound else rng.random() < self.judge_errors[0])

        if "Answer" in shown:
            return "correct" if passes(shown["Answer"]) else "incorrect"
        a, b = (2 * passes(text) + ("nice" in text) for text in (shown["Answer A"], shown["Answer B"]))
        return "A" if a > b or blind else "B" if a < b else "tie"

    def problem(self, rows, ask):
        """The problem on these rows. `ask(model, prompt)` calls the server."""
        memo = {}

        def finish(row, text):
            if "today raises" in self.troubles and row.startswith("hard"):
                raise ValueError("cannot parse this input")
            return "done" if "constant output" in self.troubles else text

        async def handed(models, row):
            rolecast.charge(RUN_USD[models["main"]])
            return finish(row, self.reply(models["main"], row))

        async def as_it_is(row):
            number, side = int(row.split()[1]), "good"
            if "memoised role" in self.troubles:
                side = memo[row] = memo.get(row) or await ask(TODAY, f"side {row}")
            elif "role with three prompts" in self.troubles:
                side = await ask(TODAY, f"side {number % 3}")
            elif number % 100 == 50:
                side = await ask(TODAY, f"side {row}")
            text = await ask(TODAY, f"main {row}")
            return finish(row, text if side == "good" else "nonsense")

        if self.output in LABELS:
            scorer = (lambda expected, actual: True) if "blind scorer" in self.troubles else rolecast.scorers.exact
        else:
            scorer = (
                rolecast.scorers.judge(JUDGE, faults=True) if self.output == "text" else rolecast.scorers.prefer(JUDGE)
            )
        if not self.has_side_role:
            return rolecast.Problem(handed, {"main": [TODAY, *CHEAPER]}, inputs=rows, eval_fn=scorer, version="1")
        roles = {name: rolecast.Role(model=TODAY, message=name) for name in ("main", "side")}
        models = {"main": CHEAPER, "side": ["tiny"]}
        return rolecast.Problem(as_it_is, models, inputs=rows, eval_fn=scorer, roles=roles, version="1")


def draw(seed, size=2000):
    """One agent. About a quarter have no trouble, and a quarter have two kinds."""
    rng = random.Random(seed)
    troubles = set(rng.sample(TROUBLES, rng.choice([0, 1, 1, 2])))
    troubles -= set(sorted(troubles & _SIDE_ROLE)[1:])
    output = rng.choices(OUTPUTS, (3, 2, 1, 2, 1))[0] if "unrepeatable output" not in troubles else "labels"
    special = {"stock messages": "stock", "added rows": "new", "today raises": "hard"}
    spots = [kind for trouble, kind in special.items() if trouble in troubles]
    kinds = ["ordinary"] * size
    if "today raises" in troubles:
        kinds = rng.choices(["hard", "ordinary"], (6, 4), k=size)
    if "added rows" in troubles:
        kinds[size // 4 :] = ["new"] * (size - size // 4)
    rows = [f"{kind} {number}" for number, kind in enumerate(kinds)]
    if "stock messages" in troubles:
        rows = [row for pair in zip(rows, itertools.cycle(["stock 1", "stock 2", "stock 3"])) for row in pair]

    def model():
        if rng.random() < 0.35:
            return Model()
        if spots and rng.random() < 0.6:
            return Model(blind_spot=rng.choice(spots))
        return Model(rng.choice([0.02, 0.06, 0.08, 0.2, 1.0]), pleasant=0.4 * (output == "text under prefer"))

    models = {TODAY: Model(), **{name: model() for name in CHEAPER}}
    side_faults = rng.choice([0.0, 0.3, 1.0])
    return Agent(seed, output, frozenset(troubles), rows, models, side_faults, rng.choice([0.0, 0.01, 0.03]))


@asynccontextmanager
async def serving(agent):
    """Serve the agent's models on loopback. Gives the base URL, and a function that asks one."""

    async def handle(request):
        body = await request.json()
        text = agent.reply(body["model"], body["messages"][-1]["content"].removeprefix("main "))
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 1000, "completion_tokens": 0}
        return web.json_response({"model": body["model"], "choices": [choice], "usage": usage})

    async def ask(model, prompt):
        body = {"model": model, "messages": [{"role": "user", "content": prompt}]}
        async with session.post(f"{url}/chat/completions", json=body, raise_for_status=True) as response:
            return (await response.json())["choices"][0]["message"]["content"]

    server = await asyncio.get_running_loop().create_server(web.Server(handle, access_log=None), "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    try:
        async with aiohttp.ClientSession() as session:
            yield url, ask
    finally:
        server.close()
