"""Which tags a score was given under, so that a datapoint is graded again once its tags are edited."""

from __future__ import annotations

import json

from rolecast.identity.hashing import digest
from rolecast.store.records import Spec


def tag_digests(spec: Spec) -> dict[str, str]:
    """By key, a digest of the tags of each datapoint that has any."""
    tagged = zip(spec.datapoints, spec.tags, strict=False)  # there may be no tags at all
    return {key: digest(json.dumps(tags, sort_keys=True)) for key, tags in tagged if tags}
