"""A real PostgreSQL on 127.0.0.1, in a temporary folder. conftest.py offers it as `postgres_server` and `postgres`."""

import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PASSWORD = "tangerine-71-kite"


def _programs():
    """Debian keeps the server's programs off the PATH."""
    on_path = shutil.which("initdb")
    found = [Path(on_path).resolve()] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return found[-1].parent if found else None


def absent():
    """Why no server can be started here, if none can."""
    if not importlib.util.find_spec("psycopg"):
        return "needs the postgres extra: pip install '.[postgres]'"
    return None if _programs() else "needs PostgreSQL's initdb and postgres, as from: apt-get install postgresql"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Postgres:
    """Use as a context manager. Without `fsync` it still survives its own crash, though not the machine's."""

    def __init__(self, fsync=False):
        self._fsync = fsync
        self._numbers = itertools.count()
        self._process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="rolecast-postgres-"))
        self._as = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # the server refuses to run as root
            self._as["user"] = "nobody"
            shutil.chown(self._folder, "nobody")
        self.port = free_port()
        try:
            (self._folder / "password").write_text(PASSWORD)
            options = "-D data -U admin -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
            subprocess.run([_programs() / "initdb", *options.split()], check=True, **self._as)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def start(self):
        settings = "listen_addresses=127.0.0.1", "unix_socket_directories=", f"port={self.port}", f"fsync={self._fsync}"
        command = [_programs() / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stderr=log, **self._as)
        while subprocess.run([_programs() / "pg_isready", "-qh", "127.0.0.1", "-p", str(self.port)]).returncode:
            assert self._process.poll() is None, self.log()
            time.sleep(0.05)

    def stop(self, crash=False):
        """With `crash` there is no orderly shutdown, and the next start recovers from the log."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()

    def restart(self, crash=False, away_s=0.0):
        self.stop(crash)
        time.sleep(away_s)
        self.start()

    def log(self):
        return (self._folder / "log").read_text()

    def url(self, database="postgres", user="admin", password=PASSWORD):
        return f"postgresql://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def empty_store(self):
        """The URL of a database with no store in it. It is always the same one, as each is hundreds of files."""
        sql(self.url(), "DROP SCHEMA IF EXISTS rolecast CASCADE")
        return self.url()

    def new_database(self):
        """The URL of an empty database."""
        name = f"test_{next(self._numbers)}"
        sql(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)


def sql(url, statement):
    """Run a statement as another program would, where the store's tables are."""
    import psycopg

    with psycopg.connect(url, autocommit=True, options="-c search_path=rolecast,public") as db:
        cursor = db.execute(statement)
        return cursor.fetchall() if cursor.description else None
