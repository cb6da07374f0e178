"""Ridge regression from an input to each combination's score and cost. Only this module needs scikit-learn.

An input goes to the combination with the highest predicted score, less a price on its predicted cost. The penalties and
that price are chosen on leave-one-out predictions.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rolecast.core.errors import ConfigError
from rolecast.route.cases import Sample
from rolecast.route.features import BUCKETS, Encoder, Familiar, Floats, Mask, Predictor, Topics, direction

_PENALTIES = np.geomspace(0.3, 300, 7)  # from next to none to next to all, for rows of length about 1
_TOPICS = 32  # half as many gain much less on the recorded tables, and twice as many no more


@dataclass(frozen=True, slots=True)
class Fit:
    """`unseen` has the outputs for each row of `sample` as they would be had that row been left out.

    Those are spread as the outputs for new inputs will be, so a price that is set on them holds in production.
    `routable` marks the rows that are familiar.
    """

    sample: Sample
    familiar: Familiar
    predictor: Predictor
    unseen: Floats
    routable: Mask


def ridge_class() -> Any:
    """Raises a `ConfigError` that names the extra if it is missing."""
    try:
        from sklearn.linear_model import RidgeCV
    except ImportError:
        raise ConfigError('Routing needs scikit-learn. In a clone of rolecast, run: pip install ".[route]"') from None
    return RidgeCV


def fit(sample: Sample) -> Fit:
    """Needs two rows or more. Each penalty is chosen by leaving one row out at a time."""
    from scipy.sparse import csr_matrix, hstack

    familiar = sample.familiar()
    encoder = Encoder.fit(sample.inputs, familiar.tags)
    columns, values = zip(*map(encoder.encode, sample.inputs), strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    shape = len(columns), BUCKETS + len(encoder.centre)
    features = csr_matrix((np.concatenate(values), np.concatenate(columns), starts), shape)
    topics, directions = _topics(features[:, :BUCKETS])

    costs_usd = sample.costs_usd.mean(0)
    count = len(costs_usd)
    # How hard an input is for all is easier to learn than whom it suits, so each principal axis gets its own penalty.
    centred = sample.scores - sample.scores.mean(0)
    axes = np.eye(2 * count)
    axes[:count, :count] = np.linalg.eigh(centred.T @ centred)[1]
    targets = np.hstack([sample.scores, sample.costs_usd / np.where(costs_usd > 0, costs_usd, 1)]) @ axes
    ridge = ridge_class()(_PENALTIES, scoring=_closeness, alpha_per_target=True, store_cv_results=True)
    ridge.fit(hstack([features, csr_matrix(directions)], format="csr"), targets)
    unseen = ridge.cv_results_[:, np.arange(2 * count), np.searchsorted(_PENALTIES, ridge.alpha_)]
    predictor = Predictor(encoder, topics, ridge.coef_.T @ axes.T, ridge.intercept_ @ axes.T, costs_usd)
    return Fit(sample, familiar, predictor, unseen @ axes.T, np.array(list(map(familiar.holds, sample.inputs))))


def _topics(terms: Any) -> tuple[Topics, Floats]:
    """The principal axes of a sparse matrix, and each row's direction on them as if it were a new input.

    A row pulls the axes towards itself. Left in, that pull would make a price that is set on these rows too low.
    """
    from scipy.linalg import eigh

    count = terms.shape[0]
    products = (terms @ terms.T).toarray()
    means = products.mean(0)
    products -= means + means[:, None] - means.mean()
    own = products.diagonal().copy()
    spreads, shares = eigh(products, subset_by_index=(max(0, count - _TOPICS), count - 1), overwrite_a=True)
    shared = spreads > own.max() + 1e-6  # any other axis may be that of a single row
    shares = shares[:, shared] / np.sqrt(spreads[shared])
    axes = (terms.T @ shares).astype(np.float16)
    places = terms @ axes.astype(float)
    centre = places.mean(0)
    return Topics(axes, centre), direction(places - centre - own[:, None] * shares)


def _closeness(estimator: Any, features: Floats, targets: Floats) -> float:
    """Squared error, as by default. Given a scorer, RidgeCV keeps its predictions and not just their errors."""
    return -float(np.mean((estimator.predict(features) - targets) ** 2))
