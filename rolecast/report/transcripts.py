"""Chooses the scores, inputs and outputs that the HTML report carries, within fixed limits of bytes and of reading."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from jinja2.utils import htmlsafe_json_dumps

from rolecast.core.results import Combo, Evidence, Mark, Transcript
from rolecast.core.tools import Action
from rolecast.report import actions
from rolecast.report.notation import abridged, counted, printable
from rolecast.report.steps import readable

_MOST_SCORES = 300_000
_MOST_INPUTS = 1_000
_OTHER_RUNS = 5_000  # shared by the combinations that are not leaders, to bound the reading
_LEAST_RUNS = 10  # of each of those
_BATCHES = (0, 20, 100, 400)  # inputs are read in growing batches, since the bytes may run out early
_LONGEST_TEXT = 4_000
_LEADERS_BYTES = 7_000_000
_ALL_BYTES = 11_000_000

_Question = tuple[str | None, str | None]
_Run = tuple[float | str | None, ...]
_Marks = Mapping[int, Mark]


@dataclass(slots=True)
class Excerpt:
    """`scores` has, by rank, all the datapoints that a combination was scored on and then its scores on them.

    The rest is a selection. `questions` maps a datapoint to its input and expected answer. `runs` maps a rank and a
    datapoint to the score, output and error and, where either run acted, the actions and how they differ from today's.
    """

    scores: dict[int, tuple[list[int], list[float]]] = field(default_factory=dict)
    questions: dict[int, _Question] = field(default_factory=dict)
    runs: dict[int, dict[int, _Run]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)


def excerpt(evidence: Evidence, ranked: Sequence[tuple[int, Combo]], leaders: int) -> Excerpt:
    """As much as fits. `ranked` holds ranks and combinations. The first `leaders` of them get the same datapoints."""
    builder, room = _Builder(evidence), _MOST_SCORES
    marks: dict[int, _Marks] = {}
    for rank, combo in ranked:
        if (room := room - combo.n) < 0 and len(marks) >= leaders:
            break
        marks[rank] = evidence.marks(combo.models)
    chosen = ranked[: len(marks)]
    order = _by_interest(list(marks.values()), leaders)
    points = order[:_MOST_INPUTS]
    for start, end in pairwise((*_BATCHES, _MOST_INPUTS)):
        if not builder.add(chosen[:leaders], points[start:end], _LEADERS_BYTES):
            break
    others = chosen[leaders:]
    for place, (rank, combo) in enumerate(others):
        share = max(_LEAST_RUNS, _OTHER_RUNS // len(others))
        own = [point for point in marks[rank] if marks[rank][point].is_broken][: share // 2]
        own += [point for point in points if point in marks[rank] and point not in own][: share - len(own)]
        builder.add([(rank, combo)], own, builder.size + (_ALL_BYTES - builder.size) // (len(others) - place))
    result = builder.result
    result.runs = {rank: result.runs[rank] for rank in marks if rank in result.runs}  # the page shows the first two
    for rank in result.runs:
        scored = {point: mark.score for point, mark in marks[rank].items() if mark.score is not None}
        result.scores[rank] = list(scored), list(scored.values())
    if (shown := sum(map(len, result.runs.values()))) < (total := sum(len(marks[rank]) for rank in result.runs)):
        result.left_out.append(
            f"Outputs are shown for {shown:,} of {total:,} runs, on {len(result.questions):,} of {len(order):,} "
            "inputs. Those where the leading setups differ or fail were kept first, so they are not a fair sample."
        )
    if builder.long_texts:
        texts = counted(builder.long_texts, "text")
        result.left_out.append(f"{texts} of over {_LONGEST_TEXT:,} characters lost the middle.")
    return result


def _by_interest(marks: Sequence[_Marks], leaders: int) -> list[int]:
    """Datapoints: first those on which the leaders differ or break, then those on which any combination does."""
    telling: list[set[int]] = []
    first: dict[int, float | None] = {}
    for own in marks:
        telling.append(
            {p for p, mark in own.items() if first.setdefault(p, mark.score) != mark.score or mark.is_broken}
        )
    among_leaders, among_all = set().union(*telling[:leaders]), set().union(*telling)
    # The page opens with the first two combinations, so the datapoints on which those differ come before all others.
    opening = set().union(*telling[:2])
    return sorted(first, key=lambda p: (p not in opening, p not in among_leaders, p not in among_all, p))


class _Builder:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.result = Excerpt()
        self.size = 0
        self.long_texts = 0

    def add(self, ranked: Sequence[tuple[int, Combo]], points: Sequence[int], most_bytes: int) -> bool:
        """Add all their runs on each of `points` in turn. It returns false once `size` would pass `most_bytes`."""
        questions: dict[int, tuple[_Question, int]] = {}
        runs: dict[int, dict[int, tuple[_Run, int]]] = {}
        for rank, combo in ranked if points else ():
            for t in map(readable, self._evidence.transcripts(combo.models, points)):
                if t.datapoint not in questions and t.datapoint not in self.result.questions:
                    questions[t.datapoint] = _question(t), _long(t.input, t.expected)
                runs.setdefault(t.datapoint, {})[rank] = _run(t), _long(t.output, t.error)
        for point in filter(runs.__contains__, points):
            parts = [*runs[point].values(), *([questions[point]] if point in questions else [])]
            size = len(htmlsafe_json_dumps([part for part, _ in parts])) + 12 * len(parts)  # with their keys
            if self.size + size > most_bytes:
                return False
            self.size += size
            self.long_texts += sum(cut for _, cut in parts)
            if point in questions:
                self.result.questions[point] = questions[point][0]
            for rank, (run, _) in runs[point].items():
                self.result.runs.setdefault(rank, {})[point] = run
        return True


def expected_of(t: Transcript) -> str:
    """The expected answer and actions, or today's. A run that was held has only its actions."""
    held = any(action.held for action in t.expected_actions)
    return with_actions("" if held else t.expected, t.expected_actions)


def with_actions(output: str | None, taken: Sequence[Action]) -> str:
    """An output, and under it the run's actions."""
    listed = actions.listed(taken)
    return f"{output}\n\nActions:\n{listed}" if output and listed else output or listed


def output_of(t: Transcript) -> str | None:
    """A run that was held has no output."""
    return None if any(action.held for action in t.actions) else t.output


def _question(t: Transcript) -> _Question:
    return _text(t.input), _text(expected_of(t))


def _run(t: Transcript) -> _Run:
    if not (t.actions or t.expected_actions):
        return t.score, _text(t.output), _text(t.error)
    differences = "\n".join(actions.differences(t))
    return t.score, _text(output_of(t)), _text(t.error), _text(actions.listed(t.actions)), _text(differences)


def _text(text: str | None) -> str | None:
    return None if text is None else printable(abridged(text, _LONGEST_TEXT), keep="\n\r\t")


def _long(*texts: str | None) -> int:
    return sum(len(text or "") > _LONGEST_TEXT for text in texts)
