"""The kinds of value in a search file, as pydantic types that forgive a slip with one meaning and explain the rest.

The message of a `ValueError` raised here reads on from the name of the key, which pydantic tracks.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, ValidationInfo, WrapValidator

from rolecast.inputs.numerals import ambiguity, readings
from rolecast.inputs.text import brief


def must(what: str) -> WrapValidator:
    """Words whatever pydantic finds wrong with a value as "<key> must `what`"."""

    def check(value: Any, validate: Any) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"must {what}, not {brief(value)}.") from None

    return WrapValidator(check)


def numeral(value: Any) -> Any:
    """A quoted number as a number, and 4.0 as 4. Anything else is left for the check of its range to refuse."""
    if isinstance(value, str):
        if (read := readings(value.strip())).ambiguous and "," in value:
            raise ValueError(f"is unclear: {ambiguity(value.strip())}")
        if (found := read.value()) is not None:
            value = float(found)
    if isinstance(value, int) and value.bit_length() > 64:
        raise ValueError("is too large.")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _path(text: Any, info: ValidationInfo) -> Path:
    """A path from the folder that is the validation's context."""
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f"must be a path in quotes, not {brief(text)}.")
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"is {brief(text)}: TOML reads \\ as an escape. Write / or use 'single quotes'.")
    return Path(str(info.context), os.path.expanduser(text.strip().replace("\\", "/")))


def _path_or_url(text: Any, info: ValidationInfo) -> Path | str:
    """A URL is left for the store to check. It may hold a password, so no message here may quote it."""
    return text.strip() if isinstance(text, str) and "://" in text else _path(text, info)


_MODULE_AND_NAME = Field(pattern=r"^.+:[^\W\d]\w*(\.\w+)*$")
_WORDS = BeforeValidator(lambda value: {"true": True, "false": False}.get(str(value).lower(), value))
_QUOTED = BeforeValidator(numeral)
_Finite = Annotated[float, Field(strict=True, allow_inf_nan=False)]

Text = Annotated[str, Field(pattern=r"\S"), AfterValidator(lambda text: text.strip()), must("be text in quotes")]
Reference = Annotated[Text, _MODULE_AND_NAME, must('name a module and a function, as in "agent:answer"')]
_Column = Text | Annotated[int, Field(strict=True, ge=0)]
Columns = Annotated[_Column | list[_Column] | None, must("be a column's name or number, or a list of them")]
FilePath = Annotated[Path, BeforeValidator(_path)]
Store = Annotated[Any, BeforeValidator(_path_or_url)]
Switch = Annotated[bool, Field(strict=True), _WORDS, must("be true or false")]
_Word = Annotated[str, Field(coerce_numbers_to_str=True)]
Words = Annotated[tuple[_Word, ...], Field(min_length=1), must('be a list of words, as in ["node", "agent.js"]')]
Numeral = Annotated[Any, _QUOTED]
Finite = Annotated[_Finite, must("be a finite number"), _QUOTED]
Range = Annotated[tuple[Finite, Finite], must("be the least and the most score, as in [0, 100]")]
Amount = Annotated[_Finite, Field(ge=0), must("be a finite number of at least 0"), _QUOTED]
Positive = Annotated[_Finite, Field(gt=0), must("be a finite number above 0"), _QUOTED]
Whole = Annotated[int, Field(strict=True, ge=0), must("be a whole number of at least 0"), _QUOTED]
Count = Annotated[int, Field(strict=True, ge=1), must("be a whole number of at least 1"), _QUOTED]
