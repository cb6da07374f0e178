"""Explanations for a search in a store. Nothing is read until it is needed, and then once."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from functools import cached_property

from rolecast.core.errors import StoreError
from rolecast.core.explanations import Account, Explanation
from rolecast.core.results import Findings
from rolecast.explain.actions import with_actions
from rolecast.explain.changes import Changes
from rolecast.explain.explainer import Explainer
from rolecast.report.steps import readable
from rolecast.store.evidence import StoredEvidence

_SAMPLES = 3


class StoredAccounts:
    """Its methods block, and raise a `StoreError` if the store is gone."""

    def __init__(self, findings: Findings, evidence: StoredEvidence) -> None:
        self._findings = findings
        self.evidence = evidence.snapshot()
        self._spec = evidence.reader.spec

    def explain(self, models: Mapping[str, str]) -> Explanation:
        """Why a combination trails the pick."""
        if self._findings.decision.status == "none":
            alone = Explanation(
                dict(models), None, f"There is no pick to compare with. {self._findings.decision.claim}"
            )
            scores = self.evidence.scores().get(self._spec.space.find(models), {})
            return with_actions(alone, scores, self.evidence.traces)
        return self._explainer.explain(self._spec.space.find(models))

    def account(self) -> Account:
        """The pick's changes and the swaps that lose or, with no pick, a few of the leader's worst outputs."""
        if self._findings.decision.status != "none":
            baseline = self._spec.baseline
            return Changes(self._explainer, None if baseline is None else self._spec.space.models(baseline)).account()
        if not self._findings.combos:
            return Account()
        models = self._findings.combos[0].models
        scores = {point: mark.score or 0.0 for point, mark in self.evidence.marks(models).items() if not mark.is_broken}
        worst = heapq.nsmallest(_SAMPLES, sorted(scores), key=scores.__getitem__)
        return Account(samples=tuple(map(readable, self.evidence.transcripts(models, worst))))

    @cached_property
    def _explainer(self) -> Explainer:
        scores = self.evidence.scores()
        if self._findings.best is None or self._spec.space.find(self._findings.best.models) not in scores:
            raise StoreError(f"The store no longer holds the evaluations of search {self._findings.search_id}.")
        originals = self._spec.points.originals
        for arm, own in scores.items():
            # A copy of a row is no further evidence.
            first = {originals[point]: point for point in sorted(own, reverse=True)}
            scores[arm] = {point: own[point] for point in first.values()}
        return Explainer(self._findings, scores, self.evidence.traces)
