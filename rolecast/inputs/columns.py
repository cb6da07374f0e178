"""Which columns of a sheet are the input, the expected answer and the tags."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.conversations import Log, last_user_message, reply_text, unanswered
from rolecast.inputs.sheet import Sheet
from rolecast.inputs.text import brief, fold, nearest

Column = str | int
Asked = Mapping[str, Sequence[Column]]  # by side: "input", "expected" or "tags". A side that is absent is guessed.

# Folded names, the surest first: beside `expected`, an `output` is what some model once said.
_GUESSES = {
    "input": ["input inputs question questions prompt query problem instruction text sentence messages", "task q"],
    "expected": [
        "expected expectedoutput expectedanswer correctanswer referenceanswer groundtruth gold goldanswer ideal",
        "answer answers target label reference",
        "output outputs response completion solution a",
    ],
}
_PART_OF_INPUT = frozenset({"context", "contexts", "passage", "document", "choices", "options", "b", "optionb"})
# One of several: choice0, option_a, opa, A, "Incorrect Answer 1", or plain "2".
_ONE_OF_SEVERAL = re.compile(
    r"(?P<stem>choices?|options?|opt?|alternative|candidate|ending|distractor|sol|ans|(?:incorrect|wrong)?answer"
    r"|context|passage|document|)(?:[a-j]|\d\d?)"
)
_SETTINGS = frozenset({"model", "tools", "functions", "system", "metadata", "temperature", "maxtokens", "stream"})
_TAGS = ("lang", "language", "locale", "category", "split", "difficulty", "level", "type", "tag", "tags", "date")
_WORD = re.compile(r"[\w-]{1,20}", re.ASCII)
LAST_USER = "last_user_message"
_LAST_ASSISTANT = "last_assistant_message"
_BOOKKEEPING = frozenset({"id", "idx", "index", "no", "#", "unnamed0", "note", "notes", "comment", "remarks", "source"})


def checked_columns(side: str, value: object) -> list[Column]:
    """The user's argument as a list, or a `ConfigError`."""
    columns: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if all(isinstance(c, str) or (type(c) is int and c >= 0) for c in columns) and (columns or side != "input"):
        return columns
    raise ConfigError(f"{side} must be a column's name or a list of names, or numbers from 0, not {brief(value)}.")


def sought_names(asked: Asked) -> list[str] | None:
    """The names that mark the header, or `None` if the columns are given by number, as for a file that has none."""
    given = [column for columns in asked.values() for column in columns]
    if any(isinstance(column, int) for column in given):
        if not all(isinstance(column, int) for column in given):
            raise ConfigError("Give every column by name, or for a file with no header, every column by number.")
        return None
    guessed = [name for side in _GUESSES if not asked.get(side) for name in _known(side)]
    return [*map(str, given), *guessed]


def choose_columns(sheet: Sheet, asked: Asked, log: Log | None) -> dict[str, list[int]]:
    """The positions of each side. Raises a `ConfigError` where they are not there, or not clear."""
    columns = {side: [_named(sheet, column, log) for column in given] for side, given in asked.items()}
    if shared := set(columns.get("input", ())) & set(columns.get("expected", ())):
        raise sheet.error(f"{brief(sheet.names[min(shared)])} is both input and expected, which gives the answer away.")
    for side in _GUESSES:
        if side not in columns and (position := _by_name(sheet, side, columns)) is not None:
            columns[side] = [position]
    if log:
        _from_log(sheet, log, columns, asked)
    for side in _GUESSES:
        if side not in columns and (position := _left_over(sheet, columns, log)) is not None:
            columns[side] = [position]
    if absent := [side for side in _GUESSES if side not in columns]:
        raise _unclear(sheet, absent, labelled=columns.get("expected") != [])
    if not (log or columns["expected"] or "input" in asked):  # a column of any name may hold conversations
        [position] = columns["input"]
        cells = sheet.column(position)
        if (cut := list(map(unanswered, cells))) != cells:
            columns["input"] = [sheet.add(sheet.names[position], cut)]
    return columns


def is_header(sheet: Sheet, columns: Mapping[str, Sequence[int]]) -> bool:
    """Whether the first row of a sheet that was read as having no header names both sides after all."""
    cells = {side: [fold(str(sheet.rows[0].get(position))) for position in columns[side]] for side in _GUESSES}
    return all(set(names) & set(_known(side)) for side, names in cells.items() if names)


def _known(side: str) -> list[str]:
    return " ".join(_GUESSES[side]).split()


def _named(sheet: Sheet, column: Column, log: Log | None) -> int:
    if isinstance(column, int):
        if column not in sheet.names:
            raise sheet.error(
                f"There is no column {column}. They are counted from 0, and there are {len(sheet.names)}."
            )
        return column
    if (position := sheet.reach(column)) is not None:
        return position
    if log and fold(column) == fold(LAST_USER):
        return sheet.add(column, [last_user_message(asked) for asked in log.asked])
    if log and fold(column) == fold(_LAST_ASSISTANT):
        return sheet.add(_LAST_ASSISTANT, log.answers)
    hint = f" Did you mean {near!r}?" if (near := nearest(column, sheet.names.values())) else ""
    raise sheet.error(f"There is no column {brief(column)}.{hint} The header reads {sheet.listed()}.")


def _from_log(sheet: Sheet, log: Log, columns: dict[str, list[int]], asked: Asked) -> None:
    columns.setdefault("input", [log.position])
    if "expected" in columns and "expected" not in asked:
        [position] = columns["expected"]
        columns["expected"] = [sheet.add(sheet.names[position], [reply_text(cell) for cell in sheet.column(position)])]
    if "expected" not in columns and any(log.answers):
        if (rival := _left_over(sheet, columns, log)) is not None:
            raise sheet.error(
                f"The answer could be {brief(sheet.names[rival])}, or the model's closing message. "
                f"Give expected={sheet.names[rival]!r} or expected={_LAST_ASSISTANT!r}."
            )
        columns["expected"] = [_named(sheet, _LAST_ASSISTANT, log)]
    # The model's closing turn would give the answer away. An agent that reads transcripts asks for them by name.
    is_the_answer = any(sheet.names[position] == _LAST_ASSISTANT for position in columns.get("expected", ()))
    if is_the_answer or ("input" not in asked and columns.get("expected") == []):
        cut = sheet.add(sheet.names[log.position], log.asked)
        name = sheet.names[cut]
        columns["input"] = [cut if sheet.names[position] == name else position for position in columns["input"]]


def _free(sheet: Sheet, taken: Sequence[int]) -> dict[int, str]:
    return {position: fold(name) for position, name in sheet.names.items() if position not in (*taken, *sheet.derived)}


def _by_name(sheet: Sheet, side: str, columns: Mapping[str, list[int]]) -> int | None:
    free = _free(sheet, [*columns.get("input", ()), *columns.get("expected", ())])  # a label may be a tag as well
    for names in map(str.split, _GUESSES[side]):
        if found := [position for position, name in free.items() if name in names]:
            if side == "input":  # a question without its context would waste the whole search
                found += [position for position in _parts_of_input(free) if position not in columns.get("tags", ())]
            if len(found) == 1:
                return found[0]
            rivals = [sheet.names[position] for position in found[:12]]
            several = f", or {side}={rivals} for a dict of them" if len(set(rivals)) == len(rivals) else ""
            raise sheet.error(
                f"The columns {', '.join(map(repr, rivals))} could each be the {side} column. "
                f"Give {side}={rivals[0]!r} for one{several}."
            )
    return None


def _parts_of_input(names: Mapping[int, str]) -> list[int]:
    stems = {position: found["stem"] for position, name in names.items() if (found := _ONE_OF_SEVERAL.fullmatch(name))}
    several = {stem for stem, count in Counter(stems.values()).items() if count > 1}
    return [position for position, name in names.items() if name in _PART_OF_INPUT or stems.get(position) in several]


def _left_over(sheet: Sheet, columns: Mapping[str, list[int]], log: Log | None) -> int | None:
    if log and (log.position in sheet.derived or _SETTINGS & set(map(fold, sheet.names.values()))):
        return None  # beside a request's messages stand its settings
    taken = [position for positions in columns.values() for position in positions] + ([log.position] if log else [])
    free = [position for position, name in _free(sheet, taken).items() if name not in _BOOKKEEPING]
    if len(free) != 1 or (columns.get("expected") and _describes_rows(sheet, free[0])):
        return None
    if columns.get("input") or columns.get("expected"):
        return free[0]
    if columns.get("expected") != [] or _describes_rows(sheet, free[0]):
        return None
    # A column by itself may have no header, and then its first input would be lost. One word above sentences is a name.
    has_header = sheet.header is None or len(sheet.names) > 1
    if not has_header and " " not in sheet.names[free[0]]:
        has_header = 2 * sum(" " in (cell or "") for cell in sheet.column(free[0])) > len(sheet.rows)
    return free[0] if has_header else None


def _describes_rows(sheet: Sheet, position: int) -> bool:
    """Whether a column is no likely input: it has the name of a tag or an answer, or it repeats a few single words."""
    if fold(sheet.names[position]) in (*_TAGS, *_known("expected")):
        return True
    cells = [str(cell) for cell in sheet.column(position)]
    return len(sheet.names) > 1 and 2 * len(set(cells)) <= len(cells) and all(_WORD.fullmatch(cell) for cell in cells)


def _unclear(sheet: Sheet, absent: Sequence[str], labelled: bool) -> ConfigError:
    example = " and ".join(f'{side}="NAME"' for side in absent)
    fixes = [f"Give {example}, or head the {'columns input and expected' if labelled else 'column input'}."]
    if sheet.header is not None and "input" in absent:
        numbers = "input=0, expected=1" if labelled else "input=0"
        fixes.append(f"If the file has no header, count the columns from 0, as in {numbers}.")
    if absent == ["expected"]:
        fixes.append("With no answers, use load_inputs, or inputs in place of dataset.")
    elif not labelled and len(sheet.names) > 1:
        fixes.append("A list of names gives the agent a dict.")
    return sheet.error(
        f"It is not clear which column to take as {' and which as '.join(absent)}. "
        f"The header reads {sheet.listed()}. {' '.join(fixes)}"
    )
