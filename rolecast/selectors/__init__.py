"""What to evaluate next. The names here are all that a selector of your own needs; see `protocol` for the rules."""

from rolecast.core.messages import (
    Advice,
    Conclusion,
    Consult,
    Done,
    Estimate,
    Evaluate,
    Reward,
    Skipped,
    Wait,
    Withdraw,
)
from rolecast.selectors.protocol import Context, Selector

__all__ = [
    "Advice",
    "Conclusion",
    "Consult",
    "Context",
    "Done",
    "Estimate",
    "Evaluate",
    "Reward",
    "Selector",
    "Skipped",
    "Wait",
    "Withdraw",
]
