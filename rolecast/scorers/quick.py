"""Recognises the scorers that cannot wait for anything, so that short answers may be graded on the event loop.

Any other sync scorer runs in a thread, since it may call a judge or read a file. For one that only compares two
values, waking the thread takes many times as long as the comparison.
"""

from __future__ import annotations

import dis
from types import FunctionType

from rolecast.scorers.letters import choice
from rolecast.scorers.matching import contains, exact
from rolecast.scorers.quantities import numeric
from rolecast.scorers.traits import unwrapped

_BUILT_IN = (exact, contains, numeric, choice)
_FUNCTIONS = {"abs", "bool", "float", "int", "isinstance", "len", "max", "min", "round", "set", "sorted", "str"}
_HARMLESS_NAMES = _FUNCTIONS | {name for name in vars(str) if not name.startswith("_")}
# Parts of the names of the bytecode instructions for a loop, an inner function, an import, and a coroutine's start.
_MAY_WAIT = ("BACKWARD", "MAKE_FUNCTION", "IMPORT", "GENERATOR")


def never_waits(eval_fn: object) -> bool:
    """Whether `eval_fn` is sure to return at once when it is given two short strings or numbers.

    A sync function of the user's is, if it has no loop and can reach nothing but its two arguments, the methods of
    strings, and a few of Python's built-in functions.
    """
    if any(unwrapped(eval_fn) is scorer for scorer in _BUILT_IN):
        return True
    if not isinstance(eval_fn, FunctionType) or eval_fn.__closure__ or eval_fn.__defaults__:
        return False
    code = eval_fn.__code__
    return (
        (code.co_argcount, code.co_kwonlyargcount) == (2, 0)
        and all(name in _HARMLESS_NAMES and name not in eval_fn.__globals__ for name in code.co_names)
        and not any(part in step.opname for step in dis.get_instructions(code) for part in _MAY_WAIT)
    )
