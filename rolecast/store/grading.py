"""The data that a score was given under, so that an output is graded again once that data is edited.

It is not part of the scorer's version: an edit to one datapoint's tags leaves the other scores, and the same search
carries on under the same budget.
"""

from __future__ import annotations

import json

from rolecast.identity.hashing import digest
from rolecast.store.records import Spec


def graded_under(spec: Spec) -> dict[str, str]:
    """By a datapoint's key, a digest of the scorer's own data and of the tags that it reads, if there are any."""
    data = spec.scorer_data
    found = dict.fromkeys(spec.datapoints, data) if data else {}
    if spec.scorer_reads_tags:
        tagged = zip(spec.datapoints, spec.tags, strict=False)  # there may be no tags at all
        found |= {key: digest(json.dumps([data, tags], sort_keys=True)) for key, tags in tagged if tags}
    return found
