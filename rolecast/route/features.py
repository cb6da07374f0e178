"""An input as numbers. The same code serves fitting and production, so the two cannot drift apart."""

from __future__ import annotations

import dataclasses
import inspect
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rolecast.core.errors import ConfigError

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Embed = Callable[[Any], Any]

BUCKETS = 2**15  # terms are hashed into these, which bounds a router's size and keeps the user's text out of it
_END_CHARS = 3_000  # of a longer text, only so much of each end is read
_DEEPEST = 16
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces, where a character stands for a word
_TOKEN = re.compile(rf"([{_UNSPACED}]|[^\W{_UNSPACED}]+)|([^\w\s])")
_PAIRING = 1_000_003  # odd, so that a pair's hash depends on both tokens and on their order
_LENGTH_WEIGHT = 0.2  # one standard deviation of length, against a whole text's terms at 1
_TOPIC_WEIGHT = 0.5  # of all an input's topics together, on the same scale


@dataclass(frozen=True, slots=True)
class Parsed:
    """One input. `terms` are the buckets of its tokens and pairs of tokens, and `words` the hashes of its words."""

    terms: Ints
    counts: Ints
    words: Ints
    chars: int
    draw: float  # from 0 to 1, as if at random, but always the same for the same text
    tags: Mapping[str, str]
    embedding: Floats


def text_of(given: object) -> str:
    """All the text and numbers in an input, be it a string, chat messages or a record."""
    return "\n".join(_pieces(given, _DEEPEST)).strip()


def check_embed(embed: object) -> None:
    """Raise a `ConfigError` unless this is a function or `None`."""
    if not (embed is None or callable(embed)):
        raise ConfigError(f"embed must be a function from an input to a list of numbers, not a {type(embed).__name__}.")


def parse(given: object, tags: Mapping[str, Any], embed: Embed | None) -> Parsed:
    """Raises a `ConfigError` if `embed` gives no vector. What `embed` itself raises is passed on."""
    text = text_of(given)
    read = text if len(text) <= 2 * _END_CHARS else f"{text[:_END_CHARS]}\n{text[-_END_CHARS:]}"
    found = _TOKEN.findall(read.casefold())
    tokens = np.array([_hash(word or sign) for word, sign in found], np.int64)
    is_word = np.array([bool(word) for word, _ in found], bool)
    terms, counts = np.unique(np.append(tokens, tokens[:-1] * _PAIRING + tokens[1:]) % BUCKETS, return_counts=True)
    embedding = _vector(embed(given)) if embed and text else np.zeros(0)
    labels = {name: str(value) for name, value in tags.items()}
    return Parsed(terms, counts, np.unique(tokens[is_word]), len(text), _hash(text) / 2**32, labels, embedding)


@dataclass(frozen=True, slots=True)
class Familiar:
    """What the inputs that a router learnt from were like.

    Nearly all had at least `least` of their words among the others' `words`. Those of the `template`, which every
    one had, do not count. `tags` has each tag's values.
    """

    words: Ints
    template: Ints
    least: float
    tags: Mapping[str, list[str]]

    def holds(self, parsed: Parsed) -> bool:
        """Whether an input is like those."""
        if not parsed.chars or any(parsed.tags.get(name, "") not in values for name, values in self.tags.items()):
            return False
        known = _among(parsed.words[~_among(parsed.words, self.template)], self.words)
        return bool(known.sum() >= self.least * max(1, len(known)))


@dataclass(frozen=True, slots=True)
class Encoder:
    """Gives an input's TF-IDF over the buckets, and then its length, its tags and its embedding, centred and scaled."""

    idf: Floats
    tags: Mapping[str, list[str]]
    centre: Floats
    scale: Floats

    @classmethod
    def fit(cls, inputs: list[Parsed], tags: Mapping[str, list[str]]) -> Encoder:
        """The encoder for inputs such as these."""
        frequency = np.bincount(np.concatenate([parsed.terms for parsed in inputs]), minlength=BUCKETS)
        measures = np.array([_measures(parsed, tags) for parsed in inputs])
        spread = measures.std(0)
        scale = np.ones(len(spread))
        scale[:2] = _LENGTH_WEIGHT / np.where(spread[:2] > 1e-9, spread[:2], np.inf)
        if size := len(inputs[0].embedding):  # as a whole, it weighs as much as the terms
            scale[-size:] = 1 / (np.linalg.norm(spread[-size:]) or np.inf)
        return cls(np.log((1 + len(inputs)) / (1 + frequency)) + 1, tags, measures.mean(0), scale)

    @staticmethod
    def measures(tags: Mapping[str, list[str]], embedded: int) -> int:
        """How many columns follow the buckets, where an embedding has `embedded` numbers."""
        return 2 + sum(map(len, tags.values())) + embedded

    @property
    def embedded(self) -> int:
        """The length of an embedding, or 0."""
        return len(self.centre) - self.measures(self.tags, 0)

    def encode(self, parsed: Parsed) -> tuple[Ints, Floats]:
        """The columns that are not 0, and their values."""
        weights = (1 + np.log(parsed.counts)) * self.idf[parsed.terms]
        if len(parsed.embedding) != self.embedded:
            raise ConfigError(
                f"embed gave {len(parsed.embedding)} numbers, and the router was fitted on {self.embedded}. "
                "Use the same embedding function."
            )
        measures = _measures(parsed, self.tags)
        return (
            np.append(parsed.terms, BUCKETS + np.arange(len(measures))),
            np.append(weights / (np.linalg.norm(weights) or 1.0), (measures - self.centre) * self.scale),
        )


@dataclass(frozen=True, slots=True)
class Topics:
    """The main `axes` along which the inputs' terms vary, and where on them the `centre` of the inputs lies.

    Two inputs on one subject may share few terms, and still lie in the same direction here.
    """

    axes: NDArray[np.float16]
    centre: Floats

    def of(self, terms: Ints, weights: Floats) -> Floats:
        """An input's direction."""
        return direction(weights @ self.axes[terms] - self.centre)


def direction(places: Floats) -> Floats:
    """One place on the topics' axes, or a row for each of many, at a fixed length."""
    lengths = np.linalg.norm(places, axis=-1, keepdims=True)
    return np.asarray(_TOPIC_WEIGHT * places / np.where(lengths > 1e-9, lengths, np.inf))


@dataclass(frozen=True, slots=True)
class Predictor:
    """A linear model of each combination's score, and then of each one's cost as a multiple of `costs_usd`.

    `weights` has a row for each of the encoder's columns, and then for each topic.
    """

    encoder: Encoder
    topics: Topics
    weights: Floats
    intercept: Floats
    costs_usd: Floats

    def predict(self, parsed: Parsed) -> Floats:
        """The outputs for one input."""
        columns, values = self.encoder.encode(parsed)
        topics = self.topics.of(parsed.terms, values[: len(parsed.terms)])
        return values @ self.weights[columns] + topics @ self.weights[columns[-1] + 1 :] + self.intercept

    def split(self, outputs: Floats) -> tuple[Floats, Floats]:
        """Scores and costs, from the outputs for one input or many."""
        count = len(self.costs_usd)
        # A line can pass below 0, where a dear combination would look free.
        return outputs[..., :count], np.maximum(outputs[..., count:], 0.2) * self.costs_usd

    def choose(self, outputs: Floats, price: float) -> Ints:
        """The combination with the highest score less `price` for each dollar."""
        scores, costs_usd = self.split(outputs)
        return np.asarray((scores - price * costs_usd).argmax(-1))


def _among(words: Ints, ordered: Ints) -> Mask:
    """As `np.isin`, which would sort the whole vocabulary again for each input."""
    return np.asarray(np.searchsorted(ordered, words, "right") > np.searchsorted(ordered, words))


def _measures(parsed: Parsed, tags: Mapping[str, list[str]]) -> Floats:
    """Length counts twice, since difficulty tends to follow its logarithm and cost the length itself."""
    marks = [parsed.tags.get(name, "") == value for name, values in tags.items() for value in values]
    return np.concatenate([[math.log1p(parsed.chars), parsed.chars], marks, parsed.embedding])


def _pieces(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif value is None or not depth:
        return
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _pieces(item, depth - 1)
    elif dataclasses.is_dataclass(value):
        yield from _pieces([getattr(value, field.name) for field in dataclasses.fields(value)], depth)
    elif (text := str(value)) == object.__repr__(value):  # only an address
        yield from _pieces(getattr(value, "__dict__", None), depth)
    else:
        yield text


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _vector(given: Any) -> Floats:
    if inspect.iscoroutine(given):
        given.close()
        raise ConfigError("embed must be a plain function, not an async one, since router.choose does not wait.")
    try:
        vector = np.asarray(given, float)
    except (TypeError, ValueError):
        vector = np.zeros(0)
    if vector.ndim != 1 or not len(vector) or not np.isfinite(vector).all():
        raise ConfigError("embed must take one input and return one flat list of finite numbers.")
    return vector
