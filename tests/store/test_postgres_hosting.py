"""PostgreSQL as teams really run it: with a stricter isolation level, or behind PgBouncer."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

import rolecast
from rolecast.engine.results import load_results
from tests import replica
from tests.loopback import CALL_USD
from tests.postgres import PASSWORD, free_port, sql
from tests.searching import search


@pytest.mark.parametrize("isolation", ["serializable", "repeatable read"])
async def test_three_replicas_start_on_an_empty_database_whatever_its_isolation(postgres_server, chat, isolation):
    url = postgres_server.new_database()
    sql(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET default_transaction_isolation = '{isolation}'")
    goals = "best", "best", "pareto"
    found = await asyncio.gather(*(search(replica.problem(chat.url, 20), engine={"store": url}, goal=g) for g in goals))
    assert ([results.evaluations for results in found], len(chat.requests)) == ([40] * 3, 40)


@contextmanager
def pgbouncer(server, **settings):
    """The URL of a PgBouncer on 127.0.0.1 in front of `server`."""
    if not (program := shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")):
        pytest.skip("needs PgBouncer, as from: apt-get install pgbouncer")
    port = free_port()
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    lines = [
        "[databases]",
        f"postgres = host=127.0.0.1 port={server.port} user=admin password={PASSWORD}",
        "[pgbouncer]",
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        config = Path(folder, "pgbouncer.ini")
        config.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items())]))
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        with subprocess.Popen([program, "-q", config], user=user) as process:
            try:
                while not listens(port):
                    assert process.poll() is None
                    time.sleep(0.02)
                yield f"postgresql://admin@127.0.0.1:{port}/postgres"
            finally:
                process.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize(
    "settings",
    [{}, {"default_pool_size": 1}, {"server_round_robin": 1, "min_pool_size": 3}],
    ids=["default", "one session", "round robin"],
)
async def test_pgbouncer_in_transaction_mode_is_refused_before_anything_is_spent(
    postgres_server, postgres, chat, settings
):
    with pgbouncer(postgres_server, pool_mode="transaction", **settings) as pooled:
        with pytest.raises(rolecast.StoreError, match=r"transaction mode.*session mode"):
            await search(replica.problem(chat.url, 5), engine={"store": pooled})
        with pytest.raises(rolecast.StoreError, match="transaction mode"):
            load_results(pooled)
    assert (chat.requests, sql(postgres, "SELECT to_regclass('rolecast.searches')")) == ([], [(None,)])


async def test_pgbouncer_in_session_mode_works(postgres_server, postgres, chat):
    with pgbouncer(postgres_server, pool_mode="session") as pooled:
        await search(replica.problem(chat.url, 20), engine={"store": pooled})
        assert load_results(pooled).spent_usd == pytest.approx(40 * CALL_USD)
