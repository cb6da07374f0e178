"""Reads what `init` is given: a file of inputs, a dataset, or a log. Nothing here makes a call or needs a key."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from rolecast.cli.init.findings import AgentFindings
from rolecast.core.calls import Usage
from rolecast.core.errors import ConfigError
from rolecast.core.tools import Tools
from rolecast.logs.loading import load_log
from rolecast.logs.rows import first_turns
from rolecast.logs.survey import survey
from rolecast.problem.loading import load_dataset
from rolecast.providers.pricing import Prices
from rolecast.replay.proof_price import NOISY, STEADY

_FLAGS = {"input": "--input-column", "expected": "--expected-column", "encoding": "--encoding"}
_VERDICT_TOKENS = 60  # a reason of one sentence, and the verdict
_MOST_WARNINGS = 10_000


def read_rows(
    kind: str, path: Path, reading: dict[str, Any], tools: dict[str, str]
) -> tuple[list[Any], list[Any] | None]:
    """The inputs in the file of `--inputs`, `--dataset` or `--log`, and the expected answers if it is a dataset."""
    try:
        if kind == "log":
            return [row.input for row in first_turns(load_log(path, **reading), Tools.parse(tools))[0]], None
        rows = load_dataset(path, **reading) if kind == "dataset" else load_dataset(path, **reading, expected=[])
    except ConfigError as error:
        # The readers word their advice for Python and the search file.
        flags = [f"{key}= is {flag}" for key, flag in _FLAGS.items() if f" {key}=" in str(error)]
        unlabelled = " For a file with no answers, use --inputs." * (kind == "dataset" and " expected=" in str(error))
        raise ConfigError(f"{error}\nHere, {' and '.join(flags)}.{unlabelled}" if flags else str(error)) from None
    return [given for given, _ in rows], [expected for _, expected in rows] if kind == "dataset" else None


def survey_log(path: Path, reading: dict[str, Any], tools: dict[str, str], prices: Prices) -> AgentFindings:
    """The roles in a log, what they cost today, and what replaying its calls will cost."""
    seen = survey(load_log(path, **reading), prices.given)
    seen.roles.tools = seen.tools
    findings = AgentFindings(seen.roles, seen.runs, seen.runs, tools=tools, references=False, log=seen)
    findings.warnings += seen.roles.warnings
    findings.disagreement = NOISY if seen.judge or seen.tools else STEADY
    if seen.judge:
        judge = findings.proposals.lasting(seen.judge)
        findings.scorer = {"name": "judge", "model": judge, "faults": True}
        model = judge if isinstance(judge, str) else judge.model
        verdict_usd = prices.cost(Usage(round(seen.judge_tokens), _VERDICT_TOKENS), model)
        findings.judge_usd = None if verdict_usd is None else verdict_usd * seen.judged_steps
    return findings


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Collects the library's warnings, to be printed once with the result. The list is filled when the block ends."""
    logger, handler = logging.getLogger("rolecast"), BufferingHandler(_MOST_WARNINGS)
    handler.setLevel(logging.WARNING)
    messages: list[str] = []
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer]
