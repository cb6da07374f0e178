"""Reads an exported combination back, from either of the YAML files that `to_yaml` writes."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.roles import PARTS, Role, Tested
from rolecast.identity.portable import KINDS, SECTION
from rolecast.inputs.text import MAX_NESTING, brief, fold, nearest, read_settings, too_deep

_DEEP = re.compile(rf"(?:[\[{{]\s*+){{{MAX_NESTING}}}")
_PASTED_SPACE = re.compile(r"^([ -]*+[\w.-]++:)\xa0", re.MULTILINE)
# Only as an export writes them, so that a bare `1.10`, `007` or `no` stays the name that it is.
_WORDS = {"true": True, "false": False, "null": None}
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,30}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]*)\.(?:0|[0-9]*[1-9])(?:e[-+][0-9]+)?")
_PARTS = ("kinds", "roles", "candidates", "tested")


@dataclass(frozen=True, slots=True)
class Export:
    """Each role's candidate, and the rules that find the roles' calls. An agent that takes `models` has no rules.

    `tested` says what each role's calls were like in the search. The exports of earlier releases do not have it.
    """

    models: dict[str, Any]
    roles: dict[str, Role]
    tested: dict[str, Tested]


class _Fault(ConfigError):
    """A fault at a node, which knows its line."""

    def __init__(self, node: yaml.Node | None, message: str) -> None:
        super().__init__(f"{f', line {node.start_mark.line + 1}' if node else ''}: {message}")


def load_config(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The candidate of each role, from a plain or a LiteLLM export.

    Each is what was searched: a name, a `Choice`, a table of settings, or a value such as `False`. Names are text as
    written, so `1.10` and `no` stay what they are. A role that has no candidate, or two, raises a `ConfigError`
    with the line.
    """
    return read_export(path).models


def read_export(path: str | os.PathLike[str]) -> Export:
    """All that an export holds. Raises as `load_config` does."""
    path = Path(path).expanduser()
    document = _compose(_PASTED_SPACE.sub(r"\1 ", read_settings(path)), path)
    try:
        return _export(document)
    except _Fault as fault:
        raise ConfigError(f"{path}{fault}") from None
    except RecursionError:
        raise too_deep(path) from None


def _compose(text: str, path: Path) -> yaml.Node | None:
    """Nodes and not values: they keep lines, repeated keys and spelling, and no tag is ever acted on."""
    if _DEEP.search(text):  # PyYAML's scanner takes quadratic time over open brackets
        raise too_deep(path)
    try:
        document: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except RecursionError:
        raise too_deep(path) from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: this is not valid YAML ({error.problem}).") from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise ConfigError(f"{path} has a character that YAML does not allow. Export it again.") from None
    return document


def _export(document: yaml.Node | None) -> Export:
    if not isinstance(document, yaml.MappingNode) or not document.value:
        raise _Fault(document, "An export has one line for each role, as in `solver: gpt-5.4-mini`.")
    section = _child(document, SECTION)
    parts = _entries(section, _PARTS) if isinstance(section, yaml.MappingNode) else {}
    rules = {role: _rule(node) for role, node in _entries(parts.get("roles")).items()}
    kinds = {role: _kind(node) for role, node in _entries(parts.get("kinds")).items()}
    routes = _child(document, "model_list")
    if isinstance(routes, yaml.SequenceNode) and "model_list" not in kinds:
        pairs = _routes(routes, parts.get("candidates"))
    else:
        pairs = [(key, node) for key, node in document.value if node is not section or not parts]
    models: dict[str, Any] = {}
    for key, node in pairs:
        if (role := _name(key)) is None:
            raise _Fault(key, "A role's name is missing.")
        candidate = _candidate(role, key, node, kinds.get(role, "choice" if role in rules else None))
        if models.setdefault(role, candidate) != candidate:
            raise _Fault(key, f"The role {brief(role)} has two models, {models[role]!r} and {candidate!r}. Keep one.")
    return Export(models, rules, {role: _tested(node) for role, node in _entries(parts.get("tested")).items()})


def _routes(routes: yaml.SequenceNode, candidates: yaml.Node | None) -> list[tuple[yaml.Node, yaml.Node]]:
    """Each role and its model, or the whole candidate where the export keeps one beside LiteLLM's entry."""
    if not routes.value:
        raise _Fault(routes, "model_list is empty.")
    whole = _entries(candidates)
    pairs = list(candidates.value) if candidates else []
    for route in routes.value:
        role, model = _child(route, "model_name"), _child(_child(route, "litellm_params"), "model")
        if role is None or model is None:
            raise _Fault(route, "Each entry of model_list needs a model_name, and a model under litellm_params.")
        if (candidate := whole.get(_name(role) or "")) is None:
            pairs.append((role, model))
        elif (kept := _name(_child(candidate, "model") or candidate)) and not f"/{_name(model)}".endswith(f"/{kept}"):
            raise _Fault(model, f"The role {_name(role)!r} has another model, {kept!r}, under {SECTION}. Edit both.")
    return pairs


def _candidate(role: str, key: yaml.Node, node: yaml.Node, kind: str | None) -> Any:
    is_list = isinstance(node, yaml.SequenceNode)
    is_empty = isinstance(node, yaml.ScalarNode) and _name(node) is None and node.value.lower() != "null"
    if is_empty or (is_list and kind not in ("list", "tuple")):
        hint = " Did you mean 'model_list'?" if role != "model_list" and nearest(role, ["model_list"], 0.8) else ""
        raise _Fault(key, f"The role {brief(role)} needs the name of one model.{hint}")
    value = _value(node, set())
    if is_list:
        return KINDS[kind or "list"](value)
    try:
        return KINDS[kind](value) if kind == "choice" and isinstance(value, dict) else value
    except ConfigError as error:
        raise _Fault(key, f"In the role {brief(role)}: {error}") from None


def _kind(node: yaml.Node) -> str:
    if (kind := fold(_name(node) or "")) not in KINDS:
        raise _Fault(node, str(unknown("kind of candidate", _name(node), KINDS)))
    return kind


def _rule(node: yaml.Node) -> Role:
    parts = _entries(node, PARTS)
    for part, text in parts.items():
        if _name(text) is None:  # left out, it would match every call
            raise _Fault(text, f"A rule's {part} must be text.")
    try:
        return Role.from_dict({part: _part(part, text) for part, text in parts.items()})
    except ConfigError as error:
        raise _Fault(node, str(error)) from None


def _tested(node: yaml.Node) -> Tested:
    parts = _entries(node)
    try:
        return Tested.from_dict(
            {
                part: [item.value for item in texts.value] if isinstance(texts, yaml.SequenceNode) else texts.value
                for part, texts in parts.items()
            }
        )
    except ConfigError as error:
        raise _Fault(node, str(error)) from None


def _part(part: str, node: yaml.Node) -> object:
    return _WORDS.get(fold(_name(node) or ""), _name(node)) if part == "otherwise" else _name(node)


def _value(node: yaml.Node, seen: set[int]) -> Any:
    if isinstance(node, yaml.ScalarNode):
        if node.style:
            return node.value
        if (text := node.value.strip()).lower() in _WORDS:
            return _WORDS[text.lower()]
        return int(text) if _WHOLE.fullmatch(text) else float(text) if _DECIMAL.fullmatch(text) else text
    if id(node) in seen:  # aliases of aliases would unfold to any size
        raise _Fault(node, "A candidate uses this value twice, through an alias. Write it out.")
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_value(item, seen) for item in node.value]
    return {name: _value(item, seen) for name, item in _entries(node).items()}


def _entries(node: yaml.Node | None, known: tuple[str, ...] | None = None) -> dict[str, yaml.Node]:
    """A table's values by name. With `known`, names are respelt as those, and another is an error."""
    if node is not None and not isinstance(node, yaml.MappingNode):
        raise _Fault(node, "This must be a table of names and values.")
    entries: dict[str, yaml.Node] = {}
    for key, value in node.value if node else ():
        name = fold(_name(key) or "") if known else _name(key) or ""
        if known and name not in known:
            raise _Fault(key, str(unknown("key", _name(key), known)))
        if entries.setdefault(name, value) is not value:
            raise _Fault(key, f"{brief(name)} is given twice. Keep one.")
    return entries


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in reversed(pairs) if fold(_name(name) or "") == fold(key)), None)


def _name(node: yaml.Node | None) -> str | None:
    if not isinstance(node, yaml.ScalarNode) or node.tag == "tag:yaml.org,2002:null":
        return None
    # YAML trims only ASCII spaces from a bare word, and pasted text has others.
    return str(node.value if node.style else node.value.strip()) or None
