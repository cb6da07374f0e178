"""Reads a file as text in any usual encoding. Also has the limits and the matching of names that all readers share."""

from __future__ import annotations

import codecs
import difflib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rolecast.core.errors import ConfigError

MAX_DATA_BYTES = 256 * 2**20
MAX_SETTINGS_BYTES = 2**20
MAX_ROWS = 2_000_000
MAX_CELLS = 20_000_000
MAX_NESTING = 64

_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Those in which editors and spreadsheets save text. With all that chardet knows, a short file fits some rare one.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *(f"cp{page}" for page in (437, 850, 874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "mac_roman"),
)
_PRIOR: dict[str | None, float] = {"cp1252": 1.3}  # by far the commonest code page, so it wins a close call
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook. Save it as .xlsx with no password",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"PK\x03\x04": "a zip archive or an office document. Save it as plain text",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"%PDF-": "a PDF. Use the file that it was printed from",
    b"{\\rtf": "rich text. Save it as plain text",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the data with `git lfs pull`",
}
_SAVE_AS_UTF8 = (
    "Save the file as UTF-8 (in Excel: CSV UTF-8, or .xlsx). For a dataset, you can also name its encoding, as in "
    'encoding="cp1250".'
)
_FENCED = re.compile(r"\s*```\w*[ \t]*(?=[\r\n])")
_NOT_ALPHANUMERIC = re.compile(r"[\s_\-.:()\[\]]+")


def read_bytes(path: Path, limit: int) -> bytes:
    """The whole file, or a `ConfigError` if it cannot be read or is over `limit`."""
    try:
        with path.open("rb") as file:
            # A pipe has no size to ask for, so the read is bounded too.
            if path.stat().st_size <= limit and len(data := file.read(limit + 1)) <= limit:
                return data
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    raise ConfigError(f"{path} is larger than the limit of {limit // 2**20} MiB for a file of its kind.")


def unreadable(path: Path, error: Exception) -> ConfigError:
    """What to tell the user of a file that could not be opened or read."""
    if not isinstance(error, FileNotFoundError):
        return ConfigError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.")
    near = nearest(path.name, (other.name for other in path.parent.glob("*")))
    return ConfigError(f"There is no file {path}." + (f" Did you mean {near!r}?" if near else ""))


def encoding_of(data: bytes, path: Path, encoding: str | None = None) -> str:
    """The encoding of a file that is or begins with `data`. Only a byte-order mark overrules the user's `encoding`."""
    for signature, what in _NOT_TEXT.items():
        if data.startswith(signature):
            raise ConfigError(f"{path} is {what}.")
    if not encoding or data.startswith(_MARKS):
        return _detected(data, path)
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f'There is no encoding {brief(encoding)}. Give one such as "cp1250" or "gbk".') from None
    return encoding


def decode(data: bytes, path: Path, encoding: str | None = None) -> str:
    """The text of a file, less byte-order mark and Markdown fence, with every line where it was."""
    name = encoding_of(data, path, encoding)
    try:
        text = data.decode(name).lstrip("\ufeff").removesuffix("\x1a")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(name, "replace").count("\n") + 1
        raise ConfigError(f"{path}, line {line}: the text is not valid {name.upper()}. {_SAVE_AS_UTF8}") from None
    if (fence := _FENCED.match(text)) and (body := text.rstrip()).endswith(("\n```", "\r```")):
        text = "\n" * fence[0].count("\n") + body[fence.end() : -3]
    if not text or text.isspace():
        raise ConfigError(f"{path} is empty.")
    return text


def read_settings(path: Path) -> str:
    """The text of a small file of settings, with Unix line ends."""
    return decode(read_bytes(path, MAX_SETTINGS_BYTES), path).replace("\r\n", "\n").replace("\r", "\n")


def too_deep(path: Path) -> ConfigError:
    return ConfigError(f"{path} is nested deeper than the limit of {MAX_NESTING} levels.")


def too_long(path: Path | str) -> ConfigError:
    return ConfigError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Use a sample of them.")


def check_nesting(values: Iterable[object], path: Path) -> None:
    """Refuse parsed values so deep that code which walks them later would overflow the stack."""
    for _ in range(MAX_NESTING + 1):
        if not (containers := [value for value in values if isinstance(value, dict | list)]):
            return
        values = [item for value in containers for item in (value.values() if isinstance(value, dict) else value)]
    raise too_deep(path)


def fold(name: str) -> str:
    """What two spellings of one name share: `Cost (USD)`, `cost-usd` and `costUsd` all give `costusd`."""
    return _NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFKC", name).casefold())


def nearest(name: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The one of `known` that `name` most likely misspells."""
    folded = {fold(other): other for other in known if len(other) < 200}
    return next((folded[near] for near in difflib.get_close_matches(fold(name), folded, 1, cutoff)), None)


def one_spelling(names: list[str]) -> list[str]:
    """`names`, with those that differ only in case, width, spacing or a full stop all spelt in the commonest way."""
    keys = {
        name: " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".") for name in set(names)
    }
    commonest: dict[str, str] = {}
    counts = Counter(names)
    for name in sorted(counts, key=lambda name: (-counts[name], not name.isascii(), name.endswith("."))):
        commonest.setdefault(keys[name], name)
    return [commonest[keys[name]] for name in names]


def brief(value: object) -> str:
    """`value` quoted for a message, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _detected(data: bytes, path: Path) -> str:
    import chardet

    guesses = chardet.detect_all(
        data, ignore_threshold=True, max_bytes=len(data) or 1, compat_names=False, include_encodings=_ENCODINGS
    )
    best = max(guesses, key=lambda guess: guess["confidence"] * _PRIOR.get(guess["encoding"], 1))
    # chardet has no name for text with many control characters, and a file that begins in ASCII may go on in UTF-8.
    name = (best["encoding"] or "utf-8").replace("ascii", "utf-8")
    if not name.startswith("utf"):
        warnings.warn(f"{path} is not UTF-8, and was read as {name}. {_SAVE_AS_UTF8}", UnicodeWarning, 2)
    return name
