"""Latency on a simulated clock."""

import heapq
from contextvars import Context

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.calls.timeline import Timeline


class Evaluation:
    """Agents are generators that yield the seconds that they sleep."""

    def __init__(self, run=b"run"):
        self.now, self.notes = 0.0, {}
        self.timeline = Timeline(run, 0.0, lambda: self.now)

    def live(self, seconds, wait_s=0.0, stall_s=0.0, name=None):
        span = self.timeline.begin()
        yield wait_s
        self.timeline.attempt(span)
        yield stall_s
        self.timeline.discard(span)
        self.timeline.attempt(span)
        yield seconds
        self.notes[name] = self.timeline.notes(span)
        self.timeline.end(span)

    def hit(self, seconds, notes, wait_s=1e-6):
        span = self.timeline.begin()
        yield wait_s
        self.timeline.replay(span, seconds, notes)
        self.timeline.end(span)

    def together(self, *agents):
        due = [(self.now, index, Context(), agent) for index, agent in enumerate(agents)]
        while due:
            self.now, index, context, agent = heapq.heappop(due)
            if (seconds := context.run(next, agent, None)) is not None:
                heapq.heappush(due, (self.now + seconds, index, context, agent))
        return self.timeline.elapsed_s()


def chain(*agents):
    for agent in agents:
        yield from agent


seconds = st.integers(1, 5000).map(lambda ms: ms / 1000)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.tuples(seconds, seconds, seconds), min_size=1, max_size=4), min_size=1, max_size=4))
def test_branches_take_as_long_as_the_longest_whatever_each_call_waited(branches):
    # Where two calls end at the very same moment, either may be what the next one waited for.
    nudges = (index**2 * 1e-7 for index in range(1, 99))
    run = Evaluation()
    agents = [chain(*[run.live(work, wait + next(nudges), stall) for work, wait, stall in b]) for b in branches]
    assert run.together(*agents) == pytest.approx(max(sum(call[0] for call in branch) for branch in branches))


def test_the_agents_own_time_counts_and_a_call_after_a_fan_out_follows_all_of_it():
    run = Evaluation()
    run.together(iter([0.5]))
    run.together(run.live(1, wait_s=9), run.live(3), run.live(1, wait_s=4))
    assert run.together(chain([0.25], run.live(2, wait_s=7), [0.125])) == pytest.approx(5.875)


def test_the_clock_stands_still_in_a_wait_and_runs_in_an_attempt():
    run = Evaluation()
    run.now = 1
    span = run.timeline.begin()
    run.now = 100
    assert run.timeline.elapsed_s() == 1
    run.timeline.attempt(span)
    run.now = 102
    assert run.timeline.elapsed_s() == 3


def test_hits_that_overlapped_in_their_own_evaluation_count_once_however_they_come_back():
    first, again = Evaluation(), Evaluation(b"again")
    first.together(first.live(1, name="x"), first.live(2, wait_s=5, name="y"))
    assert first.together(first.live(4, name="z")) == 6
    for name, duration in zip("xyz", (1, 2, 4), strict=True):
        latency_s = again.together(again.hit(duration, first.notes[name]))
    assert latency_s == pytest.approx(6)


def test_hits_in_a_row_are_not_merged_because_two_evaluations_once_ran_at_the_same_time():
    one, two, again = Evaluation(b"one"), Evaluation(b"two"), Evaluation(b"again")
    one.together(one.live(2))
    two.together(two.live(3))
    assert again.together(chain(again.hit(2, one.notes[None]), again.hit(3, two.notes[None]))) == pytest.approx(5)


def test_a_joined_call_counts_at_its_full_duration_and_not_for_its_wait():
    run = Evaluation()
    assert run.together(run.hit(2, {}, wait_s=30)) == pytest.approx(2)


def test_a_call_made_between_two_chunks_of_a_stream_adds_its_work_but_not_its_wait():
    run = Evaluation()

    def agent():
        span = run.timeline.begin()
        run.timeline.attempt(span)
        yield 1
        run.timeline.end(span)
        yield from run.live(2, wait_s=50)
        run.timeline.resume(span)
        yield 4
        run.timeline.end(span)

    assert run.together(agent()) == pytest.approx(7)
