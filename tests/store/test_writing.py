"""`Location.writing`, the blocking transaction of a program that has no Engine."""

import os

import pytest

from rolecast.core.errors import StoreError
from rolecast.store.location import locate
from tests.store.test_conformance import INSERT, read


def test_it_creates_a_store_only_when_asked_and_commits_whole_or_not_at_all(each_store):
    location = locate(each_store)
    with pytest.raises(StoreError, match=r"no store|no rollout"), location.writing():
        pass
    with location.writing(create=True) as db:
        db.executemany(INSERT, [(1, "kept"), (2, "kept")])
    with pytest.raises(StoreError), location.writing() as db:
        db.execute(INSERT, (3, "undone"))
        db.execute(INSERT, (4, None))
    with location.writing() as db:
        db.execute(INSERT, (5, "after"))
    assert read(location) == [(1, "kept"), (2, "kept"), (5, "after")]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_parent_and_its_forked_child_both_write(each_store):
    location = locate(each_store)

    def write(number, **options):
        with location.writing(**options) as db:
            db.execute(INSERT, (number, ""))

    write(1, create=True)
    if not (child := os.fork()):
        try:
            write(2)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    write(3)
    assert [number for number, _ in read(location)] == [1, 2, 3]
