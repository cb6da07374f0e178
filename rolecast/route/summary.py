"""A router in words, for the terminal and the report."""

from __future__ import annotations

from rolecast.core.results import Findings
from rolecast.report.notation import Scale, assignment, per_thousand, printable
from rolecast.route.router import Router

_KINDS = {"routed": "reads each input", "mixture": "is a blind mixture", "fixed": "is a fixed choice"}


def summary(router: Router, findings: Findings) -> list[str]:
    """Lines of text, the first of which says whether routing pays. `findings` are those of the router's search."""
    scale = Scale(findings.combos)
    if gain := router.gain:
        verdict = (
            f"{'Routing pays' if gain.claimed else 'Routing has not been shown to pay'}: "
            f"{scale.signed(gain.difference)} over the best blind mixture at the same cost "
            f"(95 % interval {scale.interval(gain.interval)}, on {gain.n:,} held-out inputs)."
        )
    elif len(router.combinations) == 1:
        verdict = "Routing has nothing to offer: only one combination is worth using."
    else:
        verdict = "No gain from routing was measured."
    measure = "a score" if findings.labelled else "an agreement with the baseline"
    lines = [
        verdict,
        f"The router {_KINDS[router.kind]}. Expect {measure} of {scale.score(router.score)}, "
        f"at {per_thousand(router.cost_usd)} for 1,000 runs.",
    ]
    policy = router._policy
    for place, (models, share) in enumerate(zip(router.combinations, policy.shares, strict=True)):
        note = "  (also for unfamiliar inputs)" if place == policy.fixed and router.kind != "fixed" else ""
        if share or note:
            lines.append(f"  {share:4.0%}  {assignment(models)}{note}")
    return lines + [f"Warning: {printable(warning)}" for warning in router.warnings]
