"""The control for an agent whose output may not depend on its model: the output that it makes of another row's replies.

An output such as "Ticket 17 was handled" differs from row to row whatever the model says. Another row's output then
fails against it, and yet any model would pass. Running the agent on borrowed replies sends no call, but its other code
does run. So this is done only where the outputs do not visibly come from the replies.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from rolecast.core.calls import Call
from rolecast.core.outcomes import Outcome, as_text
from rolecast.providers import read_reply

_WORD = re.compile(r"\w+")
_LONGEST = 20_000  # characters of an output are read


def replies_of(run: Outcome) -> list[Call]:
    """The run's calls whose replies were kept."""
    return [call for call in run.replies or run.calls if call.reply and call.purpose == "agent"]


def show_replies(inputs: Sequence[object], runs: Sequence[Outcome]) -> bool:
    """Whether a quarter of the outputs hold a word that only the model can have supplied.

    That is a word of the run's replies which is not in its input. One that most outputs hold may be fixed text.
    """
    outputs = [_words((run.output or "")[:_LONGEST]) for run in runs]
    counts = Counter(word for words in outputs for word in words)
    shown = 0
    for given, run, words in zip(inputs, runs, outputs, strict=True):
        said = " ".join(reply.text for call in replies_of(run) if (reply := read_reply(call.reply)))
        supplied = (words & _words(said)) - _words(as_text(given)[0])
        shown += any(2 * counts[word] <= len(runs) for word in supplied)
    return 4 * shown >= len(runs)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))
