"""The pick's figures beyond its score, each beside the baseline's: metrics, bounds, repeats, roles and slices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from rolecast.core.results import Combo, Comparison, Findings, RoleUse
from rolecast.report.notation import Scale, counted, duration, per_thousand, share

TODAY = "today's setup"
_MOST_METRICS = 8
_MOST_TAGS = 3
_MOST_SLICES = 4


@dataclass(frozen=True, slots=True)
class Slice:
    """The pick on the rows with one value of a tag, and `versus` its rival on those of them that both ran."""

    value: str
    pick: Combo
    versus: Comparison | None


def leaders(findings: Findings) -> dict[str, Combo]:
    """The pick, the baseline and the contender, each once, by what the reader knows it as."""
    baseline = findings.baseline.other if findings.baseline else None
    named = {"the pick": findings.best, TODAY: baseline, "the closest challenger": findings.decision.contender}
    found: dict[str, Combo] = {}
    for name, combo in named.items():
        if combo and all(combo.models != other.models for other in found.values()):
            found[name] = combo
    return found


def slice_rival(findings: Findings) -> str | None:
    """The name of the combination that `findings.slice_comparisons` sets the pick against."""
    every = (versus.other.models for values in findings.slice_comparisons.values() for versus in values.values())
    models = next(every, None)
    return next((name for name, combo in leaders(findings).items() if combo.models == models), None)


def slices(findings: Findings, tag: str) -> list[Slice]:
    """Those that the pick ran on, its weakest first."""
    compared = findings.slice_comparisons.get(tag, {})
    found = [
        Slice(value, combo, compared.get(value))
        for value, combos in findings.by_slice[tag].items()
        for combo in combos
        if findings.best and combo.models == findings.best.models
    ]
    return sorted(found, key=lambda each: each.pick.score)


def bounds(findings: Findings) -> str | None:
    """The ceilings and the required bounds, and whether the pick's rows meet them."""
    if not findings.bounds:
        return None
    words = ", ".join(findings.bounds)
    if (best := findings.best) is None:
        return words
    return (
        f"{words}. The pick breaks {', '.join(best.unmet)}." if best.unmet else f"{words}. The pick's runs meet them."
    )


def in_brief(findings: Findings, scale: Scale) -> list[tuple[str, str]]:
    """Each fact that the search has, as a heading and a line."""
    facts = [("Limits", bounds(findings))]
    if best := findings.best:
        baseline = leaders(findings).get(TODAY)
        facts += [("Metrics", _metrics(best, baseline)), ("Repeats", _repeats(best, baseline))]
        facts += [(f"By {tag}", _slices(findings, tag, scale)) for tag in list(findings.by_slice)[:_MOST_TAGS]]
        if len(roles := active_roles([best])) > 1:
            facts += [("By role", "\n".join(f"{role}: {_use(best.by_role[role])}" for role in roles))]
        facts += [("Note", blurred_roles(findings))]
    return [(heading, line) for heading, line in facts if line]


def metric_names(combos: Iterable[Combo]) -> list[str]:
    """The metrics that any of `combos` has, in order of first appearance."""
    return list(dict.fromkeys(name for combo in combos for name in combo.metrics))


def active_roles(combos: Iterable[Combo]) -> list[str]:
    """Those that make calls or charges in any of `combos`."""
    uses = (pair for combo in combos for pair in combo.by_role.items())
    return list(dict.fromkeys(role for role, use in uses if use.calls or use.cost_usd))


def blurred_roles(findings: Findings) -> str | None:
    """How to get one figure for each role, if some of the leaders' costs belong to no single role."""
    names = [name for name in active_roles(leaders(findings).values()) if name not in findings.candidates]
    if not (blurred := [name for name in names if name == "other" or " + " in name]):
        return None
    return (
        f"The cost under {' and '.join(map(repr, blurred))} could not be traced to one role. To get a figure for each "
        "role, put its calls and charges inside `with rolecast.role(NAME):` in your agent."
    )


def calls(use: RoleUse) -> str:
    """A role's mean number of calls in a run."""
    return f"{metric(use.calls)} call{'' if use.calls == 1 else 's'}"


def metric(value: float | None) -> str:
    """Metrics have scales of their own."""
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _use(use: RoleUse) -> str:
    price = "unknown cost" if use.cost_usd is None else f"{per_thousand(use.cost_usd)} per 1,000 runs"
    return f"{price}, {duration(use.latency_s)} and {calls(use)} a run" if use.calls else price


def _metrics(best: Combo, baseline: Combo | None) -> str:
    theirs = baseline.metrics if baseline else {}
    shown = [
        f"{name} {metric(value)}" + (f" (today {metric(theirs[name])})" if name in theirs else "")
        for name, value in list(best.metrics.items())[:_MOST_METRICS]
    ]
    rows = f". Each is over its own inputs: {best.n:,}, and {baseline.n:,} today." if baseline and shown else ""
    return ", ".join(shown) + _more(len(best.metrics) - len(shown)) + rows


def _repeats(best: Combo, baseline: Combo | None) -> str:
    if best.disagreement is None:
        return ""
    theirs = f" (today {share(baseline.disagreement)})" if baseline and baseline.disagreement is not None else ""
    return f"It disagrees with itself on {share(best.disagreement)} of pairs of runs{theirs}."


def _slices(findings: Findings, tag: str, scale: Scale) -> str:
    every, rival = slices(findings, tag), slice_rival(findings)
    lines = []
    for each in every[:_MOST_SLICES]:
        line = f"{each.value}: {scale.score(each.pick.score)} on {counted(each.pick.n, 'input')}"
        if versus := each.versus:
            ours, theirs = map(scale.score, versus.observed)
            shared = "" if versus.n == each.pick.n else f"{ours} on the {versus.n:,} that both ran; "
            line += f" ({shared}{rival} {theirs})"
        lines.append(line)
    return "\n".join(lines) + _more(len(every) - len(lines))


def _more(count: int) -> str:
    return f", and {count:,} more" if count else ""
