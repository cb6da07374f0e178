"""Writes docs/api.md from the signatures and docstrings of the public names. A test checks that it is current."""

import dataclasses
import inspect
import re
from pathlib import Path

import rolecast

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """# API reference

Generated from the source by `scripts/reference.py`. AgentOpt's names have [their own page](agentopt.md).
"""


def render():
    parts = [HEAD]
    for module in (rolecast, rolecast.scorers, rolecast.events, rolecast.selectors):
        parts.append(f"## {module.__name__}\n")
        for name in sorted(set(module.__all__) - set(rolecast._OF_AGENTOPT), key=lambda name: (name.lower(), name)):
            parts += entry(name, getattr(module, name))
    return re.sub(r"<function \w+ at \w+>|<factory>", "...", "\n".join(parts))


def entry(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return []
    parts = [f"### {name}\n", described(name, value)]
    for member_name, member in members(value).items() if inspect.isclass(value) else ():
        parts.append(described(f"{name}.{member_name}", member))
    return parts


def members(cls):
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("rolecast"):
            found |= {
                name: member
                for name, member in vars(base).items()
                if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property))
            }
    return found


def described(name, value):
    return f"```text\n{signature(name, value)}\n```\n\n{inspect.getdoc(value) or ''}".rstrip() + "\n"


def signature(name, value):
    if isinstance(value, property):
        return f"{name}: {value.fget.__annotations__['return']}"
    if dataclasses.is_dataclass(value) and not (value.__dataclass_params__.init and "__post_init__" in vars(value)):
        fields = [field for field in dataclasses.fields(value) if not field.name.startswith("_")]
        return "\n".join([name, *(f"    .{field.name}: {field.type}" for field in fields)])
    function = value
    if inspect.isclass(value):
        function = next((f for f in (value.__init__, value.__new__) if inspect.isfunction(f)), None)
        if function is None or issubclass(value, Exception) or getattr(value, "_is_protocol", False):
            return name
    found = inspect.signature(function)
    parameters = []
    for parameter in found.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text.startswith("*") for text in parameters):
            parameters.append("*")
        if parameter.name not in ("self", "cls"):
            parameters.append(re.sub(r": (['\"])(.*?)\1( = |$)", r": \2\3", str(parameter)))
    start = f"{'async ' * inspect.iscoroutinefunction(function)}{name}("
    end = ")" if inspect.isclass(value) or found.return_annotation is found.empty else f") -> {found.return_annotation}"
    line = start + ", ".join(parameters) + end
    return line if len(line) <= 100 else start + "".join(f"\n    {text}," for text in parameters) + f"\n{end}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
