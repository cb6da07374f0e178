"""Turns an input or an output into what a judge is shown: text, and the pictures that it holds."""

from __future__ import annotations

import base64
import dataclasses
import io
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rolecast.scorers.answers import as_text

# How each kind of picture that providers accept begins, once it is in base64.
_KINDS = {"iVBORw0KGg": "png", "/9j/": "jpeg", "R0lGOD": "gif", "UklGR": "webp"}
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{40,}={0,2}\s*")
# Within text, a picture is a data URL, or base64 that fills a string of JSON.
_IN_TEXT = re.compile(
    rf'data:image/[\w.+-]+;base64,[A-Za-z0-9+/]+=*|(?<=")(?:{"|".join(_KINDS)})[A-Za-z0-9+/]{{40,}}=*(?=")'
)
_PICTURE_NAME = re.compile(r"[^\n]{1,2000}\.(?:png|jpe?g|gif|webp)(?:\?\S*)?", re.IGNORECASE)
_LARGEST_FILE = 20_000_000  # bytes; no provider takes a larger picture
# Other attachments mean nothing as text, and an object's address would make each run's request a new one to pay for.
_NOISE = re.compile(r"(?<=;base64,)[\w+/=]{100,}| at 0x[0-9a-f]+(?=>)")


class JudgeMaterial:
    """The texts of one question to a judge. Each picture is replaced by `[picture N]`, and its URL is in `pictures`."""

    def __init__(self) -> None:
        self.pictures: list[str] = []
        self._marks = 0

    def shown(self, value: object, *, is_input: bool = False) -> str:
        """`value` as text.

        Only an input's paths and addresses are followed. An output is written by a model, which must not be able to
        have a local file sent to the judge.
        """
        marked = self._marked(value, is_input, "")
        try:
            text = as_text(marked)
        except TypeError:  # an input may be any object
            text = str(marked)
        return text if isinstance(value, str) else _NOISE.sub("", text)

    def _marked(self, value: Any, is_input: bool, key: str) -> Any:
        """`value` with its pictures replaced, or `value` itself if it has none."""
        if url := _picture(value) or (is_input and _linked(value, key)):
            return self._mark(url)
        if isinstance(value, str):
            return _IN_TEXT.sub(lambda found: self._mark(_picture(found[0]) or found[0]), value)
        before = self._marks
        marked: Any
        if isinstance(value, list | tuple):
            marked = [self._marked(item, is_input, key) for item in value]
        else:
            holder = "image_url" if key == "image_url" else ""  # as in {"image_url": {"url": ...}}
            marked = {name: self._marked(part, is_input, holder or str(name)) for name, part in _parts(value).items()}
        return marked if self._marks > before else value

    def _mark(self, url: str) -> str:
        self._marks += 1
        if url not in self.pictures:  # an output may repeat the input's
            self.pictures.append(url)
        return f"[picture {self.pictures.index(url) + 1}]"


def _parts(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):  # a field that is kept out of the repr may be a credential
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.repr}
    return value.model_dump() if hasattr(value, "model_dump") else value if isinstance(value, Mapping) else {}


def _picture(value: Any) -> str | None:
    """The data URL of a picture that is given as bytes, as base64, or as an image of Pillow."""
    if type(value).__module__.startswith("PIL.") and hasattr(value, "save"):
        (value if value.mode in ("RGB", "RGBA") else value.convert("RGB")).save(saved := io.BytesIO(), "PNG")
        value = saved.getvalue()
    if isinstance(value, bytes | bytearray):
        value = base64.b64encode(value).decode()
    if isinstance(value, str):
        for start, kind in _KINDS.items():
            if value.startswith(start) and _BASE64.fullmatch(value):
                return f"data:image/{kind};base64,{''.join(value.split())}"
    return None


def _linked(value: object, key: str) -> str | None:
    """The URL of a picture that is given by its address, or by the path of its file."""
    if not isinstance(value, str | os.PathLike):
        return None
    name = str(value).strip()
    if re.fullmatch(r"https?://\S+", name):
        return name if key == "image_url" or _PICTURE_NAME.fullmatch(name) else None
    with suppress(OSError, ValueError):
        if _PICTURE_NAME.fullmatch(name) and (path := Path(name)).is_file() and path.stat().st_size <= _LARGEST_FILE:
            return _picture(path.read_bytes())
    return None
