"""Reads from a search's traces what its exports need: what the tested calls were like, and what they sent."""

from __future__ import annotations

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rolecast.core.errors import StoreError
from rolecast.core.results import Findings
from rolecast.core.roles import Tested
from rolecast.core.traces import TracedCall
from rolecast.discover.templates import TemplateRecorder
from rolecast.report.deployment import write_yaml
from rolecast.report.files import StrPath
from rolecast.report.litellm import Measured
from rolecast.store.evidence import StoredEvidence

_SAMPLED_RUNS = 200  # for the settings, which seldom vary from run to run


def write_export(findings: Findings, evidence: StoredEvidence, path: StrPath, format: str) -> None:
    """As `Results.to_yaml`. Without the store, the pick is still written, and a warning says what it lacks."""
    spec = evidence.reader.spec
    tested: dict[str, Tested] = {}
    measured: dict[str, Measured] = {}
    if spec.rules and findings.best is not None:
        try:
            tested = tested_calls(evidence, [findings.best.models])
            if format == "litellm":
                measured = _measured(evidence, findings.best.models)
        except StoreError as error:
            logging.getLogger("rolecast").warning("The export has no record of the tested calls. %s", error)
    write_yaml(findings, path, format, spec.candidates, spec.rules, tested, measured)


def tested_calls(evidence: StoredEvidence, combinations: Sequence[Mapping[str, str]]) -> dict[str, Tested]:
    """What each role's calls were like on the datapoints on which these combinations ran."""
    spec = evidence.reader.spec
    if not spec.rules:
        return {}
    baseline = _baseline(evidence)
    recorder = TemplateRecorder(spec.labels, has_own_prompts=baseline is not None)
    datapoints = set()
    for models in combinations:
        replaced = set(_with_another_system_prompt(evidence, models))
        for trace in evidence.traces(models):
            datapoints.add(trace.datapoint)
            recorder.add(trace, replaced)
    if baseline is not None and baseline not in combinations:  # its calls are as the agent makes them
        replaced = set(_with_another_system_prompt(evidence, baseline))
        for trace in evidence.traces(baseline, datapoints):
            recorder.add(trace, replaced)
    return recorder.tested()


def _baseline(evidence: StoredEvidence) -> Mapping[str, str] | None:
    spec = evidence.reader.spec
    return None if spec.baseline is None else spec.space.models(spec.baseline)


def _with_another_system_prompt(evidence: StoredEvidence, models: Mapping[str, str]) -> Iterator[str]:
    for role, label in models.items():
        portable = evidence.reader.spec.candidates.get(role, {}).get(label)
        if portable and portable.get("kind") == "choice" and "system" in portable["value"]:
            yield role


def _measured(evidence: StoredEvidence, models: Mapping[str, str]) -> dict[str, Measured]:
    def calls_by_role(combination: Mapping[str, str] | None) -> dict[str, list[TracedCall]]:
        found = defaultdict(list)
        for trace in itertools.islice(evidence.traces(combination), _SAMPLED_RUNS) if combination else ():
            for call in trace.calls:
                found[call.role].append(call)
        return found

    own = calls_by_role(_baseline(evidence))
    return {role: Measured(sent, own[role]) for role, sent in calls_by_role(models).items()}
