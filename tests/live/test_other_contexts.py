"""Web frameworks run each step of a sync generator in a fresh copy of the context."""

import asyncio
import contextlib
import contextvars
from concurrent.futures import ThreadPoolExecutor

import rolecast


def stepped(generator):
    """All that a generator yields, taken as Starlette takes a streamed response."""
    return list(iter(lambda: contextvars.copy_context().run(next, generator, None), None))


def test_a_run_may_end_in_another_context_than_it_began_in(pick, tmp_path):
    def respond():
        with rollout.run("customer"):
            yield "first"
            yield "second"

    with rolecast.rollout(pick, store=tmp_path / "live.db") as rollout:
        assert stepped(respond()) == ["first", "second"]
        status = rollout.status()
    assert (status.runs, status.pick.errors + status.today.errors) == (1, 0)


def test_so_may_a_block_that_uses_another_combination(chat, pick):
    def respond():
        with applied.using({}):
            yield chat.ask("a", "hello")[0]

    with rolecast.apply(pick) as applied:
        assert stepped(respond()) == ["a"]
        assert chat.ask("a", "hello")[0] == "b"


def keys_by_side(rollout):
    found = {}
    for key in map(str, range(200)):
        with rollout.run(key) as side:
            found[side] = key
    return found


def test_a_run_keeps_its_side_in_every_step_of_a_generator_and_lends_it_to_no_other(chat, pick, tmp_path):
    @contextlib.contextmanager
    def conversation(key):
        with rollout.run(key):
            yield

    def respond(block):
        with block, ThreadPoolExecutor(1) as pool:
            yield chat.ask("a", "first")[0]
            yield chat.ask("a", "second")[0]
            yield pool.submit(chat.ask, "a", "third").result()[0]
        yield chat.ask("a", "after")[0]

    with rolecast.rollout(pick, store=tmp_path / "live.db") as rollout:
        keys = keys_by_side(rollout)
        streams = [respond(block(keys[side])) for block in (rollout.run, conversation) for side in ("pick", "today")]
        steps = [[contextvars.copy_context().run(next, stream) for stream in streams] for _ in range(3)]
        assert steps == [["b", "a", "b", "a"]] * 3
        assert chat.ask("a", "outside")[0] == "a"
        assert [stepped(stream) for stream in streams] == [["a"]] * 4


async def test_so_it_does_in_an_async_generator_whose_steps_are_tasks(chat, pick, tmp_path):
    async def ask():
        return chat.ask("a", "hello")[0]

    async def respond(key):
        async with rollout.run(key):
            yield await ask()
            yield await ask()
            yield await asyncio.create_task(ask())
        yield await ask()

    with rolecast.rollout(pick, store=tmp_path / "live.db") as rollout:
        stream = respond(keys_by_side(rollout)["pick"])
        assert [await asyncio.ensure_future(anext(stream)) for _ in range(4)] == ["b", "b", "b", "a"]
        await stream.aclose()


def test_generators_that_take_turns_in_one_context_keep_their_sides(chat, pick, tmp_path):
    def respond(key):
        with rollout.run(key), ThreadPoolExecutor(1) as pool:
            yield chat.ask("a", "first")[0]
            yield chat.ask("a", "second")[0]
            yield pool.submit(chat.ask, "a", "third").result()[0]

    with rolecast.rollout(pick, store=tmp_path / "live.db") as rollout:
        keys = keys_by_side(rollout)
        assert list(zip(respond(keys["pick"]), respond(keys["today"]), strict=True)) == [("b", "a")] * 3
        assert chat.ask("a", "outside")[0] == "a"  # though the pick's block ended first, and the other one last


def test_the_innermost_block_counts_whether_it_is_in_a_generator_or_around_one(chat, pick):
    def todays():
        with applied.using({}):
            return chat.ask("a", "hello")[0]

    def respond():
        with applied.using({"answer": "c"}):
            yield chat.ask("a", "hello")[0]
            yield todays()
            yield chat.ask("a", "hello")[0]

    with rolecast.apply(pick) as applied:
        stream = respond()
        assert next(stream) == "c"
        with applied.using({"answer": "d"}):
            assert (chat.ask("a", "hello")[0], list(stream), chat.ask("a", "hello")[0]) == ("d", ["a", "c"], "d")
        assert chat.ask("a", "hello")[0] == "b"


def test_a_block_in_a_generator_covers_its_reader_until_it_ends_wherever_that_is(chat, pick):
    def fixture():
        with applied.using({}):
            yield

    with rolecast.apply(pick) as applied, ThreadPoolExecutor(1) as pool:
        next(held := fixture())
        assert chat.ask("a", "hello")[0] == "a"
        pool.submit(held.close).result()
        assert chat.ask("a", "hello")[0] == "b"
