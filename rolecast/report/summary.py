"""The first screen of a result, for a reader who knows nothing of rolecast. The terminal and the page both show it.

It answers five questions in order: what to do, what changes, what that saves, how we know, and what was not checked.
Nothing is judged here: all advice follows from `findings.decision`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rolecast.core.explanations import Account, Change
from rolecast.core.results import Combo, Decision, Findings
from rolecast.report import decision
from rolecast.report.next_steps import Commands, Step, next_steps
from rolecast.report.notation import Scale, counted, duration, per_thousand
from rolecast.verdict.wording import percent

_NOTICEABLE_S = 0.05  # a smaller difference in the time of a run is not mentioned


@dataclass(frozen=True, slots=True)
class Summary:
    """Any text may be empty.

    `obstacle` says what keeps the search from giving advice. `changes` are the roles that get another model, after the
    words of `before_changes`, and `kept` the roles that do not.
    """

    headline: str
    obstacle: str
    before_changes: str
    changes: tuple[Change, ...]
    kept: tuple[Change, ...]
    saving: str
    evidence: str
    unchecked: tuple[str, ...]
    spent: str
    steps: tuple[Step, ...]


def summarise(findings: Findings, account: Account, commands: Commands) -> Summary:
    """`findings` must come from `decision.as_shown`."""
    before_changes, roles = _changes(findings, account)
    return Summary(
        headline=decision.headline(findings),
        obstacle=" ".join(_obstacle(findings)),
        before_changes=before_changes,
        changes=tuple(change for change in roles if change.before != change.after),
        kept=tuple(change for change in roles if change.before == change.after),
        saving=" ".join(_saving(findings)),
        evidence=" ".join(_evidence(findings)),
        unchecked=tuple(_unchecked(findings)),
        spent=decision.spending(findings),
        steps=tuple(next_steps(findings, commands)),
    )


def subject_of(findings: Findings) -> Combo | None:
    """The combination that the claim is about. In a `match` with no proof yet, that is the one nearest to a proof."""
    is_waiting = findings.goal.startswith("match") and findings.decision.status == "open"
    return findings.decision.contender if is_waiting and not findings.decision.forced else findings.best


def _obstacle(findings: Findings) -> Iterator[str]:
    found = findings.decision
    yield from map(str, found.ending)
    picked = findings.best.models if findings.best else {}
    is_told = found.status == "open" and not found.unmet  # by the reason, under "How we know"
    if not is_told and any(picked.get(end.role) == end.model for end in found.ending):
        yield "The pick will stop working then, so add a candidate that will last."
    yield from (each.problem for each in found.unmet)
    if findings.stop_reason in decision.CUT_SHORT or (findings.best is None and findings.stop_reason == "budget"):
        yield decision.stopping(findings)


def _changes(findings: Findings, account: Account) -> tuple[str, tuple[Change, ...]]:
    subject = subject_of(findings)
    if findings.best is None:
        return "", ()
    if subject is None or (subject == findings.best and decision.keeps_baseline(findings)):
        return "Nothing.", account.changes or decision.changes(findings, findings.best)
    if subject != findings.best:
        return "Nothing yet. This came closest:", account.proposed or decision.changes(findings, subject)
    words = "Nothing yet. The pick so far is:" if not findings.decision.forced else "The closest replacement so far is:"
    words = "" if decision.is_advised(findings) else words
    return words, account.changes or decision.changes(findings, subject)


def _saving(findings: Findings) -> Iterator[str]:
    found, subject = findings.decision, subject_of(findings)
    today = findings.baseline.other if findings.baseline else None
    if findings.best is None:
        return
    if subject is None or subject == today:
        yield f"Nothing. Today's setup costs {_cost(findings.best)}."
        return
    it_costs = "It costs" if decision.is_advised(findings) else "Nothing yet. That setup would cost"
    if found.saving and found.saving_interval and found.saving_usd:
        todays_usd = found.saving_usd / found.saving
        yield (
            f"{it_costs} {_less(found.saving)}: {per_thousand(todays_usd - found.saving_usd)} per 1,000 runs, against "
            f"{per_thousand(todays_usd)} today. That is measured on {counted(found.saving_rows, 'input')}"
            f"{_range(*found.saving_interval)}."
        )
    elif today is None:
        yield f"{it_costs} {_cost(subject)}. To see a saving, name today's models as the baseline."
    elif subject.cost_usd is None and today.cost_usd is None:
        yield "That is unknown, since no cost is known."
    elif subject.cost_usd is None or not today.cost_usd:
        yield f"{it_costs} {_cost(subject)}. Today's setup costs {_cost(today)}."
    else:
        yield f"{it_costs} {_less(1 - subject.cost_usd / today.cost_usd)}: {_cost(subject)}."
        yield f"Today's setup costs {per_thousand(today.cost_usd)}, on {today.n:,}."
    if today and abs(subject.latency_s - today.latency_s) > _NOTICEABLE_S:
        yield f"A run takes {duration(subject.latency_s)} (today: {duration(today.latency_s)})."


def _less(saving: float) -> str:
    if abs(saving) < 0.01:
        return "about the same"
    return f"{percent(saving)} less" if saving > 0 else f"{-saving:,.0%} more"


def _range(least: float, most: float) -> str:
    """The 95 % interval of a saving, which is negative where the pick costs more."""
    if most - least < 0.01:
        return ""
    if least > 0:
        return f" (probably {percent(least)} to {percent(most)})"
    if most < 0:
        return f" (probably {-most:,.0%} to {-least:,.0%})"
    return f" (it could be {percent(most)} less, or {-least:,.0%} more)"


def _cost(combo: Combo) -> str:
    if combo.cost_usd is None:
        return "an unknown amount"
    return f"{per_thousand(combo.cost_usd)} per 1,000 runs, measured on {counted(combo.n, 'input')}"


def _evidence(findings: Findings) -> Iterator[str]:
    found, subject = findings.decision, subject_of(findings)
    if findings.best is None:
        return
    if subject is None:
        others = len(findings.combos) - 1
        tried = f"The search also tried {counted(others, 'other setup')}." if others else "No other setup was tried."
        yield f"Today's setup ran on {counted(findings.best.n, 'input')}. {tried}"
    elif found.passed is not None:
        yield _passes(found)
    else:
        yield from _scores(findings, subject)
    if subject and subject.failures:
        yield f"It crashed or timed out on {subject.failures:,} of its {counted(subject.n, 'input')}."
    if found.status == "open":
        if subject:
            yield f'Not yet shown: "{found.claim}"'
        if not found.unmet:
            yield found.reason.removeprefix(" ".join(map(str, found.ending))).strip()
        return
    yield found.claim.removesuffix(" ".join(found.limits)).rstrip()
    yield f"We are {decision.confidence(found)} sure of that."


def _passes(found: Decision) -> str:
    """The counts behind a `match` in which each input passed or failed."""
    of = f"{found.passed:,} of {counted(found.rows, 'input')}"
    if found.compared_with == "labels":
        return f"It passed on {of}, and today's setup on {found.baseline_passed:,}."
    source = "the logged" if found.compared_with == "log" else "today's"
    words = f"It passed against {source} output on {of}" if found.judged else f"It matched {source} output on {of}"
    if found.compared_with == "log":
        return f"{words}."
    return f"{words}. Today's setup, run again, did on {found.baseline_passed:,}."


def _scores(findings: Findings, subject: Combo) -> Iterator[str]:
    """Plain means, each with the inputs that it is from."""
    scale = Scale(findings.combos)
    is_rival = findings.baseline is not None and findings.baseline.other != subject
    name, versus = ("today's setup", findings.baseline) if is_rival else ("the runner-up", findings.runner_up)
    if subject != findings.best or (findings.goal.startswith("above") and not is_rival):
        versus = None
    if versus is None or versus.n < subject.n:
        yield f"Its average score was {scale.score(decision.average(subject))} on {counted(subject.n, 'input')}."
    if versus:
        yield decision.shared_scores(versus, name, scale)


def _unchecked(findings: Findings) -> Iterator[str]:
    found = findings.decision
    if findings.best is None:
        return
    if found.compared_with in ("log", "replay") and found.scope == "steps":
        yield "Whole conversations: logged steps were replayed one at a time, and no tool ran."
    elif found.scope == "steps":
        yield "What follows an action: runs stopped at each tool that you held back."
    if not findings.labelled:
        yield "Whether today's outputs are right."
    if found.judged:
        yield "Faults that the judge (the model that graded the outputs) cannot see."
    yield from (limit for limit in found.limits if not limit.endswith("the judge can tell."))  # that is said above
    if found.kept_roles:
        yield f"Other models for {', '.join(found.kept_roles)}, which few runs call."
    # An event that is rarer than 3 in n is missed by n rows more than once in 20.
    if found.status == "proven" and found.saving and found.saving > 0 and (rarity := found.saving_rows // 3) > 1:
        yield f"A very costly run, rarer than about 1 in {rarity:,}, could undo the saving."
    if found.status == "likely":
        yield f"Any input outside these {findings.datapoints:,}: this is an estimate for your data, not a proof."
    else:
        yield "Inputs of a kind that your data does not have."
