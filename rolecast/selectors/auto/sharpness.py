"""How much more, or less, an arm's scores follow the ease of a datapoint than the model expects.

Strong arms are often steadier: they pass nearly every easy datapoint. The planner seldom runs them on those, so
without this correction a dear arm would be marked down against a cheap one that ran on everything.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rolecast.selectors.auto.model import ModelFit, respond
from rolecast.selectors.auto.prior import MADE_UP, sharpness_prior
from rolecast.selectors.auto.records import Floats, Snapshot


@dataclass(frozen=True)
class Sharpness:
    """Per arm: an ease's distance from `pivot` grows by the share `stretch`, which has a `covariance`."""

    pivot: Floats
    stretch: Floats
    covariance: Floats


def estimate_sharpness(data: Snapshot, fit: ModelFit) -> Sharpness:
    """Regress each reward's surprise on its prediction from all the other rewards."""
    expected, slope, noise = respond(fit.held_out, fit.held_out_variance, fit.settings.dispersion)
    weight = slope * slope / (noise + slope * slope * fit.held_out_variance)
    ease = fit.held_out - fit.skill[data.row]
    usual = weight @ ease / weight.sum()
    # Turning about the ease of the arm's own datapoints leaves the fit of its skill as it is.
    pivot = (data.total(weight * ease) + MADE_UP * usual) / (data.total(weight) + MADE_UP)
    distance = ease - pivot[data.row]
    surprise = ((data.score - fit.low) / fit.span - expected) / slope
    prior = sharpness_prior(data.choices)
    covariance = np.linalg.solve(np.eye(len(pivot)) + prior * data.total(weight * distance**2), prior)
    return Sharpness(pivot, covariance @ data.total(weight * distance * surprise), covariance)
