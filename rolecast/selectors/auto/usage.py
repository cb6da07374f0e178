"""What a run takes, in dollars or seconds, as an arm's rate times a datapoint's size.

Arms see different datapoints, and hard ones often take more tokens, so plain means would not be comparable.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.records import Floats, Ints, Snapshot

_OWN_VARIANCE = 0.3**2  # of an arm's log rate, around what its candidates suggest; it steadies the first runs
_FLOOR = 1e-4  # of the largest amount, so that a free arm has a logarithm


@dataclass(frozen=True)
class RunAmounts:
    """Per arm: the `mean` over all datapoints, its `variance`, and a smoothed, positive `rate` to plan with."""

    mean: Floats
    variance: Floats
    rate: Floats


def estimate_usage(data: Snapshot, amounts: Floats) -> RunAmounts:
    """Fit one amount per reward. With none above 0, every rate is 1, so that evaluations are counted instead.

    An unknown amount counts as its arm's mean, or as the largest of all if the arm has none.
    """
    arms, columns = data.unseen.shape
    largest = np.fmax.reduce(amounts, initial=0.0)
    if not largest:
        return RunAmounts(np.zeros(arms), np.zeros(arms), np.ones(arms))
    if (unknown := np.isnan(amounts)).any():
        known = data.total(1.0 - unknown)
        usual = np.where(known > 0, data.total(np.nan_to_num(amounts)) / np.maximum(known, 1), largest)
        amounts = np.where(unknown, usual[data.row], amounts)
    total, n = data.total(amounts), np.maximum(data.n, 1)
    visits = np.bincount(data.column, minlength=columns)
    own = total / n
    noise = 0.25  # the variance of a run, relative to its mean
    # Rates and sizes are fitted in turn. The noisier the runs, the less one of them says about its datapoint's size.
    for _ in range(3):
        relative = np.divide(amounts, own[data.row], out=np.ones(len(amounts)), where=own[data.row] > 0)
        made_up = min(max(4 * noise, 0.1), 3.0)  # runs of average size, on each datapoint
        size = (np.bincount(data.column, relative, columns) + made_up) / (visits + made_up)
        own = total / np.maximum(data.total(size[data.column]), 1e-9)
        freedom = len(amounts) - np.count_nonzero(data.n) - np.count_nonzero(visits) / (1 + made_up)
        noise = float(np.sum((relative - size[data.column]) ** 2) + 0.1) / (max(freedom, 0) + 1)
    trust = data.n / (data.n + noise / _OWN_VARIANCE)
    log_own = np.log(np.maximum(own, _FLOOR * largest))
    rate = np.exp(trust * log_own + (1 - trust) * _by_candidates(data.choices, log_own, trust))
    mean = (total + np.where(data.n > 0, own, rate) * (data.unseen @ size + data.beyond)) / data.size
    return RunAmounts(mean, mean**2 * np.where(data.n > 0, noise / n * (1 - data.n / data.size), 1.0), rate)


def _by_candidates(choices: Ints, values: Floats, weights: Floats) -> Floats:
    """`values` smoothed to a sum of one effect per role and candidate."""
    fitted = np.full(len(values), np.average(values, weights=weights))
    for role in choices.T:
        fitted += (np.bincount(role, weights * (values - fitted)) / (np.bincount(role, weights) + 0.1))[role]
    return fitted
