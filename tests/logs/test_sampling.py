import random

import pytest

from rolecast import ConfigError
from rolecast.logs.loading import load_log
from tests.logs import shop


def observations(sessions, calls_name_session):
    """Sessions of two traces, shuffled. The calls of the later half of the sessions are ten times as large."""
    rows = []
    for session in range(sessions):
        for trace in (f"{session}-a", f"{session}-b"):
            place = {"trace_id": trace, "session_id": f"s{session}"}
            rows.append(place | {"id": trace, "type": "SPAN", "input": str(session), "output": "Done."})
            for call in range(2):
                asked = [{"role": "user", "content": f"{trace} {call} " * (200 if 2 * session >= sessions else 20)}]
                content = {"type": "GENERATION", "model": "m", "input": asked, "output": shop.saying("Done.")}
                own = place if calls_name_session else {"trace_id": trace}
                rows.append(own | content | {"id": f"{trace}-{call}", "parent_observation_id": trace})
    random.Random(0).shuffle(rows)
    return rows


@pytest.mark.parametrize("calls_name_session", [True, False])
def test_a_log_too_large_to_hold_gives_a_fair_sample_of_whole_runs(write, calls_name_session):
    path = write(observations(1000, calls_name_session))
    runs = load_log(path, max_mb=3)
    assert 100 < len(runs) < 300 and runs.total == pytest.approx(1000, rel=0.25)
    assert all(len(run.calls) == 4 and run.id == f"s{run.input}" for run in runs)
    assert sum(int(run.input) >= 500 for run in runs) / len(runs) == pytest.approx(0.5, abs=0.12)
    assert f"random sample of {len(runs)}" in runs.warnings[0]
    assert [run.id for run in load_log(path, max_mb=3)] == [run.id for run in runs]


def test_conversations_with_no_id_are_sampled_whole(write):
    records = [record | {"run": None} for record in shop.recorded(200) if "tools" in record["request"]]
    runs = load_log(write(records), max_mb=0.3)
    assert 10 < len(runs) < 100 and all(len(run.calls) == 2 + ("charged" in run.input) for run in runs)


def test_one_session_that_fills_the_memory_is_refused(write):
    with pytest.raises(ConfigError, match="too large for max_mb"):
        load_log(write(record | {"run": "all"} for record in shop.recorded(50)), max_mb=0.1)
