"""Prints what `init` found and wrote, what a proof will cost, and what would spoil the search."""

from __future__ import annotations

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import typer

from rolecast.cli import options
from rolecast.cli.init.findings import BUDGET_USD, AgentFindings
from rolecast.cli.init.reading import logged_warnings
from rolecast.cli.target import load_target
from rolecast.core.errors import ConfigError
from rolecast.core.tools import Tools
from rolecast.discover import Discovered
from rolecast.inputs.search_file import SearchFile, read_search_file
from rolecast.replay.proof_price import UNLUCKY, ProofPrice
from rolecast.report.notation import counted, dollars, printable
from rolecast.scorers.choosing import tally


def describe_roles(found: Discovered, runs: int) -> str:
    """A heading, and a line for each role with its model, its share of the work and its place in the code."""
    rows = [
        [name, role.model or "any model", counted(len(found.calls[name]), "call"), role.site or ""]
        for name, role in found.items()
    ]
    return f"Found {counted(len(found), 'role')} in {counted(runs, 'run')}:\n{options.columns(rows, '  ')}"


def roles_as_json(found: Discovered) -> dict[str, Any]:
    """Each role's rule, with its `site` and how many `calls` it made."""
    return {name: role.to_dict() | {"site": role.site, "calls": len(found.calls[name])} for name, role in found.items()}


def tell(path: Path, findings: AgentFindings, price: ProofPrice | None, command: str, json: bool) -> None:
    """Print the result of `init`. `command` starts the search, and gains a budget if the written one will not do."""
    file = read_search_file(path)
    found = findings.roles
    scorer = file.scorer.name if file.scorer else None
    warnings = [*findings.proposals.warnings(), *dict.fromkeys(findings.warnings), *_doubts(path, findings, file)]
    if price and findings.rows < price.rows:
        rows = "logged runs" if findings.log else "different inputs"
        warnings.append(
            f"The file is too small: a proof usually takes {price.rows:,} {rows}, and there are "
            f"{findings.rows:,}. Add more if you can. Otherwise the search will say which margin these do prove."
        )
    budget_usd: float = BUDGET_USD
    if price and price.cost_usd and price.budget_usd and min(price.budget_usd, UNLUCKY * price.cost_usd) > BUDGET_USD:
        budget_usd = price.budget_usd
        command += f" --budget-usd {budget_usd}"
    if json:
        models = {role: [getattr(one, "label", one) for one in listed] for role, listed in file.models.items()}
        written = {"models": models, "scorer": scorer, "goal": file.goal, "budget_usd": file.budget_usd}
        run = {"roles": roles_as_json(found), "runs": findings.runs, "spent_usd": findings.spent_usd}
        more: dict[str, Any] = {"tools": findings.tools, "forecast": price and asdict(price)}
        more |= {"ending": [asdict(end) for end in findings.proposals.ending], "warnings": warnings}
        today = {"today": findings.log.to_dict()} if findings.log else {}
        options.print_json({"files": [str(path)], **run, **today, **written, **more, "next": command})
        return
    settings = [f"goal {file.goal}", *[f"scorer {scorer}"] * bool(scorer)]
    settings.append(counted(findings.rows, "run" if findings.log else "input"))
    lines = [_found(findings), f"\nWrote {path}: {', '.join(settings)}. Edit what it will try:"]
    lines.append(options.columns([[role, ", ".join(map(str, listed))] for role, listed in file.models.items()], "  "))
    if price:
        lines.append(f"\n{_forecast(price, findings, budget_usd)}")
    lines += [f"\nWarning: {printable(warning, keep=chr(10))}" for warning in warnings]
    typer.echo("\n".join([*lines, f"\nNext, for at most {dollars(budget_usd)} (or --budget-usd):\n  {command}"]))


def _found(findings: AgentFindings) -> str:
    if findings.log is None:
        unpriced = any(call.cost_usd is None for calls in findings.roles.calls.values() for call in calls)
        cost = f"That cost {'at least ' * unpriced}{dollars(findings.spent_usd)}."
        return f"{describe_roles(findings.roles, findings.runs)}\n{cost}"
    lines = [
        f"Found {counted(len(findings.roles), 'role')} in the log, with no call. This is what they cost today:",
        options.columns(findings.log.describe(), "  "),
        "The search will send each recorded call to a candidate, with its recorded context. No tool runs.",
    ]
    if compared := [name for name in findings.log.tools if Tools.parse(findings.tools).policy(name) != "read"]:
        lines.append(
            f"Calls of these tools must be the same as the log's: {printable(', '.join(compared))}. If one only looks "
            'things up, write NAME = "read" under [tools].'
        )
    return "\n".join(lines)


def _forecast(price: ProofPrice, findings: AgentFindings, budget_usd: float) -> str:
    rival = "a replacement" if findings.proposals.ending else "a cheaper setup"
    sentences = [
        f"Proving that {rival} fails on at most {price.margin * 100:g} more inputs in 100 than today's will "
        f"take about {price.rows:,} rows and {price.runs:,} runs."
    ]
    if price.cost_usd is None:
        sentences.append("What that costs is unknown, since a model has no price or could not be tried.")
    else:
        judge = f", of which {dollars(price.judge_usd)} is for the judge" if price.judge_usd else ""
        sentences.append(f"That will cost about {dollars(price.cost_usd)}{judge}.")
    sentences.append("It takes more if today's agent often differs from itself on the same input.")
    if budget_usd > BUDGET_USD:
        aim = "a proof" if findings.rows >= price.rows else f"the {findings.rows:,} rows that there are"
        sentences.append(
            f"The budget in search.toml is only {dollars(BUDGET_USD)}, so that a run by mistake costs little. To have "
            f"enough for {aim}, pass --budget-usd {budget_usd}."
        )
    return " ".join(sentences)


def _doubts(path: Path, findings: AgentFindings, file: SearchFile) -> list[str]:
    """What would stop the search, or make its answer worthless."""
    found = findings.roles
    doubts = []
    if all(len(listed) == 1 for listed in file.models.values()):
        doubts.append("No cheaper model is known for any role. Add the ones to try under [models].")
    if not findings.log and len(found.outputs) > 2 and len(tally(found.outputs)) == 1 and not any(found.actions):
        doubts.append(
            "Every run gave the same output. If that is a status and not the answer, any model will match it, and "
            "nothing can be proven. Have the agent return its work."
        )
    for name, policy in findings.tools.items():
        if name != "*" and " " not in name and not any(map(Tools.parse({name: policy}).policy, found.tools)):
            doubts.append(f"No tool named {name!r} was seen, so check its spelling under [tools].")
    calls = [call for own in found.calls.values() for call in own]
    if unpriced := dict.fromkeys(call.model for call in calls if call.usage and call.cost_usd is None):
        doubts.append(
            f"The budget needs a price for {', '.join(unpriced)}. Add a [model_prices] table with a line such as "
            f'"{next(iter(unpriced))}" = {{ input_price = 0.1, output_price = 0.4 }}.'
        )
    is_judged = file.scorer is not None and "model" in (file.scorer.model_extra or {})
    hosts = {call.provider for call in calls} - {"openai", "anthropic", "gemini", "charge"}
    if is_judged and not findings.log and hosts and not os.environ.get("OPENAI_BASE_URL"):
        doubts.append(
            f"The agent calls {', '.join(sorted(hosts))}, and the judge would be sent to its maker's own API. Give the "
            'scorer model = { model = "...", base_url = "...", api_key_env = "..." }, or name another judge.'
        )
    if findings.log:  # it needs no key yet, and may be too large to read twice
        return doubts
    try:
        with logged_warnings():  # they were collected when the file was first read
            load_target(str(path))
    except ConfigError as error:
        doubts.append(f"It cannot run yet. {error}")
    return doubts
