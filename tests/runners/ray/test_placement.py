"""Placement, blame and the size of a worker's window, with no Ray."""

import random

import pytest

from rolecast.runners.ray.placement import STRIKES, Berth, RayJob, Waiting
from rolecast.runners.ray.window import TICK_S, Window


def waiting(count):
    queue = Waiting()
    for i in range(count):
        queue.add(RayJob(i, (), None))
    return queue


def loads(queue, berths, expected=0):
    list(queue.place(berths, expected))
    return [len(berth.jobs) for berth in berths]


def test_jobs_spread_evenly_within_each_workers_room():
    assert loads(waiting(9), [Berth(100), Berth(100), Berth(100)]) == [3, 3, 3]
    assert loads(queue := waiting(9), [Berth(1), Berth(2), Berth(0)]) == [1, 2, 0]
    assert len(queue) == 6


def test_a_share_is_kept_for_workers_that_are_starting():
    queue, first = waiting(100), Berth(1000)
    assert loads(queue, [first], expected=3) == [25]
    assert loads(queue, [first], expected=3) == [25]
    assert loads(queue, [first]) == [100]


def test_one_death_slows_nothing_down():
    queue, dead = waiting(50), Berth(100)
    loads(queue, [dead])
    assert queue.orphaned(dead, lambda: {""}) == []
    assert loads(queue, [Berth(100)]) == [50]


@pytest.mark.parametrize(
    "nodes", [["up"] * STRIKES, ["gone", "up", "gone", "gone", "up", "up"], ["gone"] * 10], ids=["up", "some", "gone"]
)
def test_a_job_fails_after_dying_alone_again_and_again_but_much_later_if_whole_nodes_died(nodes):
    queue, blamed = waiting(1), []
    for node in nodes:
        berth = Berth(1, node=node)
        assert (blamed, loads(queue, [berth])) == ([], [1])
        blamed = queue.orphaned(berth, lambda: {"up"})
    assert (len(blamed), len(queue)) == (1, 0)


@pytest.mark.parametrize("seed", range(40))
def test_every_killer_is_blamed_and_every_other_job_finishes_once(seed):
    rng = random.Random(seed)
    count, room = rng.randint(1, 150), rng.choice([1, 3, 200])
    killers = set(rng.sample(range(count), rng.randint(0, min(count, 12))))
    queue, berths = waiting(count), [Berth(room) for _ in range(rng.randint(1, 4))]
    finished, blamed, deaths = [], [], 0
    while sum(loads(queue, berths)):
        assert all(len(b.jobs) <= min(b.room, job.company) for b in berths for job in b.jobs.values())
        berth = rng.choice([berth for berth in berths if berth.jobs])
        if (ending := rng.choice([*berth.jobs])) in killers:
            blamed += [job.id for job in queue.orphaned(berth, lambda: {""})]
            berths[berths.index(berth)], deaths = Berth(room), deaths + 1
        else:
            finished.append(berth.jobs.pop(ending).id)
    assert sorted(blamed) == sorted(killers)
    assert sorted(finished) == sorted(set(range(count)) - killers)
    assert deaths <= len(killers) * (STRIKES + 5)


def settle(window, cpu_share, ticks, running=0):
    """Keep the window full of long evaluations that each use `cpu_share` of a CPU, and return its sizes."""
    sizes = []
    for _ in range(ticks):
        for _ in range(running - window.size):
            window.finished()
        for _ in range(window.size - running):
            window.started()
        running = window.size
        window.tick(TICK_S, TICK_S * min(1, running * cpu_share))
        sizes.append(window.size)
    return sizes


@pytest.mark.parametrize("cpu_share", [1, 0.7])
def test_evaluations_that_compute_run_one_at_a_time(cpu_share):
    assert set(settle(Window(), cpu_share, 100)) == {1}


def test_evaluations_that_wait_run_by_the_hundred_within_a_quarter_second_and_fill_the_cpu():
    sizes = settle(Window(), 0.001, 100)
    assert sizes[int(0.25 / TICK_S) - 1] > 500
    assert 700 < sizes[-1] < 1000


def test_the_window_closes_again_when_evaluations_turn_to_computing():
    window = Window()
    running = settle(window, 0.01, 20)[-2]
    assert settle(window, 1, 60, running)[-1] == 1
    assert window.busy_s == pytest.approx(60 * TICK_S, abs=1)


def test_instant_evaluations_go_in_batches():
    window = Window()
    for _ in range(500):
        window.started()
        window.finished()
    window.tick(TICK_S, TICK_S)
    assert window.size == 100


def test_the_end_of_a_long_evaluation_is_not_taken_for_an_instant_one():
    window = Window()
    window.started()
    window.tick(TICK_S, TICK_S)
    window.finished()
    window.tick(TICK_S, 0.001)
    assert window.size == 1
