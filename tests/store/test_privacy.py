"""Files that hold inputs or outputs are their owner's alone, whatever the umask."""

import os
import stat

import pytest

from rolecast.report.files import replacing
from rolecast.store.location import locate
from tests.searching import problem, search

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


async def test_the_store_and_its_side_files_are_private_while_a_search_runs(tmp_path):
    seen = {}
    results = await search(
        problem(lambda models, given: seen.update(modes(tmp_path))), engine={"store": tmp_path / "s"}
    )
    assert seen == dict.fromkeys(["s", "s-wal", "s-shm", f"s-{results.search_id}.lock"], 0o600)


def test_a_store_that_a_blocking_transaction_creates_is_private(tmp_path):
    with locate(tmp_path / "s").writing(create=True):
        assert modes(tmp_path) == dict.fromkeys(["s", "s-wal", "s-shm"], 0o600)


async def test_a_store_that_its_owner_has_shared_stays_shared_with_its_locks(tmp_path):
    seen = {}
    await search(problem(), engine={"store": tmp_path / "s"})
    (tmp_path / "s").chmod(0o660)
    await search(problem(lambda models, given: seen.update(modes(tmp_path))), engine={"store": tmp_path / "s"})
    assert (len(seen), set(seen.values())) == (4, {0o660})


async def test_a_report_is_private_though_it_replaces_a_public_file(tmp_path):
    results = await search(problem())
    (tmp_path / "report.html").write_text("old")
    results.to_html(tmp_path / "report.html")
    assert modes(tmp_path) == {"report.html": 0o600}


def test_a_file_is_private_from_its_creation_unless_it_holds_nothing_private(tmp_path):
    with replacing(tmp_path / "traces"):
        assert list(modes(tmp_path).values()) == [0o600]
    with replacing(tmp_path / "export", private=False):
        pass
    assert modes(tmp_path) == {"traces": 0o600, "export": 0o666}
