"""Writes docs/api.md from the signatures and docstrings of the public names. A test checks that it is current."""

import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import rolecast

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
HEAD = """# API reference

This page is generated from the source by `scripts/reference.py`. [Searching](reference/searching.md) explains the words
that it uses, such as *combination*, *evaluation*, *baseline* and *pick*. AgentOpt's names have
[their own page](reference/agentopt.md).

| Section | Holds |
|---|---|
| [rolecast](#rolecast) | The functions and classes that you call |
| [Returned types](#returned-types) | What those give back |
| [rolecast.scorers](#rolecastscorers) | The built-in scorers |
| [rolecast.events](#rolecastevents) | The events of a running search |
| [rolecast.selectors](#rolecastselectors) | The types for writing a search method of your own |
"""
INTRODUCTIONS = {
    "Returned types": "You get these from the calls above. Their members are public, but their modules are not.",
    "rolecast.events": "Every event has `to_dict()`, which gives plain values that are ready for `json.dumps`.",
    "rolecast.selectors": (
        "An *arm* is the number of a combination, and a *point* is the position of a datapoint. A *cell* is one arm\n"
        "on one point, and a *reward* is its result. See [Your own selector](reference/searching.md#your-own-selector)."
    ),
}
RETURNED = (
    "calls.roles.deployed:CallCounts",
    "checking.comparison:Drift",
    "checking.result:Check",
    "core.explanations:Change",
    "core.explanations:Explanation",
    "core.results:Comparison",
    "core.results:Failure",
    "core.results:RoleUse",
    "core.tools:Action",
    "core.traces:Trace",
    "core.traces:TracedCall",
    "discover:Discovered",
    "live.apply:Applied",
    "live.experiment:RolloutSnapshot",
    "live.rollout:Rollout",
    "live.status:RolloutStatus",
    "live.status:SideStatus",
    "logs.runs:LoggedCall",
    "logs.runs:LoggedRun",
    "logs.runs:LoggedRuns",
    "route.router:Gain",
    "scorers.labels:Agreement",
    "store.catalogue:StoredSearch",
)


def render():
    returned = {cls.__name__: cls for cls in (pkgutil.resolve_name(f"rolecast.{path}") for path in RETURNED)}
    sections = {"rolecast": exported(rolecast), "Returned types": returned}
    sections |= {
        module.__name__: exported(module) for module in (rolecast.scorers, rolecast.events, rolecast.selectors)
    }
    parts = [HEAD]
    for title, values in sections.items():
        parts.append(f"## {title}\n")
        if title in INTRODUCTIONS:
            parts.append(f"{INTRODUCTIONS[title]}\n")
        for name in sorted(values, key=lambda name: (name.lower(), name)):
            # Users never construct these, so their constructors' arguments are not public.
            constructed = values is not returned and name != "Search"
            parts += entry(name, values[name], constructed, hidden=["to_dict"] * (title == "rolecast.events"))
    return re.sub(r"<function \w+ at \w+>|<factory>", "...", "\n".join(parts))


def exported(module):
    return {name: getattr(module, name) for name in module.__all__ if name not in rolecast._OF_AGENTOPT}


def entry(name, value, constructed, hidden):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return []
    parts = [f"### {name}\n", described(name, value, constructed)]
    if value is rolecast.Results:  # its fields are described in the class that it takes them from
        parts.append(inspect.getdoc(value.__base__).partition("\n\n")[2] + "\n")
    for member_name, member in members(value).items() if inspect.isclass(value) else ():
        if member_name not in hidden:
            parts.append(described(f"{name}.{member_name}", member))
    return parts


def members(cls):
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("rolecast"):
            found |= {name: getattr(member, "__func__", member) for name, member in vars(base).items()}
    fields = getattr(cls, "__dataclass_fields__", ())
    return {
        name: member
        for name, member in found.items()
        if not (name.startswith("_") or name in fields) and (inspect.isfunction(member) or isinstance(member, property))
    }


def described(name, value, constructed=True):
    return f"```text\n{signature(name, value, constructed)}\n```\n\n{inspect.getdoc(value) or ''}".rstrip() + "\n"


def signature(name, value, constructed):
    if isinstance(value, property):
        return f"{name}: {value.fget.__annotations__['return']}"
    if dataclasses.is_dataclass(value):
        if not (constructed and value.__dataclass_params__.init and "__post_init__" in vars(value)):
            fields = [field for field in dataclasses.fields(value) if not field.name.startswith("_")]
            return "\n".join([name, *(f"    .{field.name}: {field.type}" for field in fields)])
    elif not constructed:
        return name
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
    returns = str(found.return_annotation)
    # A private type's name would tell the reader nothing, so the docstring says what comes back.
    unnamed = inspect.isclass(value) or found.return_annotation is found.empty or returns.startswith("_")
    end = ")" if unnamed else f") -> {returns}"
    line = start + ", ".join(parameters) + end
    return line if len(line) <= 100 else start + "".join(f"\n    {text}," for text in parameters) + f"\n{end}"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
