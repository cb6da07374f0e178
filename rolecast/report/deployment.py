"""The pick as a YAML file to deploy: a mapping of role to candidate, or LiteLLM's `model_list`.

What neither form has a place for goes under the key `rolecast`, which `inputs.config` reads back.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import yaml

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.results import Findings
from rolecast.core.roles import Tested
from rolecast.identity.portable import SECTION, Portable
from rolecast.report import decision
from rolecast.report.files import StrPath, replacing
from rolecast.report.litellm import Measured, litellm_params
from rolecast.report.notation import Scale, printable

_FORMATS = ("plain", "litellm")
_PLAIN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_./-]+")


def write_yaml(
    findings: Findings,
    path: StrPath,
    format: str = "plain",
    candidates: Mapping[str, Mapping[str, Portable]] | None = None,
    rules: Mapping[str, Mapping[str, Any]] | None = None,
    tested: Mapping[str, Tested] | None = None,
    measured: Mapping[str, Measured] | None = None,
) -> None:
    """Write the pick. `candidates` are those that are more than their label, and `rules` the fields of each `Role`.

    `tested` says what each role's calls were like, and `measured` holds some of them, for LiteLLM's entries.
    """
    if format not in _FORMATS:
        raise unknown("YAML format", format, _FORMATS)
    lead = [decision.headline(findings), *decision.grounds(findings)]
    if (best := findings.best) is None:
        raise ConfigError(f"There is nothing to export. {' '.join(lead)}")
    scale, status = Scale(findings.combos), findings.decision.status
    advice = "This only ranks first, so do not deploy it" if status == "none" else decision.advice(findings)
    picked: dict[str, Portable] = {
        role: (candidates or {}).get(role, {}).get(label, {"value": label}) for role, label in best.models.items()
    }
    comments = [
        *lead,
        f"{advice}. {decision.figures(best, scale)}",
        *filter(None, [decision.agreement(findings, scale)]),
        f"From rolecast: search {findings.search_id}, method {findings.method}, goal {findings.goal}, status {status}.",
        # Anyone may read this file, and the detail of a stop may quote an error that holds an input.
        decision.stopping(replace(findings, stop_detail="")),
        *(f"Left out of {role}: {', '.join(pick['omitted'])}." for role, pick in picked.items() if "omitted" in pick),
    ]
    values = {role: pick["value"] for role, pick in picked.items()}
    section = {"kinds": {role: pick["kind"] for role, pick in picked.items() if "kind" in pick}, "roles": rules}
    section["tested"] = {role: record.to_dict() for role, record in (tested or {}).items()}
    document = values
    if format == "litellm":
        routes = _routes(picked, measured or {}, comments)
        document = {"model_list": routes}
        names = {route["model_name"]: route["litellm_params"]["model"] for route in routes}
        section["candidates"] = {role: value for role, value in values.items() if value != names.get(role, object())}
    if tested:
        comments.append("`tested` holds checksums of the prompts' fixed text, by which apply knows an untested call.")
    elif rules:
        comments.append("There is no record of the tested calls, so apply will swap every call that fits a rule.")
    section = {key: part for key, part in section.items() if part}
    if SECTION in document and (section or isinstance(document[SECTION], dict)):
        raise ConfigError(f"An export has a key of its own named {SECTION!r}, so it cannot hold a role of that name.")
    with replacing(path, private=False) as file:
        file.writelines(f"# {printable(comment)}\n" for comment in comments)
        document |= {SECTION: section} if section else {}
        yaml.dump(document, file, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)


def _routes(
    picked: Mapping[str, Portable], measured: Mapping[str, Measured], comments: list[str]
) -> list[dict[str, Any]]:
    """An entry for each role whose candidate is a model. What LiteLLM will not do is added to `comments`."""
    routes = []
    for role, pick in picked.items():
        if (params := litellm_params(role, pick, measured.get(role), comments)) is not None:
            routes.append({"model_name": role, "litellm_params": params})
        else:
            comments.append(f"The candidate of {role} is no model, so model_list has no entry for it.")
    if not routes:
        raise ConfigError("No role of the pick is a model, so there is nothing for LiteLLM. Use the plain format.")
    return routes


class _Dumper(yaml.SafeDumper):
    """Quotes all but the simplest names, since parsers disagree on bare words such as `1e3` and `y`."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_name(dumper: _Dumper, name: str) -> yaml.ScalarNode:
    style = None if _PLAIN_NAME.fullmatch(name) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", str.__str__(name), style)


_Dumper.add_representer(str, _represent_name)
_Dumper.add_multi_representer(str, _represent_name)
