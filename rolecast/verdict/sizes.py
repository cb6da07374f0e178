"""How many rows a proof of `match` takes. This is for forecasts: no proof rests on it."""

from __future__ import annotations

import math

CONTROL_ROWS = 20
"""The rows on which the controls are graded first. A scorer that plainly works needs no more."""
LABEL_ROWS = 300
"""Where the outputs are labels, today's are read on so many rows. A label of 1 in 100 is then seen 95 times in 100."""
MAYBE_SINGLES = 0.4
"""So large a share of the first rows may have an output that no other has, and those rows are still read for labels."""
SCREEN_SHARE = 0.25
"""Choosing the contenders may cost this share of what today's setup costs on the rows that a proof may take."""

_AMPLE = 7.5  # over the margin squared: the rows in which a rival that uses half of the margin is usually proven
_NEED = 3.8  # the log wealth that a contender with its usual share of the error must gain
_SCREEN_ROWS = 40  # the usual length of the screen, whose rows the test cannot use
_MOST_BET = 0.9


def ample_for(margin: float) -> float:
    """How many rows a proof may fairly take, where the margin is this share of the scores' range."""
    return _AMPLE / max(margin, 0.01) ** 2


def rows_for_proof(margin: float, disagreement: float = 0.0) -> int:
    """The median number of distinct rows that prove a candidate which is as good as the baseline.

    `disagreement` is the share of rows that one of the two passes and the other fails. With none, this is about the
    least that any proof takes. One search in five takes over one and a half times as many.
    """
    square = disagreement + margin**2
    bet = min(_MOST_BET, margin / square)
    return _SCREEN_ROWS + math.ceil(_NEED / (bet * margin - bet**2 * square / 2))
