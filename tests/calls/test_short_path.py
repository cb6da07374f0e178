"""How much of rolecast one call runs, once its address and its model have been seen."""

import sys
from collections import Counter
from pathlib import Path

import rolecast
from rolecast.calls.meter import MeteredCall
from tests.loopback import ChatServer

PACKAGE = Path(rolecast.__file__).parent
MOST_FILES = 22


async def profiled(tmp_path):
    """The files and the meter's methods that each of ten rewritten, stored and traced calls runs under a budget."""
    calls = []

    def agent(given):
        files, methods = set(), Counter()

        def note(frame, event, argument):
            if event == "call" and (path := Path(frame.f_code.co_filename)).is_relative_to(PACKAGE):
                files.add(path.relative_to(PACKAGE).as_posix())
                asker = frame.f_back.f_code.co_filename
                if frame.f_code.co_qualname.startswith(MeteredCall.__name__) and asker.endswith("pipeline.py"):
                    methods[frame.f_code.co_name] += 1

        sys.setprofile(note)
        try:
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": given}]
            body, key = {"model": "gpt-4.1", "messages": messages}, {"authorization": "Bearer sk-0123456789abcdefghij"}
            return server._client.post(f"{server.url}/v1/chat/completions", json=body, headers=key).status_code
        finally:
            sys.setprofile(None)
            calls.append((files, methods))

    rows = [(f"Where is order {i}?", "") for i in range(14)]
    roles = {"solver": rolecast.Role(prompt="Be brief")}
    problem = rolecast.Problem(agent, {"solver": ["gpt-4.1-mini"]}, rows, lambda *_: 1, roles=roles, version="1")
    with ChatServer(delay_s=0.03) as server:
        engine = rolecast.Engine(tmp_path / "s.db", max_concurrent=1)
        async with engine, engine.search(problem, "brute_force", budget_usd=5) as running:
            await running.results()
    assert {model for model, _ in server.requests} == {"gpt-4.1-mini"}
    return calls[4:]


async def test_a_call_goes_to_the_meter_twice_and_runs_few_files_and_none_of_the_engines(tmp_path):
    calls = await profiled(tmp_path)
    assert all(methods == {"start": 1, "bill": 1} for _, methods in calls)
    assert not any(file.startswith("engine/") for files, _ in calls for file in files)
    # Listed prices are read afresh each minute, which one of these calls may meet.
    usual = sorted((files for files, _ in calls), key=len)[-2]
    assert len(usual) <= MOST_FILES, " ".join(sorted(usual))
