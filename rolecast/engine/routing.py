"""What `engine.route` does around its search: it checks the arguments, and then fits the router. Both block."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from rolecast.core.errors import ConfigError, RolecastError, whole
from rolecast.core.objective import Objective
from rolecast.engine.export import tested_calls
from rolecast.engine.names import Identity
from rolecast.engine.results import Results, scoreboard
from rolecast.identity.portable import portable_candidates
from rolecast.problem import Problem
from rolecast.report.notation import dollars
from rolecast.route import policies
from rolecast.route.cases import Sample, distinct_cases
from rolecast.route.features import Embed, check_embed
from rolecast.route.file import write_router
from rolecast.route.fitting import ridge_class
from rolecast.route.router import Router
from rolecast.route.shortlist import MOST_ARMS, Shortlist
from rolecast.route.study import LEAST_TESTED, FittedPolicy, Line, RoutingStudy
from rolecast.route.summary import summary
from rolecast.store.reader import SearchReader


class Routing:
    """Give `selector` to a search whose goal is `GOAL`, and its results to `router`. See `Engine.route` for more."""

    GOAL = "pareto"  # the same whatever the router's goal and ceiling, so that all of them share one search

    def __init__(
        self,
        problem: Problem,
        goal: str = "best",
        max_cost_usd: float | None = None,
        seed: int | None = 0,
        tags: Sequence[str] | None = None,
        embed: Embed | None = None,
    ) -> None:
        if not isinstance(problem, Problem):
            raise ConfigError(f"route() takes a rolecast.Problem, not a {type(problem).__name__}.")
        self._objective = Objective.parse(goal, max_cost_usd=max_cost_usd)
        if self._objective.goal not in ("best", "within", "above"):
            raise ConfigError(
                f"A router's goal is best, within:0.02 or above:0.7, not {goal!r}. Give one of those, or max_cost_usd."
            )
        if not (tags is None or (isinstance(tags, list | tuple) and all(isinstance(name, str) for name in tags))):
            raise ConfigError(f"tags must list the names of the tags to route by, as in ['lang'], not {tags!r}.")
        check_embed(embed)
        ridge_class()
        self._problem = problem
        self._embed = embed
        self._identity = Identity(problem)
        self.selector = Shortlist(distinct_cases(problem.dataset, whole("seed", seed or 0, least=0), tags, embed))

    def router(self, results: Results) -> Router:
        """Fit the router. The scores are read from the store, since another replica may have run the search."""
        identity, space = self._identity, self._identity.space
        theirs = results._evidence.reader
        baseline = None if theirs.spec.baseline is None else space.find(theirs.models(theirs.spec.baseline))
        # That replica may have listed the candidates and the rows in another order.
        spec = replace(theirs.spec, keys=identity.candidate_keys, datapoints=identity.datapoint_keys, excluded=[])
        spec = replace(spec, labels=dict(zip(space.roles, map(list, space.labels), strict=True)), missing=[])
        board = scoreboard(spec, SearchReader(theirs.location, theirs.search, spec, theirs._ceiling).history())
        found = self.selector.read(board, space, baseline)
        if not found.cases:
            causes = [results.stop_detail, *results.warnings, *(failure.error for failure in results.errors[:1])]
            raise RolecastError(" ".join(["There are no scores with known costs to route by.", *filter(None, causes)]))
        study = RoutingStudy(Sample.of(board, found.arms, found.cases), found.screened)
        self._check_ceiling(study.sample)
        outcome = study.settle(self._objective)
        labels = tuple(map(space.models, found.arms))
        portable = portable_candidates(self._problem.models, space.labels)
        return Router(
            combinations=labels,
            gain=outcome.gain,
            score=outcome.score,
            cost_usd=outcome.cost_usd,
            search_id=results.search_id,
            spent_usd=results.spent_usd,
            warnings=(*self._warnings(results, study.sample, outcome), *results.warnings),
            _policy=outcome.policy,
            _candidates=list(map(identity.candidates, found.arms)),
            _portable=[
                {role: portable[role].get(label, {"value": label}) for role, label in models.items()}
                for models in labels
            ],
            _roles=self._problem.roles,
            _tested=tested_calls(results._evidence, labels),
            _embed=self._embed,
            _write_file=write_router,
            _write_html=partial(_write_html, results, *study.curves()),
        )

    def _check_ceiling(self, sample: Sample) -> None:
        least_usd = float(sample.mean(sample.costs_usd).min())
        if not self._objective.admits(least_usd / policies.OVERRUN, 0.0):
            raise ConfigError(
                f"max_cost_usd is {dollars(self._objective.max_cost_usd)}, and the cheapest combination costs "
                f"{dollars(least_usd)} a run. Raise it and ask again: the store keeps the evaluations."
            )

    def _warnings(self, results: Results, sample: Sample, outcome: FittedPolicy) -> Iterator[str]:
        if results.stop_reason == "budget":
            yield f"The budget paid for {len(sample.inputs):,} distinct inputs. Raise it and ask again to use more."
        elif results.stop_reason != "complete":
            yield f"The evaluations ended after {len(sample.inputs):,} distinct inputs. {results.stop_detail}"
        if not outcome.gain and sample.scores.shape[1] > 1:
            yield f"Routing was not tried: fewer than {LEAST_TESTED} distinct inputs were left to test it on."
        if (results._evidence.reader.spec.allowed or 0) > MOST_ARMS:
            yield f"Only {MOST_ARMS} combinations were tried. Search first, then route among the better candidates."
        if outcome.shortfall:
            yield f"The score that was measured is {outcome.shortfall:.2g} short of the goal {self._objective}."


def _write_html(results: Results, routed: Line, blind: Line, router: Router, path: str | os.PathLike[str]) -> None:
    from rolecast.report.html import write_html
    from rolecast.report.plots import Curve

    curves = [Curve("Routed, on held-out inputs", routed), Curve("Best blind mixture, on the same inputs", blind)]
    preface = [*summary(router, results), "The pick below is the best fixed combination at any cost, for comparison."]
    with results._connected_accounts() as accounts:
        account = accounts.account()
        write_html(results, accounts.evidence, path, account, accounts.explain, curves if routed else (), preface)
