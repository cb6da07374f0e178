"""Ready-made `eval_fn`s. Each takes `(expected, actual)`; set an option with `functools.partial`.

A wrong answer scores 0. What cannot be graded raises, so that the evaluation is skipped and reported, not scored.
"""

from rolecast.scorers.expressions import math
from rolecast.scorers.judges import judge, prefer, rubric
from rolecast.scorers.labels import agreement
from rolecast.scorers.letters import choice
from rolecast.scorers.matching import contains, exact
from rolecast.scorers.quantities import numeric

__all__ = ["agreement", "choice", "contains", "exact", "judge", "math", "numeric", "prefer", "rubric"]
