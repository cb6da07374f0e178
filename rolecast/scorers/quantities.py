"""The `numeric` scorer."""

from __future__ import annotations

from decimal import Decimal

from rolecast.core.errors import ConfigError, number
from rolecast.inputs.text import brief
from rolecast.scorers.answers import accepted, answer_text, as_data, as_text
from rolecast.scorers.prose import Quantity, final_number

_ROUNDING = Decimal("1e-12")  # a float's own error, as in 0.1 + 0.2


def numeric(
    expected: object,
    actual: object,
    *,
    abs_tol: float = 0.0,
    rel_tol: float = 0.0,
    decimal_comma: bool = False,
    any_of: bool = False,
) -> bool:
    """Whether the output's final number is the expected one, to within `abs_tol` or `rel_tol` of it.

    The final number is the one marked as the answer, or else the last. `12,5` is always 12.5. `1,234` is 1234 unless
    `decimal_comma` is set, which also makes an output's `1.234` into 1234. An output with no number is wrong, and so
    is one that ends in an expression such as `3√2`. With `any_of`, an expected list holds the accepted numbers.
    Raises a `ConfigError` for an expected answer that is not one number.
    """
    margin = Decimal(str(number("abs_tol", abs_tol, least=0)))
    share = Decimal(str(number("rel_tol", rel_tol, least=0)))
    wanted = [_expected(as_data(answer), decimal_comma) for answer in accepted(expected, any_of)]
    given = final_number(answer_text(actual), prefer_comma=decimal_comma and isinstance(actual, str))
    return given is not None and any(_close(answer, given, margin, share) for answer in wanted)


def _expected(answer: object, decimal_comma: bool) -> Quantity:
    text = "" if isinstance(answer, list | tuple | dict) else as_text(answer)
    if (wanted := final_number(text, prefer_comma=decimal_comma and "," in text, alone=True)) is None:
        hint = " For a list of accepted numbers, set any_of." if isinstance(answer, list | tuple) else ""
        raise ConfigError(f"numeric needs an expected answer that is one number, not {brief(answer)}.{hint}")
    return wanted


def _close(wanted: Quantity, given: Quantity, margin: Decimal, share: Decimal) -> bool:
    pairs = [(wanted.value * wanted.scale, given.value * given.scale)]
    if 1 in (wanted.scale, given.scale):  # a bare 50 may be meant in the other side's unit, as in 50 %
        pairs.append((wanted.value, given.value))
    for target, value in pairs:
        whole = target == target.to_integral_value() and value == value.to_integral_value()
        if abs(value - target) <= max(margin, abs(target) * max(share, 0 if whole else _ROUNDING)):
            return True
    return False
