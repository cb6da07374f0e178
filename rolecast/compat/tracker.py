"""AgentOpt's `LLMTracker`: says where a selector's store is, and lists the calls made in searches or in `track`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from rolecast.calls.trial import current, witness
from rolecast.compat.records import CallRecord, Evaluations, Recorder, usage_of
from rolecast.compat.session import Scope, Session
from rolecast.core.calls import Call
from rolecast.core.errors import ConfigError, StoreError
from rolecast.engine.engine import Engine
from rolecast.engine.results import Results
from rolecast.providers import HttpRequest
from rolecast.store.sqlite_file import SqliteFile

_DEFAULT_FOLDER = Path(".agentopt_cache")
_STORE = "rolecast.db"


class LLMTracker:
    """`cache_dir` is the folder of the store, and `None` keeps it in memory for as long as the tracker lives.

    `cache=False` sends every call. It also keeps the store in memory, unless `cache_dir` is given.
    """

    def __init__(self, cache: bool = True, cache_dir: str | os.PathLike[str] | None = _DEFAULT_FOLDER) -> None:
        if not isinstance(cache_dir, str | os.PathLike | None):
            raise ConfigError(f"cache_dir must be the path of a folder, or None for memory, not {cache_dir!r}.")
        self._caching = bool(cache)
        folder = None if not cache and cache_dir is _DEFAULT_FOLDER else cache_dir
        self._location = SqliteFile(None if folder is None else Path(folder, _STORE))
        self._session: Session | None = None
        self._records: list[CallRecord] = []
        self._searches: list[Evaluations] = []
        self._listed: dict[str, Evaluations] = {}  # by search, since a resume holds the earlier run's calls too
        self._agent_ids: dict[tuple[str, float], str | None] = {}

    def start(self) -> None:
        """Record and cache calls made from here on by this thread or task, by those it starts, and in `track`."""
        if self._session is None:
            self._session = Session(self._ready(), self._caching)
            if current.get() is None:
                current.set(Scope(self._session))
                witness.set(Recorder(None, None, None, self._records))

    def stop(self) -> None:
        """Undo `start`. The records stay."""
        if (session := self._session) is not None:
            self._session = None
            if (trial := current.get()) is not None and trial.meter is session:
                trial.close()
                current.set(None)
                witness.set(None)
            session.close()

    def flush_cache(self) -> None:
        """Return once every reply so far is in the store."""
        if self._session is not None:
            self._session.flush()

    def clear_cache(self) -> None:
        """Delete the store, with its replies and scores, so that the next search pays for everything again."""
        for evaluations in self._searches:
            evaluations.by_combination()  # while results can still read them
        started = self._session is not None
        self.stop()
        if path := self._location.path:
            for suffix in ("", "-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
        self._location = SqliteFile(path)
        if started:
            self.start()

    @contextmanager
    def track(self, data_id: str | None, combo_id: str | None, agent_id: str | None = None) -> Iterator[None]:
        """Give these ids to the calls in the block. Inside a search, which sets the first two, only `agent_id`."""
        trial = current.get()
        with ExitStack() as undo:
            if trial is not None and not isinstance(trial, Scope):
                undo.callback(witness.reset, witness.set(partial(self._tag, agent_id)))
            elif self._session is not None:
                undo.callback(witness.reset, witness.set(Recorder(data_id, combo_id, agent_id, self._records)))
                undo.callback(current.reset, current.set(scope := Scope(self._session)))
                undo.callback(scope.close)
            yield

    @contextmanager
    def track_agent(self, agent_id: str) -> Iterator[None]:
        """Give `agent_id` to the calls in the block, and keep their other ids."""
        outer = witness.get()
        data_id, combo_id = (outer.data_id, outer.combo_id) if isinstance(outer, Recorder) else (None, None)
        with self.track(data_id, combo_id, agent_id):
            yield

    def get_records(
        self, data_id: str | None = None, combo_id: str | None = None, agent_id: str | None = None
    ) -> list[CallRecord]:
        """The calls that have each id given."""
        searched = (record for evaluations in self._listed.values() for record in evaluations.records())
        return [
            record
            for record in (*self._records, *searched)
            if data_id in (None, record.data_id)
            and combo_id in (None, record.combo_id)
            and agent_id in (None, record.agent_id)
        ]

    def get_usage(
        self, data_id: str | None = None, combo_id: str | None = None, agent_id: str | None = None
    ) -> dict[str, tuple[int, int]]:
        """Input and output tokens by model, cache hits included."""
        return usage_of(self.get_records(data_id, combo_id, agent_id))

    def get_cached_latency(
        self, data_id: str | None = None, combo_id: str | None = None, agent_id: str | None = None
    ) -> float:
        """The seconds that the cache hits took when they were paid for."""
        return sum(record.latency_seconds for record in self.get_records(data_id, combo_id, agent_id) if record.cached)

    def clear(self) -> None:
        """Forget the records. The store is not touched."""
        self._records.clear()
        self._listed.clear()

    def _tag(self, agent_id: str | None, request: HttpRequest, call: Call, response: bytes) -> None:
        self._agent_ids[call.model, call.started_at] = agent_id

    def _ready(self) -> SqliteFile:
        if path := self._location.path:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise StoreError(f"cache_dir {path.parent} cannot be made: {error.strerror}. Choose another.") from None
        return self._location

    def _engine(self, **options: Any) -> Engine:
        return Engine(self._ready(), cache=self._caching, **options)

    def _adopt(self, findings: Results) -> tuple[Evaluations, bool]:
        """List a finished search's calls. Returns its evaluations, and whether all that it paid for had a price."""
        evaluations = Evaluations(findings._evidence, self._agent_ids)
        self._searches.append(evaluations)
        self._listed[findings.search_id] = evaluations
        return evaluations, not findings._evidence.reader.total_spend().unknown
