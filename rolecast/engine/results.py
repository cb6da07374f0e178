"""Findings together with their evidence: what a search returns, and what a store gives back later."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO, TypeVar, cast

from rolecast.actors.failures import FailureLog
from rolecast.core.errors import ConfigError, StoreError
from rolecast.core.explanations import Account, Change, Explanation
from rolecast.core.results import Combo, Findings, plain
from rolecast.core.scoreboard import Scoreboard
from rolecast.core.traces import Trace
from rolecast.engine.grounds import for_proof, outdated_grounds
from rolecast.report.next_steps import Commands
from rolecast.store.catalogue import stored_search
from rolecast.store.evidence import StoredEvidence
from rolecast.store.location import Location, locate
from rolecast.store.reader import History, SearchReader, Spend
from rolecast.store.records import Ending, SearchRow, Spec
from rolecast.store.sqlite_file import SqliteFile
from rolecast.verdict.decision import Study
from rolecast.verdict.findings import sum_up
from rolecast.verdict.grounds import Grounds
from rolecast.verdict.slices import slice_up

if TYPE_CHECKING:
    from rolecast.explain.stored import StoredAccounts

_T = TypeVar("_T")
_USUAL_STORE = "rolecast.db"  # what the commands open unless they are given another


@dataclass(frozen=True, kw_only=True)
class Results(Findings):
    """A search's findings, and their exports. All of it works after the Engine has closed."""

    _evidence: StoredEvidence = field(repr=False, compare=False)

    def traces(self, models: Mapping[str, Any]) -> Iterator[Trace]:
        """One combination's evaluations with their calls, by datapoint and repeat, read lazily from the store.

        `models` is as in `combo.models`. A `ConfigError` names a role or a candidate that the search does not have.
        """
        return self._evidence.traces(self._evidence.reader.spec.space.models(self._arm(models)))

    def slices(self, tag: str) -> dict[str, tuple[Combo, ...]]:
        """For each value of a tag, the combinations that ran on its rows, in rank order, with their figures there.

        Each score is a plain mean. This reads the store. A `ConfigError` names a tag that no datapoint has.
        """
        reader = self._evidence.reader
        spec = reader.spec
        self._evidence.check_is_kept()
        arms = [spec.space.find(combo.models) for combo in self.combos]
        return slice_up(spec.space, scoreboard(spec, counting_history(reader)), spec.points, tag, arms)

    def explain(self, models: Mapping[str, Any]) -> Explanation:
        """Why a combination trails the pick: the role whose swap accounts for it, and what the traces show.

        It reads the store and runs nothing. `models` is as for `traces`, and need not have been evaluated.
        """
        arm = self._arm(models)
        with self._connected_accounts() as accounts:
            return accounts.explain(self._evidence.reader.spec.space.models(arm))

    def changes(self) -> tuple[Change, ...]:
        """For each role, what to edit to get from the baseline to the pick, and where. Empty if there is no pick."""
        with self._connected_accounts() as accounts:
            return self._account(accounts).changes

    def _account(self, accounts: StoredAccounts) -> Account:
        return self._once("account", accounts.evidence, accounts.account)

    def _once(self, name: str, evidence: StoredEvidence, read: Callable[[], _T]) -> _T:
        """What `read` returns, kept from the first time. Once the search is forgotten, it raises as `read` would."""
        if not evidence.reader.has_ended:
            return read()
        evidence.check_is_kept()
        if name not in self._already_read:
            self._already_read[name] = read()
        return cast(_T, self._already_read[name])

    @cached_property
    def _already_read(self) -> dict[str, object]:
        return {}

    @contextmanager
    def _connected_accounts(self) -> Iterator[StoredAccounts]:
        """Explanations make hundreds of small queries, so they share one connection."""
        from rolecast.explain.stored import StoredAccounts

        with self._evidence.reader.connected() as reader:
            yield StoredAccounts(self, StoredEvidence(reader))

    def _arm(self, models: Mapping[str, Any]) -> int:
        if not isinstance(models, Mapping):
            raise ConfigError("models must map each role to one of its candidates, as results.best.models does.")
        return self._evidence.reader.spec.space.find({role: str(candidate) for role, candidate in models.items()})

    def print_summary(self, file: TextIO | None = None, *, details: bool = False) -> None:
        """Print what to do, what changes, what it saves, how we know and what was not checked, on one screen.

        With `details`, the ranking, the closest rivals, metrics, slices and tracebacks follow.
        """
        self._print_summary(file, details=details, commands=Commands())

    def _print_summary(self, file: TextIO | None, *, details: bool, commands: Commands) -> None:
        from rolecast.report.text import print_summary

        try:
            with self._connected_accounts() as accounts:
                account = self._account(accounts)
        except StoreError:  # the figures are all here, and are worth printing without the store
            account = Account()
        print_summary(self, file, account, details=details, commands=self._for_its_agent(commands))

    def _report_command(self, search_id: str | None) -> str | None:
        """The command that opens this search from the current folder, or `None` if its store is in memory."""
        reader = self._evidence.reader
        store = str(reader.location)
        if isinstance(reader.location, SqliteFile):
            if (path := reader.location.path) is None:
                return None
            store = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
        words = ["rolecast", "report", *[store] * (store != _USUAL_STORE)]
        for flag, value in (("--tenant", reader.spec.tenant), ("--search", search_id)):
            words += [flag, value] if value else []
        return shlex.join(words)

    def _for_its_agent(self, commands: Commands) -> Commands:
        return replace(commands, takes_models=not self._evidence.reader.spec.rules)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints, as dicts, lists and scalars. It reads the store, for usage, changes and losses."""
        try:
            with self._connected_accounts() as accounts:
                usage = self._once("usage", accounts.evidence, accounts.evidence.usage)
                account = self._account(accounts)
        except StoreError:  # the figures were paid for, and are worth having without these
            usage = []
            account = Account()
        return super().to_dict() | {"usage": [asdict(use) for use in usage], **plain(account)}

    def to_frame(self, library: Literal["pandas", "polars", "pyarrow"] | None = None) -> Any:
        """One row per combination, in rank order, with a column for each role, figure and metric.

        By default it is a frame of the first of the three libraries that is installed. It needs the `parquet` extra.
        """
        from rolecast.report.frame import as_frame

        return as_frame(self, library)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write one row per combination, in rank order."""
        from rolecast.report.exports import write_csv

        write_csv(self, path)

    def to_yaml(self, path: str | os.PathLike[str], format: Literal["plain", "litellm"] = "plain") -> None:
        """Write the pick for deployment: each role's candidate and rule, or LiteLLM's `model_list`.

        It reads the store, for checksums of the tested prompts, by which `apply` knows a call that was not tested.
        """
        from rolecast.engine.export import write_export

        write_export(self, self._evidence, path, format)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write a report as one file that needs no network. It reads the store, which must still exist."""
        from rolecast.report.html import write_html

        commands = self._for_its_agent(Commands(self._report_command(self.search_id)))
        with self._connected_accounts() as accounts:
            write_html(self, accounts.evidence, path, self._account(accounts), accounts.explain, commands=commands)


def assemble(
    location: Location,
    search: SearchRow,
    spec: Spec,
    ending: Ending,
    board: Scoreboard,
    errors: FailureLog,
    held: bool,
) -> Results:
    """The results of a search that has just ended, or of one read back. `held` says that a run was held. It blocks."""
    reader = SearchReader(location, search, spec, ending.ceiling)
    spend = reader.total_spend()
    by_purpose = _by_purpose(spec, spend, reader)
    grounds = _grounds(spec, reader, board, held, by_purpose.get("unattributed", 0.0))
    scope: Literal["runs", "steps"] = "steps" if held or spec.replayed else "runs"
    findings = sum_up(
        Study(spec.space, spec.points, spec.baseline, spec.stakes, spec.allowed, spend.spent_usd, grounds, scope),
        board,
        ending.conclusion,
        search_id=search.name,
        method=spec.method,
        stop_reason=ending.stop_reason,
    )
    known: dict[str, Any] = {
        "decision": replace(
            findings.decision,
            compared_with=_compared_with(spec, grounds),
            judged=grounds.judged or "judge" in by_purpose,
        ),
        "stop_detail": ending.stop_detail,
        "resumed_usd": ending.resumed_usd,
        "budget_usd": spec.budget_usd,
        "spent_by_purpose": by_purpose,
        "reused": ending.reused,
        "skipped": ending.skipped,
        "errors": errors.failures() if ending.errors is None else ending.errors,
        "warnings": tuple(
            dict.fromkeys([*ending.warnings, *findings.warnings, *_caveats(findings, spec, board, errors, spend)])
        ),
    }
    return Results(**vars(findings) | known, _evidence=StoredEvidence(reader))


def _compared_with(spec: Spec, grounds: Grounds) -> Literal["labels", "rerun", "replay", "log"]:
    if grounds.from_log:
        return "log"
    return "replay" if spec.replayed else "labels" if spec.labelled and not grounds.recorded else "rerun"


def _by_purpose(spec: Spec, spend: Spend, reader: SearchReader) -> dict[str, float]:
    """A payment tells an agent's call from a judge's. The spec tells which of those were references and controls."""
    paid = {str(purpose): usd for purpose, usd in reader.spend_by_purpose().items() if purpose != "agent"}
    agents_usd = max(0.0, spend.spent_usd - math.fsum(paid.values()))
    references_usd, controls_usd = min(spec.references_usd, agents_usd), min(spec.controls_usd, paid.get("judge", 0.0))
    parts = {"candidates": agents_usd - references_usd, "references": references_usd, "judge": 0.0}
    parts |= {"controls": controls_usd} | paid | {"judge": paid.get("judge", 0.0) - controls_usd}
    return {purpose: usd for purpose, usd in parts.items() if usd > 1e-12}


def _grounds(spec: Spec, reader: SearchReader, board: Scoreboard, held: bool, unattributed_usd: float) -> Grounds:
    if not spec.objective.wants_proof:
        return Grounds(ending=spec.ending)
    grounds = spec.grounds
    if grounds is None:
        grounds = outdated_grounds(spec, reader, {} if spec.baseline is None else board[spec.baseline].rewards)
    unseen_usd = dict(grounds.unseen_usd)
    if unattributed_usd and grounds.rewritten:  # such calls go to today's model, whatever the combination
        references = 0 if spec.labelled or grounds.logged else len(grounds.labels)  # one entry for each of those runs
        unseen_usd["other"] = unattributed_usd / max(1, board.n + references)
    return replace(grounds, held=held, unseen_usd=unseen_usd)


def load_results(
    store: str | os.PathLike[str] | Location, search_id: str | None = None, tenant: str | None = None
) -> Results:
    """A stored search's results as its last run left them; by default those of the search that ran last."""
    location = locate(store)
    return read_results(location, *stored_search(location, search_id, tenant))


def read_results(location: Location, search: SearchRow, spec: Spec, ending: Ending) -> Results:
    """Results from the store alone."""
    reader = SearchReader(location, search, spec, ending.ceiling)
    history = counting_history(reader)
    errors = FailureLog()
    for (arm, point, _), status, error, traceback in history.errors:
        errors.add(spec.space.models(arm), point, status, error, traceback)
    return assemble(location, search, spec, ending, scoreboard(spec, history), errors, history.held)


def counting_history(reader: SearchReader) -> History:
    """What counts for a stored search. A proof leaves out the runs that shared a reply between rows."""
    history = reader.history()
    return for_proof(history, reader) if reader.spec.grounds else history


def scoreboard(spec: Spec, history: History) -> Scoreboard:
    """What the store holds, as a selector sees it."""
    board = Scoreboard(spec.objective)
    for reward in history.rewards:
        board.record(reward)
    board.recall_ungraded(history.refused)
    if spec.baseline is not None:
        board.recall_missing(spec.baseline, spec.missing)
        if spec.grounds:
            spec.grounds.stand_in(board, spec.baseline)
    return board


def _caveats(findings: Findings, spec: Spec, board: Scoreboard, errors: FailureLog, spend: Spend) -> list[str]:
    """What the figures would hide if it were not said."""
    caveats = []
    if (best := findings.best) and (ungraded := errors.ungraded[tuple(best.models.values())]):
        worst = (best.score * best.n + (spec.failure_score or 0.0) * ungraded) / (best.n + ungraded)
        caveats.append(
            f"eval_fn could not grade {ungraded:,} of the pick's {best.n + ungraded:,} outputs, and its score leaves "
            f"them out. As failures they would make it {worst:.3g}. For a bad answer, return a low score; do not raise."
        )
    working = [tally for tally in board.scored().values() if tally.failures < tally.n]
    if working and not any(tally.metered for tally in working):
        caveats.append(
            "No LLM call and no rolecast.charge() was seen, so costs are unknown and the ranking is by score alone."
        )
    elif unmetered := sum(not tally.metered for tally in working):
        caveats.append(f"No LLM call was seen for {unmetered} of the combinations, so their cost is unknown.")
    reached = {role for combo in findings.combos for role, use in combo.by_role.items() if use.calls}
    if spec.rules and reached and (idle := [role for role in spec.space.roles if role not in reached]):
        caveats.append(
            f"No call was made in the role {' or '.join(map(repr, idle))}, so its candidates are untested and the "
            "pick says nothing of them. Mend its rule, add inputs that reach it, or leave it out of models."
        )
    if spend.unknown:
        caveats.append(
            f"The spend leaves out {sum(spend.unknown.values()):,} call(s) with no known cost, to "
            f"{', '.join(spend.unknown)}: they were cut short, gave no usage, or need a price in model_prices."
        )
    elif any(tally.metered and tally.cost_usd is None for tally in working):
        caveats.append("Some calls had no price when they were made, so those costs are unknown. See model_prices.")
    if spec.baseline is not None and findings.best and not findings.baseline:
        caveats.append(
            "The search ended before the baseline and the pick shared a datapoint, so they are not compared."
        )
    return caveats
