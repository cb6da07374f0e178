"""From a method's name and options to a selector. A method's module is imported only when it is used."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from rolecast.core.errors import ConfigError, unknown
from rolecast.core.objective import ROUTE
from rolecast.selectors.protocol import Selector

METHODS = {
    "auto": "auto:Auto",
    "brute_force": "brute_force:BruteForce",
    "random": "random_search:RandomSearch",
    "hill_climbing": "hill_climbing:HillClimbing",
    "arm_elimination": "arm_elimination:ArmElimination",
    "epsilon_lucb": "epsilon_lucb:EpsilonLUCB",
    "threshold": "threshold:Threshold",
    "bayesian": "bayesian:Bayesian",
    "lm_proposal": "lm_proposal:LMProposal",
    "matrix_ucb": "matrix_ucb:MatrixUCB",
    "successive_halving": "successive_halving:SuccessiveHalving",
}


def make_selector(method: object, options: Mapping[str, Any], also_known: Sequence[str] = ()) -> Selector:
    """Build the selector for a method's name or a selector class, or check the user's own object.

    `also_known` are other names that a misspelt option may have been meant as.
    """
    if isinstance(method, str):
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        module, _, name = METHODS[method].partition(":")
        factory = getattr(importlib.import_module(f"rolecast.selectors.{module}"), name)
    elif isinstance(method, type):
        factory = method
    elif options:
        raise ConfigError(f"Unknown option {next(iter(options))!r}: a selector object takes no options here.")
    else:
        return _checked(method)
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        for option in options:
            if option not in signature.parameters:
                raise unknown(
                    f"option of {method_name(method)}:", option, [*signature.parameters, *also_known]
                ) from None
        raise ConfigError(f"The method {method_name(method)} is {error}.") from None
    return _checked(factory(**options))


def method_name(method: object) -> str:
    """The name under which results and logs show a method."""
    if isinstance(method, str):
        return method
    kind = method if isinstance(method, type) else type(method)
    return ROUTE if getattr(kind, "_method", None) == ROUTE else kind.__name__


def _checked(selector: object) -> Selector:
    if not isinstance(selector, Selector):
        raise ConfigError(
            f"method must be a method's name or an object with start(), ask() and tell(), not {selector!r}."
        )
    return selector
