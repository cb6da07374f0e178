"""The last step of a migration: gives an older release's searches the versions that their code has today.

SQL cannot do this, since a version is computed from the user's code. It is done when that code is next searched.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from rolecast.identity.hashing import digest
from rolecast.store.database import Database, Statement, for_each
from rolecast.store.grading import graded_under
from rolecast.store.location import Location, Queries
from rolecast.store.migrations import FORMAT
from rolecast.store.records import Spec
from rolecast.store.waiting import in_thread, result_of

_RENAME_CANDIDATE = "UPDATE evaluations SET combination = replace(combination, ?, ?) WHERE search = ?"
_RENAME_DATAPOINT = "UPDATE evaluations SET datapoint = ? WHERE datapoint = ? AND search = ?"
_COPY_DATAPOINT = """INSERT INTO datapoints SELECT tenant, ?, input, expected, input_form, expected_form, actions
    FROM datapoints WHERE tenant = '' AND key = ? ON CONFLICT DO NOTHING"""


@dataclass(frozen=True, slots=True)
class EarlierNames:
    """What one format called a problem's agent and scorer. Format 1 has no `scorer`: its `version` covers both.

    `renamed` gives today's key for each candidate or datapoint that had another then.
    """

    version: str
    scorer: str = ""
    renamed: Mapping[str, str] = field(default_factory=dict)


async def adopt(database: Database, location: Location, spec: Spec, names_in: Callable[[int], EarlierNames]) -> None:
    """See `Store.adopt`."""
    query = """SELECT id, format, version FROM searches
        WHERE format < ? AND tenant = ? AND roles = ? AND spec IS NOT NULL"""
    older = await result_of(database.transact([(query, (FORMAT, spec.tenant, spec.roles))]))
    names = {number: await in_thread(names_in, number) for number in {number for _, number, _ in older}}
    for search, number, version in older:
        same_agent = version in (names[number].version, spec.version if number > 1 else None)
        if same_agent and (statements := await in_thread(_statements, location, search, spec, names[number])):
            await result_of(database.transact(statements))


def _statements(location: Location, search: int, spec: Spec, names: EarlierNames) -> list[Statement]:
    renamed = names.renamed
    with location.reading() as db:
        text, number = db.execute("SELECT spec, format FROM searches WHERE id = ?", [search]).fetchone() or (None, 0)
        if text is None or number == FORMAT:  # another process has just forgotten or adopted it
            return []
        old = Spec.loads(text)
        # Without labels, the baseline is part of the scorer's version.
        judged_by = "" if spec.labelled or spec.baseline is None else spec.combination(spec.baseline)
        same_scorer = number == 1 or old.scorer == (
            digest(f"{names.scorer} {judged_by}") if judged_by else names.scorer
        )
        if old.version == spec.version and not same_scorer:
            return []
        new = replace(
            old,
            version=spec.version,
            scorer=spec.scorer if same_scorer else old.scorer,
            keys={role: [renamed.get(key, key) for key in keys] for role, keys in old.keys.items()},
            datapoints=[renamed.get(key, key) for key in old.datapoints],
        )
        update = "UPDATE searches SET key = ?, version = ?, scorer = ?, spec = ?, format = ? WHERE id = ?"
        values = new.key, new.version, new.scorer, new.dumps(), FORMAT if same_scorer else number, search
        statements: list[Statement] = [(update, values)]
        if same_scorer:
            statements += _note_grading(db, search, replace(spec, datapoints=old.datapoints, tags=old.tags))
    for was, now in renamed.items():
        statements += [
            (_RENAME_CANDIDATE, (f":{json.dumps(was)}", f":{json.dumps(now)}", search)),
            (_RENAME_DATAPOINT, (now, was, search)),
            (_COPY_DATAPOINT, (now, was)),
        ]
    return statements


def _note_grading(db: Queries, search: int, spec: Spec) -> Iterator[Statement]:
    """Older formats did not note what a score was given under: take today's data, and the last run's tags."""
    digests = graded_under(spec)
    rows: defaultdict[str, list[int]] = defaultdict(list)
    for row, datapoint in db.execute("SELECT id, datapoint FROM evaluations WHERE search = ?", [search]):
        if datapoint in digests:
            rows[digests[datapoint]].append(row)
    for under, ids in rows.items():
        yield from for_each("UPDATE evaluations SET graded_under = ? WHERE id", ids, under)
