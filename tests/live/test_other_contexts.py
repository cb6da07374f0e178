"""Web frameworks run each step of a sync generator in a fresh copy of the context."""

import contextvars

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
