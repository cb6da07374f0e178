"""Whatever a field of a record holds, a log is read or refused, and never crashes its reader."""

import copy
import random
from contextlib import suppress

import pytest

from rolecast import ConfigError
from rolecast.logs.loading import load_log
from rolecast.logs.survey import survey
from tests.logs.conftest import SDKS

ODD = [None, "", "x", 0, -1, 1e300, True, [], {}, [None], [[]], {"a": 1}, ["x"], '{"a', "\ud800", "http://[", "[1]"]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", SDKS)
def test_a_record_with_an_odd_value_is_read_or_refused(records, write, name):
    clean, draws, read = records(name)[:3], random.Random(0), 0
    for _ in range(40):
        damaged = copy.deepcopy(clean)
        for holder, key in draws.sample(list(places(damaged)), 6):
            holder[key] = copy.deepcopy(draws.choice(ODD))
        with suppress(ConfigError):
            read += survey(load_log(write(damaged))).runs
    assert read
