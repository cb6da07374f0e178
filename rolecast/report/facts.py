"""The pick's figures beyond its score, each beside the baseline's: metrics, bounds, repeats, roles and slices."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from rolecast.core.results import Combo, Findings, RoleUse
from rolecast.report.notation import Scale, duration, per_thousand

_MOST_METRICS = 8
_MOST_TAGS = 3
_MOST_SLICES = 4


@dataclass(frozen=True, slots=True)
class Slice:
    """The figures, on the rows with one value of a tag, of each of `leaders`; `None` where it ran on none."""

    value: str
    combos: tuple[Combo | None, ...]


def leaders(findings: Findings) -> dict[str, Combo]:
    """The pick, the baseline and the contender, each once, by what it is called."""
    baseline = findings.baseline.other if findings.baseline else None
    found: dict[str, Combo] = {}
    for name, combo in {"pick": findings.best, "baseline": baseline, "contender": findings.decision.contender}.items():
        if combo and all(combo.models != other.models for other in found.values()):
            found[name] = combo
    return found


def slices(findings: Findings, tag: str) -> list[Slice]:
    """Those that the pick ran on, its weakest first."""
    wanted = [combo.models for combo in leaders(findings).values()]
    found = [
        Slice(value, tuple(next((combo for combo in combos if combo.models == models), None) for models in wanted))
        for value, combos in findings.by_slice[tag].items()
    ]
    scores = {each.value: each.combos[0].score for each in found if each.combos and each.combos[0]}
    return sorted((each for each in found if each.value in scores), key=lambda each: scores[each.value])


def bounds(findings: Findings) -> str | None:
    """The ceilings and the required bounds, and whether the pick's rows meet them."""
    if not findings.bounds:
        return None
    words = ", ".join(findings.bounds)
    if (best := findings.best) is None:
        return words
    return (
        f"{words}. The pick breaks {', '.join(best.unmet)}." if best.unmet else f"{words}. The pick's rows meet them."
    )


def in_brief(findings: Findings, scale: Scale) -> list[tuple[str, str]]:
    """Each fact that the search has, as a heading and a line."""
    facts = [("Bounds", bounds(findings))]
    if best := findings.best:
        baseline = leaders(findings).get("baseline")
        facts += [("Metrics", _metrics(best, baseline)), ("Repeats", _repeats(best, baseline))]
        facts += [(f"By {tag}", _slices(findings, tag, scale)) for tag in list(findings.by_slice)[:_MOST_TAGS]]
        if len(roles := active_roles([best])) > 1:
            facts += [("By role", "\n".join(f"{role}: {_use(best.by_role[role])}" for role in roles))]
    return [(heading, line) for heading, line in facts if line]


def active_roles(combos: Iterable[Combo]) -> list[str]:
    """Those that make calls in any of `combos`."""
    return list(dict.fromkeys(role for combo in combos for role, use in combo.by_role.items() if use.calls))


def calls(use: RoleUse) -> str:
    """A role's mean number of calls in a run."""
    return f"{metric(use.calls)} call{'' if use.calls == 1 else 's'}"


def metric(value: float | None) -> str:
    """Metrics have scales of their own."""
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def _use(use: RoleUse) -> str:
    price = "unknown cost" if use.cost_usd is None else f"{per_thousand(use.cost_usd)} per 1,000 runs"
    return f"{price}, {duration(use.latency_s)} and {calls(use)} a run"


def _metrics(best: Combo, baseline: Combo | None) -> str:
    theirs = baseline.metrics if baseline else {}
    shown = [
        f"{name} {metric(value)}" + (f" (baseline {metric(theirs[name])})" if name in theirs else "")
        for name, value in list(best.metrics.items())[:_MOST_METRICS]
    ]
    return ", ".join(shown) + _more(len(best.metrics) - len(shown))


def _repeats(best: Combo, baseline: Combo | None) -> str:
    if best.disagreement is None:
        return ""
    theirs = f" (baseline {baseline.disagreement:.0%})" if baseline and baseline.disagreement is not None else ""
    return f"It disagrees with itself on {best.disagreement:.0%} of pairs of runs{theirs}."


def _slices(findings: Findings, tag: str, scale: Scale) -> str:
    every = slices(findings, tag)
    shown = []
    for each in every[:_MOST_SLICES]:
        combos = dict(zip(leaders(findings), each.combos, strict=True))
        theirs = f", baseline {scale.score(baseline.score)}" if (baseline := combos.get("baseline")) else ""
        if ours := combos["pick"]:
            shown.append(f"{each.value} {scale.score(ours.score)} (n={ours.n:,}{theirs})")
    return ", ".join(shown) + _more(len(every) - len(shown))


def _more(count: int) -> str:
    return f", and {count:,} more" if count else ""
