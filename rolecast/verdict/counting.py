"""What a score counts for in a proof of `match`. Under a built-in scorer each row only passes or fails."""

from __future__ import annotations

from statistics import fmean

from rolecast.core.messages import Reward

_ROUNDING = 1e-9


def counted(score: float, pass_mark: float | None) -> float:
    """1 for a pass and 0 for a failure. With no `pass_mark`, the score itself."""
    return score if pass_mark is None else float(score >= pass_mark - _ROUNDING)


def counted_reward(reward: Reward, pass_mark: float | None) -> float:
    """The same for a cell. With repeats, it is the share of its runs that pass."""
    if pass_mark is None:
        return reward.score
    if not reward.samples:
        return float(reward.score >= pass_mark - _ROUNDING)
    return fmean(counted(sample, pass_mark) for sample in reward.samples)


def wins(reward: Reward, pass_mark: float) -> float:
    """The share of a cell's runs that score above the pass mark, as a win under `prefer` does."""
    return fmean(sample > pass_mark + _ROUNDING for sample in reward.samples or (reward.score,))
