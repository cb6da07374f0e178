"""The store's formats. The file `N.sql` in each database's folder brings a store from the format before to format N.

A new store is made by running every file, so it is the same as one that was upgraded. A released file is never edited:
a change is a new format. That goes for the JSON inside columns too. A field may be added with a default, and none may
be renamed or removed.

The tables today:

- `searches`. A search, its resumes and its fresh restarts share a `key`. Only evaluations whose id is above `floor`
  count for it. `version` is the agent's and `scorer` the scorer's, as the release with that `format` computed them;
  see `rolecast.store.adoption`. Any process may set `stop_asked` and `followed`, which the search's owner reads. A
  search that was forgotten has an empty `key`, and keeps its row only while others need some of its evaluations.
- `datapoints`. Inputs and expected answers, for reports. `actions` are the expected ones, where a log gave them.
- `evaluations`. The latest row for a combination, datapoint and repeat is the one that counts. Repeat -1 is a
  reference: an output that others are graded against. A row whose status is `retired` is a marker: no earlier row by
  the same agent counts. `rolecast.store.grading` explains `graded_under`. Where the output is an
  object, `output` is its `repr` and `state` its fields.
- `payments`. One row for each paid call, written before the agent sees the reply. A null `usd` is an unknown price.
- `responses`. The cache of replies.
- `events`. The events of a search's latest run, written only once another process has followed it.
- `rollouts`, `rollout_runs` and `rollout_workers`. See `rolecast.store.rollouts`.
- On PostgreSQL only: `leases` (who runs a search), `flights` (calls that a replica is waiting for) and `commits`
  (each replica's count of commits, which tells whether one went through before its connection broke).

The tenant '' is that of searches which name none. Ids of searches and evaluations are never used again after a
deletion, since `floor` and a search's ending refer to them.
"""

from __future__ import annotations

from importlib.resources import files
from typing import Literal

from rolecast.core.errors import StoreError

FORMAT = 3


def statements(database: Literal["sqlite", "postgres"], found: int) -> list[str]:
    """The statements that bring a store of the format `found` to today's. An empty store has format 0."""
    scripts = (files(__name__) / database / f"{number}.sql" for number in range(found + 1, FORMAT + 1))
    text = "".join(script.read_text("utf-8") for script in scripts if script.is_file())
    return text.split(";\n")[:-1]


def check_format(store: object, found: int, *, current: bool = False) -> None:
    """Raise if a newer release wrote the store or, with `current`, if an older one did."""
    if current and found < FORMAT:
        raise StoreError(f"The store {store} holds no rollout.")
    if found > FORMAT:
        raise StoreError(
            f"The store {store} has format {found}, from a newer rolecast; this one reads up to {FORMAT}. "
            "Upgrade rolecast. The store was not changed."
        )
