"""Recognises a function that cannot block, such as `expected == actual.strip()`, so that it needs no thread."""

from __future__ import annotations

import dis
from types import CodeType, FunctionType

SCALARS = frozenset({str, int, float, bool, type(None)})
_BUILTINS = frozenset({"abs", "bool", "float", "int", "len", "max", "min", "round", "str"})
_METHODS = frozenset({"casefold", "endswith", "lower", "lstrip", "rstrip", "split", "startswith", "strip", "upper"})


def is_trivial(function: object) -> bool:
    """Whether, given `SCALARS`, it can only compare and tidy them: it has no loop, and reaches nothing else."""
    if not isinstance(function, FunctionType) or function.__closure__:
        return False
    code = function.__code__
    if function.__defaults__ or function.__kwdefaults__ or any(isinstance(c, CodeType) for c in code.co_consts):
        return False
    for step in dis.get_instructions(code):
        if "BACKWARD" in step.opname:
            return False
        if step.opname == "LOAD_GLOBAL":
            if step.argval not in _BUILTINS or step.argval in function.__globals__:
                return False
        elif step.opcode in dis.hasname and step.argval not in _METHODS:
            return False
    return True
