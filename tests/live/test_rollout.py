import asyncio
import json
import os
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing

import pytest
import structlog

import rolecast
from rolecast.live import journal, worker
from tests.loopback import CALL_USD

PRICES = {"a": {"input_price": 1, "output_price": 2}, "b": {"input_price": 0.25, "output_price": 0.5}}


def start(pick, store, **settings):
    return rolecast.rollout(pick, store=store, model_prices=PRICES, **{"margin": 0.2} | settings)


def talk(rollout, chat, key, score=None):
    """One turn. Returns the model that answered."""
    with rollout.run(key) as side:
        model = chat.ask("a", "my card number")[0]
    assert side == {"a": "today", "b": "pick"}[model]
    if score is not None:
        rollout.outcome(key, score(model))
    return model


def until_decided(rollout, chat, score):
    for count in range(1, 2_000):
        talk(rollout, chat, f"customer-{count}", score)
        if count % 20 == 0 and (status := rollout.status()).state != "trying":
            return status
    raise AssertionError(str(status))


def command(*arguments, code=0):
    done = subprocess.run([sys.executable, "-m", "rolecast", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def test_a_sound_pick_is_promoted_and_that_outlives_a_restart(chat, pick, each_store):
    with structlog.testing.capture_logs() as logs, start(pick, each_store) as rollout:
        status = until_decided(rollout, chat, lambda model: 1)
    assert (status.state, status.share, status.runs) == ("promoted", 0.95, len(chat.requests))
    assert "fail at most 20 more in 100" in status.claim
    swapped = sum(model == "b" for model, _ in chat.requests)
    assert (status.saved_usd, status.saving) == pytest.approx((0.75 * CALL_USD * swapped, 0.75))
    assert [(line["event"], line["share"]) for line in logs][::2] == [
        ("rollout_trying", 0.1),
        ("rollout_promoted", 0.95),
    ]
    with start(pick, each_store) as again:
        assert 80 < sum(talk(again, chat, key) == "b" for key in range(100)) < 100
        assert chat.ask("a", "outside any run")[0] == "a"


def test_a_worse_pick_is_withdrawn_also_from_a_run_under_way(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db") as rollout:
        key = next(key for key in range(200) if talk(rollout, chat, key, lambda model: model == "a") == "b")
        with rollout.run(key):
            status = until_decided(rollout, chat, lambda model: model == "a")
            assert chat.ask("a", "still here")[0] == "a"
        assert (status.state, status.share) == ("withdrawn", 0)
        assert "do worse than today's" in status.claim
        assert talk(rollout, chat, key) == "a"


def test_a_pick_that_is_down_fails_no_call_and_is_withdrawn_with_no_outcome(chat, pick, tmp_path):
    chat.reply = lambda model, prompt: {"a": "a"}[model]  # a 500 for the pick
    with start(pick, tmp_path / "live.db") as rollout:
        for key in range(200):
            with rollout.run(key):
                assert chat.ask("a", "hello") == "a"
        status = rollout.status()
    assert status.state == "withdrawn"
    assert "fail often" in status.claim
    assert status.pick.errors == status.pick.runs > 0


@pytest.mark.parametrize("calls_again", [False, True])
def test_a_turn_under_way_at_a_withdrawal_counts_whole_or_not_at_all(chat, pick, tmp_path, calls_again):
    chat.reply = lambda model, prompt: {"a": "a"}[model]
    with start(pick, tmp_path / "live.db") as rollout:
        for key in range(200):
            with rollout.run(key) as side:
                if side == "pick":
                    chat.ask("a", "hello")
                    rollout.withdraw()
                    if calls_again:
                        chat.ask("a", "hello again")
                    break
        talk(rollout, chat, "after the withdrawal", lambda model: 1)
        status = rollout.status()
    assert (status.pick.runs, status.pick.errors, status.mixed) == ((0, 0, 1) if calls_again else (1, 1, 0))
    assert status.today.runs == key


def test_a_conversation_keeps_its_side_in_every_process_when_the_share_grows(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db") as rollout:
        before = [talk(rollout, chat, f"early-{key}", lambda model: 1) for key in range(40)]
        until_decided(rollout, chat, lambda model: 1)
        assert [talk(rollout, chat, f"early-{key}") for key in range(40)] == before
    with start(pick, tmp_path / "live.db") as other:
        assert [talk(other, chat, f"early-{key}") for key in range(40)] == before
        assert other.status().mixed == 0
    assert before.count("a") > 25


def test_a_run_is_served_by_its_own_rollout_whatever_was_started_after_it(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db") as rollout, start(pick, tmp_path / "other.db"), rolecast.apply(pick):
        assert {talk(rollout, chat, key) for key in range(60)} == {"a", "b"}


def test_outcomes_count_once_from_any_process_and_in_any_order(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db") as serving, start(pick, tmp_path / "live.db") as feedback:
        feedback.outcome(1, 0.25)
        feedback.outcome("never run", 1)
        feedback.status()
        talk(serving, chat, "1", lambda model: 1)
        talk(serving, chat, 2)
        with pytest.raises(ZeroDivisionError), serving.run(3):
            serving.outcome(3, 1 / 0)
        serving.status()
        for key, score in [(2, 0.5), (2, 1), (3, 1)]:
            feedback.outcome(key, score)
        status = feedback.status()
    assert (status.runs, status.waiting) == (3, 0)
    assert sum(side.scored * (side.score or 0) for side in (status.pick, status.today)) == pytest.approx(0.75)


@pytest.mark.parametrize(("default", "scored", "missing"), [(None, 0, 20), (1.0, 20, 0)])
def test_a_run_with_no_outcome_gets_the_default_or_is_missing(chat, pick, tmp_path, default, scored, missing):
    with start(pick, tmp_path / "live.db", default=default, wait_s=0.2) as rollout:
        for key in range(20):
            talk(rollout, chat, key)
        time.sleep(0.25)
        status = rollout.status()
    assert (status.pick.scored + status.today.scored, status.pick.missing + status.today.missing) == (scored, missing)


async def test_concurrent_tasks_each_get_their_own_side(chat, pick, tmp_path):
    async def run(key):
        async with rollout.run(key) as side:
            replies = await asyncio.gather(chat.aask("a", key), asyncio.to_thread(chat.ask, "a", key))
        return side, {reply[0] for reply in replies}

    with start(pick, tmp_path / "live.db") as rollout:
        served = await asyncio.gather(*map(run, range(60)))
    assert {(side, *models) for side, models in served} == {("pick", "b"), ("today", "a")}


def test_the_store_is_private_and_holds_no_prompt_reply_or_key(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db") as rollout:
        talk(rollout, chat, "ada@example.com", lambda model: 1)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("live.db*"))
    assert b"outcome" in stored
    assert b"card number" not in stored
    assert b"ada@" not in stored
    assert stat.S_IMODE((tmp_path / "live.db").stat().st_mode) == 0o600


def test_calls_go_on_while_the_store_is_locked_and_records_are_kept_up_to_the_bound(chat, pick, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "MOST_RUNS", 50)
    with start(pick, tmp_path / "live.db") as rollout:
        with closing(sqlite3.connect(tmp_path / "live.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            assert {talk(rollout, chat, key, lambda model: 1) for key in range(150)} == {"a", "b"}
        status = rollout.status()
    assert status.runs >= 50
    assert status.dropped == 150 - status.runs > 0
    assert "Not recorded while the store was down" in str(status)


def test_a_batch_whose_commit_was_not_heard_of_counts_once(chat, pick, tmp_path, monkeypatch):
    opened = journal.opened

    class Unheard:
        def __init__(self, *arguments):
            self.inner = opened(*arguments)

        def __enter__(self):
            return self.inner.__enter__()

        def __exit__(self, *exception):
            self.inner.__exit__(*exception)
            raise rolecast.StoreError("The connection was cut.")

    with start(pick, tmp_path / "live.db") as rollout:
        with monkeypatch.context() as patch:
            patch.setattr(journal, "opened", Unheard)
            model = talk(rollout, chat, 1)
            with pytest.raises(rolecast.StoreError):
                rollout.status()
        status = rollout.status()
    side = status.pick if model == "b" else status.today
    assert side.cost_usd == pytest.approx(CALL_USD / (4 if model == "b" else 1))


def test_a_later_worker_keeps_the_first_settings_and_an_edited_comment_is_the_same_rollout(chat, pick, tmp_path):
    with start(pick, tmp_path / "live.db", margin=0.1) as rollout:
        talk(rollout, chat, 1)
    pick.write_text(f"# ours\n{pick.read_text()}")
    with structlog.testing.capture_logs() as logs, start(pick, tmp_path / "live.db", margin=0.5) as rollout:
        assert (rollout.status().margin, rollout.status().runs) == (0.1, 1)
    assert logs[0]["event"] == "rollout_keeps_its_first_settings"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"margin": 3}, "0.03"),
        ({"margin": 0}, "margin"),
        ({"default": 5}, "from 0"),
        ({"wait_s": -1}, "wait_s"),
        ({"store": None}, "outlives a restart"),
        ({"store": "no/such/folder/live.db"}, "cannot be opened"),
    ],
)
def test_bad_settings_are_named(pick, tmp_path, settings, cause):
    with pytest.raises(rolecast.RolecastError, match=cause):
        rolecast.rollout(pick, **{"store": tmp_path / "live.db"} | settings)


def test_a_bad_outcome_a_bad_key_and_an_export_with_no_change_are_named(pick, tmp_path):
    with start(pick, tmp_path / "live.db") as rollout:
        for score in (2, -0.1, float("nan"), "1", None):
            with pytest.raises(rolecast.ConfigError, match="from 0"):
                rollout.outcome("key", score)
        with pytest.raises(rolecast.ConfigError, match="key"):
            rollout.run(None)
    pick.write_text(pick.read_text().replace("answer: b", "answer: a"))
    with pytest.raises(rolecast.ConfigError, match="nothing to roll out"):
        start(pick, tmp_path / "live.db")


def test_the_commands_show_and_end_a_rollout(chat, pick, tmp_path):
    pick.write_text(pick.read_text().replace("answer", "<b>answer"))
    store = tmp_path / "live.db"
    assert "no store" in command("status", store, code=2)
    with start(pick, store) as rollout:
        status = until_decided(rollout, chat, lambda model: 1)
        shown = json.loads(command("status", store, "--json", "--html", tmp_path / "live.html"))
        assert [shown[name] for name in ("state", "runs", "claim")] == [status.state, status.runs, status.claim]
        page = (tmp_path / "live.html").read_text()
        assert page.count("<polyline") == 5
        assert "<b>answer" not in page
        assert command("status", store, "--export", pick).startswith("Promoted.")
        (other := tmp_path / "other.yaml").write_text("answer: c")
        assert "holds no rollout" in command("withdraw", store, "--export", other, code=2)
        assert command("withdraw", store).startswith("Withdrawn. The new models were withdrawn by hand.")
        assert rollout.status().state == "withdrawn"


SERVICE = """
import os, sys, time, httpx, rolecast
export, store, url, folder = sys.argv[1:]
rollout = rolecast.rollout(export, store=store, margin=0.001)
for number in range(4):
    if pid := os.fork():
        print(pid, flush=True)
        continue
    with httpx.Client() as client, open(f"{folder}/{os.getpid()}.log", "w", buffering=1) as log:
        turn = 0
        while not os.path.exists(f"{folder}/stop"):
            key = (turn := turn + 1) % 80
            with rollout.run(key):
                body = {"model": "a", "messages": [{"role": "user", "content": "hello"}]}
                model = client.post(url, json=body).raise_for_status().json()["model"]
            rollout.outcome(key, 1)
            print(time.time(), key, model, file=log)
            time.sleep(0.01)
    sys.exit()
print([os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(4)].count(0))
"""


def test_forked_workers_agree_through_a_kill_and_a_restart_of_postgres(chat, pick, postgres, postgres_server, tmp_path):
    def calls():
        lines = (line.split() for log in tmp_path.glob("*.log") for line in log.read_text().split("\n")[:-1])
        return [(float(at), key, model) for at, key, model in lines]

    def wait_for_calls(count):
        wanted = len(calls()) + count
        while len(calls()) < wanted:
            assert service.poll() is None
            time.sleep(0.05)

    arguments = [sys.executable, "-c", SERVICE, pick, postgres, f"{chat.url}/v1/chat/completions", tmp_path]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as service:
        try:
            pids = [int(service.stdout.readline()) for _ in range(4)]
            wait_for_calls(100)
            os.kill(pids[0], 9)
            postgres_server.stop(crash=True)
            try:
                wait_for_calls(400)
            finally:
                postgres_server.start()
            wait_for_calls(400)
            asked_at = time.time()
            command("withdraw", postgres)
            withdrawn_at = time.time()
            time.sleep(5)
            wait_for_calls(250)
        finally:
            (tmp_path / "stop").touch()
        assert service.stdout.read() == "3\n"
    before = {(key, model) for at, key, model in calls() if at < asked_at}
    assert len(before) == 80
    assert {model for _, model in before} == {"a", "b"}
    assert {model for at, _, model in calls() if at > withdrawn_at + 5} == {"a"}
    status = json.loads(command("status", postgres, "--json"))
    assert status["runs"] == 80
    assert status["pick"]["scored"] + status["today"]["scored"] + status["waiting"] == 80
