"""Reads an exported combination back, from either of the YAML files that `to_yaml` writes."""

from __future__ import annotations

import os
import re
from pathlib import Path

import yaml

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import MAX_NESTING, brief, fold, nearest, read_settings, too_deep

_NULL = "tag:yaml.org,2002:null"
_DEEP = re.compile(rf"(?:[\[{{]\s*+){{{MAX_NESTING}}}")
_PASTED_SPACE = re.compile(r"^([ -]*+[\w.-]++:)\xa0", re.MULTILINE)


def load_config(path: str | os.PathLike[str]) -> dict[str, str]:
    """The model of each role, from a plain or a LiteLLM export.

    Names are text as written, so `1.10` and `no` stay what they are. A role that has no model, or two, raises a
    `ConfigError` with the line.
    """
    path = Path(path).expanduser()
    document = _compose(_PASTED_SPACE.sub(r"\1 ", read_settings(path)), path)
    if not isinstance(document, yaml.MappingNode) or not document.value:
        raise _error(path, document, "An export has one line for each role, as in `solver: gpt-4o-mini`.")
    routes = _child(document, "model_list")
    pairs = [_route(r, path) for r in routes.value] if isinstance(routes, yaml.SequenceNode) else document.value
    if not pairs:
        raise _error(path, routes, "model_list is empty.")
    models: dict[str, str] = {}
    for key, value in pairs:
        if (role := _name(key)) is None:
            raise _error(path, key, "A role's name is missing.")
        if (model := _name(value)) is None:
            hint = " Did you mean 'model_list'?" if role != "model_list" and nearest(role, ["model_list"], 0.8) else ""
            raise _error(path, key, f"The role {brief(role)} needs the name of one model.{hint}")
        if models.setdefault(role, model) != model:
            raise _error(path, key, f"The role {brief(role)} has two models, {models[role]!r} and {model!r}. Keep one.")
    return models


def _compose(text: str, path: Path) -> yaml.Node | None:
    """Nodes and not values: they keep lines, repeated keys and spelling, and no tag or alias is ever acted on."""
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


def _route(route: yaml.Node, path: Path) -> tuple[yaml.Node, yaml.Node]:
    role, model = _child(route, "model_name"), _child(_child(route, "litellm_params"), "model")
    if role is None or model is None:
        raise _error(path, route, "Each entry of model_list needs a model_name, and a model under litellm_params.")
    return role, model


def _child(node: yaml.Node | None, key: str) -> yaml.Node | None:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    return next((value for name, value in reversed(pairs) if fold(_name(name) or "") == fold(key)), None)


def _name(node: yaml.Node) -> str | None:
    if not isinstance(node, yaml.ScalarNode) or node.tag == _NULL:
        return None
    # YAML trims only ASCII spaces from a bare word, and pasted text has others.
    return str(node.value if node.style else node.value.strip()) or None


def _error(path: Path, node: yaml.Node | None, message: str) -> ConfigError:
    return ConfigError(f"{path}{f', line {node.start_mark.line + 1}' if node else ''}: {message}")
