"""What one function says, and which variables it reads and writes, in terms that every version of Python shares."""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from types import CodeType

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ATTRIBUTE_READS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_STORES = ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
_MUTATORS = {
    "add",
    "append",
    "clear",
    "discard",
    "extend",
    "insert",
    "pop",
    "popitem",
    "remove",
    "setdefault",
    "update",
}


@dataclass(slots=True)
class Variables:
    """The names in a function and in those inside it. An attribute's name starts with a dot."""

    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)
    globals: set[str] = field(default_factory=set)
    mutated: set[str] = field(default_factory=set)  # changed in place, as by `log.append(x)` or `cache[key] = x`


def variables(code: CodeType) -> Variables:
    """An attribute counts as written only on `self` or `cls`, or by `+=`: any other owner may be a namesake."""
    found = Variables()
    for inner in _nested(code):
        before = None
        steps = list(dis.get_instructions(inner))
        found.mutated |= _mutated(steps)
        for step in steps:
            name = step.argval
            if step.opname in _GLOBAL_READS:
                found.globals.add(name)
                found.read.add(name)
            elif step.opname == "LOAD_DEREF" and name in code.co_freevars:
                found.read.add(name)
            elif step.opname in _ATTRIBUTE_READS:
                found.read.add(f".{name}")
            elif step.opname == "STORE_GLOBAL" or (step.opname == "STORE_DEREF" and name in code.co_freevars):
                found.written.add(name)
            elif step.opname == "STORE_ATTR" and before and inner.co_name not in ("__init__", "__post_init__"):
                owner = before.argval[-1] if isinstance(before.argval, tuple) else before.argval  # two loads in one
                if before.opname == "SWAP" or owner in ("self", "cls"):
                    found.written.add(f".{name}")
            before = before if step.opname == "EXTENDED_ARG" else step
    return found


def _mutated(steps: Sequence[dis.Instruction]) -> set[str]:
    """In the source, a step that changes an object starts at the same place as the name of that object."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    changes = {
        start(step)
        for step in steps
        if step.opname in _STORES or (step.opname in _ATTRIBUTE_READS and step.argval in _MUTATORS)
    }
    names = set()
    for step in steps:
        if step.opname.startswith("LOAD_") and start(step) in changes:
            loaded = step.argval if isinstance(step.argval, tuple) else [step.argval]  # two loads in one
            names |= {f".{name}" if step.opname in _ATTRIBUTE_READS else str(name) for name in loaded}
    return names


@lru_cache(maxsize=4096)
def syntax(code: CodeType, filename: str) -> str | None:
    """A function's syntax tree as text, without its name, comments or layout.

    `None` if it has no source, or if the file no longer compiles to `code`: the running code is what gets scored.
    """
    linecache.checkcache(filename)
    nodes, compiled = _parsed("".join(linecache.getlines(filename)))
    found = [node for node in nodes.get(code.co_firstlineno, ()) if _made(node, code)] if code in compiled else []
    if not found:
        return None
    node = found[-1]  # of lambdas inside one another, the innermost
    try:
        return _text([type(node).__name__, *(part for name, part in ast.iter_fields(node) if part and name != "name")])
    except RecursionError:  # hundreds of strings joined by +
        return None


@lru_cache(maxsize=16)
def _parsed(source: str) -> tuple[dict[int, list[_Function]], set[CodeType]]:
    """A file's functions by their first line, and all that it compiles to."""
    try:
        with warnings.catch_warnings(action="ignore"):  # its import has already given them
            tree = ast.parse(source)
            module = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return {}, set()
    nodes: dict[int, list[_Function]] = {}
    for node in ast.walk(tree):
        if isinstance(node, _Function):
            first = (getattr(node, "decorator_list", None) or [node])[0]
            nodes.setdefault(first.lineno, []).append(node)
    return nodes, set(_nested(module))


def _made(node: _Function, code: CodeType) -> bool:
    if not isinstance(node, ast.Lambda):
        return node.name == code.co_name
    if code.co_name != "<lambda>":
        return False
    # Several lambdas may share a line, so the columns of the instructions decide.
    body = node.body
    spans = [span for span in code.co_positions() if span[3] and span[::2] != (node.lineno, node.col_offset)]
    if not spans:  # Python 3.12 gives none for a lambda that returns a constant
        arguments = tuple(argument.arg for argument in node.args.args)
        return (ast.unparse(body), arguments) == (repr(code.co_consts[-1]), code.co_varnames[: code.co_argcount])
    return all(
        (body.lineno, body.col_offset) <= span[::2] and span[1::2] <= (body.end_lineno, body.end_col_offset)
        for span in spans
    )


def _text(value: object) -> str:
    """As `ast.dump`, less the empty fields and empty pieces of f-strings that come and go between versions."""
    if isinstance(value, ast.Constant):
        return ascii(value.value)
    if isinstance(value, ast.JoinedStr):
        return "f" + _text([piece for piece in value.values if not isinstance(piece, ast.Constant) or piece.value])
    if isinstance(value, ast.AST):
        fields = (f"{name}={_text(inner)}" for name, inner in ast.iter_fields(value) if inner)
        return f"{type(value).__name__}({','.join(fields)})"
    return f"[{','.join(map(_text, value))}]" if isinstance(value, list) else ascii(value)


def without_position(code: CodeType) -> tuple[str, Sequence[object]]:
    """The instructions and constants of `code`. From Python 3.13, those of a class's body hold its line number."""
    names = f"{code.co_names} {code.co_argcount}"
    if "__firstlineno__" not in code.co_names:
        return f"{code.co_code.hex()} {names}", code.co_consts
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    kept = [step for step, after in pairwise(steps) if after.argval != "__firstlineno__"]
    return f"{' '.join(step.opname for step in kept)} {names}", [step.argval for step in kept]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
