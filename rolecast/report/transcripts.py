"""Chooses the inputs, outputs and errors that the HTML report carries, within a fixed number of bytes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from jinja2.utils import htmlsafe_json_dumps

from rolecast.core.results import Combo, Evidence, Transcript
from rolecast.report import actions
from rolecast.report.notation import abridged, counted, printable

MOST_COMBINATIONS = 30
_MOST_DATAPOINTS = 5_000
_LONGEST_TEXT = 4_000
_ESSENTIAL = 5  # the pick, and the four that the summary may compare it with
_ESSENTIAL_BYTES = 8_000_000
_ALL_BYTES = 12_000_000

_Question = tuple[str | None, str | None]
_Run = tuple[float | str | None, ...]


@dataclass(slots=True)
class Excerpt:
    """`questions` maps a datapoint to its input and expected answer; `runs` maps a rank and a datapoint to the
    score, output and error and, where either run acted, to the actions and how they differ from today's.
    """

    questions: dict[int, _Question] = field(default_factory=dict)
    runs: dict[int, dict[int, _Run]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def excerpt(evidence: Evidence, ranked: Sequence[tuple[int, Combo]]) -> Excerpt:
    """As much as fits. `ranked` holds ranks and combinations, the most wanted first."""
    result = Excerpt()
    passed_over = _passed_over(evidence, [combo for _, combo in ranked[:_ESSENTIAL]])
    size = long_texts = 0
    unseen: set[int] = set()
    for rank, combo in ranked:
        questions: dict[int, _Question] = {}
        runs: dict[int, _Run] = {}
        cut = 0
        for t in evidence.transcripts(combo.models):
            if t.datapoint not in result.questions:
                if t.datapoint in passed_over or len(result.questions) + len(questions) >= _MOST_DATAPOINTS:
                    unseen.add(t.datapoint)
                    continue
                questions[t.datapoint] = _question(t)
                size += _bytes(questions[t.datapoint])
                cut += _long(t.input, t.expected)
            runs[t.datapoint] = _run(t)
            size += _bytes(runs[t.datapoint])
            cut += _long(t.output, t.error)
            if size > _ALL_BYTES:
                break
        if size > _ALL_BYTES:
            break
        if runs:
            result.questions.update(questions)
            result.runs[rank] = runs
            long_texts += cut
    if unseen:
        result.left_out.append(
            f"Outputs are shown for {counted(len(result.questions), 'datapoint')}, and {len(unseen):,} are left out. "
            "Those where the leading combinations differ or fail were kept first, so they are not a fair sample."
        )
    if long_texts:
        result.left_out.append(f"{counted(long_texts, 'text')} of over {_LONGEST_TEXT:,} characters lost the middle.")
    return result


def _passed_over(evidence: Evidence, combos: Sequence[Combo]) -> set[int]:
    """The datapoints to drop so that all of `combos` fit. Those on which they all agree go first."""
    sizes: Counter[int] = Counter()
    scores: dict[int, float | None] = {}
    telling: set[int] = set()
    for combo in combos:
        for t in evidence.transcripts(combo.models):
            sizes[t.datapoint] += _bytes(_run(t)) + (0 if t.datapoint in scores else _bytes(_question(t)))
            if scores.setdefault(t.datapoint, t.score) != t.score or t.error:
                telling.add(t.datapoint)
    order = sorted(sizes, key=lambda point: (point not in telling, point))
    total = 0
    for kept, point in enumerate(order):
        total += sizes[point]
        if total > _ESSENTIAL_BYTES or kept == _MOST_DATAPOINTS:
            return set(order[kept:])
    return set()


def _question(t: Transcript) -> _Question:
    held = any(action.held for action in t.expected_actions)
    expected = [] if held else [t.expected]
    return _text(t.input), _text("\n".join(filter(None, [*expected, actions.listed(t.expected_actions)])))


def _run(t: Transcript) -> _Run:
    if not (t.actions or t.expected_actions):
        return t.score, _text(t.output), _text(t.error)
    output = None if any(action.held for action in t.actions) else t.output
    differences = "\n".join(actions.differences(t))
    return t.score, _text(output), _text(t.error), _text(actions.listed(t.actions)), _text(differences)


def _text(text: str | None) -> str | None:
    return None if text is None else printable(abridged(text, _LONGEST_TEXT), keep="\n\r\t")


def _long(*texts: str | None) -> int:
    return sum(len(text or "") > _LONGEST_TEXT for text in texts)


def _bytes(value: _Question | _Run) -> int:
    """Its size in the page, with its key. Markup and other scripts take up to 12 bytes a character there."""
    return len(htmlsafe_json_dumps(value)) + 12
