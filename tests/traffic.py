"""Simulated traffic for routing: inputs on two topics, and models whose skill depends on the topic."""

import random

import rolecast

WORDS = {
    "chat": ["hello", "thanks", "weather", "holiday", "recipe", "garden", "movie", "friend"],
    "math": ["integral", "prime", "matrix", "proof", "vector", "limit", "theorem", "angle"],
}
FILLER = ["please", "tell", "me", "about", "the", "some", "this", "now", "what", "of"]
# A model's cost, and its chance on each topic.
TWO = {"small": (0.001, {"chat": 0.95, "math": 0.1}), "large": (0.01, {"chat": 0.95, "math": 0.95})}
HALFWAY_USD = 0.006


def texts(count, seed=0):
    """Distinct texts, of like length on both topics."""
    rng = random.Random(seed)
    made = {}
    while len(made) < count:
        words = rng.choices(WORDS[rng.choice(list(WORDS))], k=3) + rng.choices(FILLER, k=rng.randint(3, 8))
        made[" ".join(rng.sample(words, len(words)))] = None
    return list(made)


def topic(text):
    return "math" if set(text.lower().split()) & set(WORDS["math"]) else "chat"


def is_right(skills, model, text, topic_of=topic):
    return random.Random(f"{model} {text.lower().split()}").random() < skills[model][1][topic_of(text)]


def traffic(inputs, skills=TWO, topic_of=topic, runs=None):
    """A problem whose agent charges its model's cost, and notes each run in `runs`."""

    async def agent(models, text):
        model = models["solver"]
        rolecast.charge(skills[model][0])
        if runs is not None:
            runs.append((model, text))
        return is_right(skills, model, text, topic_of)

    rows = [row if isinstance(row, rolecast.Datapoint) else (row, True) for row in inputs]
    return rolecast.Problem(agent, {"solver": list(skills)}, rows, lambda _, right: right, version="1")


async def route(problem, engine=None, **options):
    async with rolecast.Engine(**engine or {}) as opened:
        return await opened.route(problem, **options)
