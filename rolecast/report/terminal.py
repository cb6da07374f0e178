"""Writes lines to a terminal or a pipe. A name is never cut or wrapped: the layout gives way instead."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from rolecast.report.notation import abridged, encodable

LONGEST_MESSAGE = 2000
_WIDEST_PROSE = 100


class Terminal:
    """Every line passes through here, so nothing is read as markup and the stream can encode all of it."""

    def __init__(self, file: TextIO) -> None:
        self._console = Console(file=file, force_jupyter=False, soft_wrap=True)
        self.width = max(self._console.width, 40)

    def safe(self, text: str) -> str:
        """`text` as it will be printed, for measuring."""
        return encodable(text, self._console.encoding)

    def line(self, text: str = "", style: str = "", label: str = "") -> None:
        """One line, never wrapped, after a bold `label`."""
        self._console.print(Text.assemble((self.safe(label), "bold"), (self.safe(text), style)))

    def prose(self, text: str, indent: int = 0, style: str = "") -> None:
        """A wrapped paragraph."""
        self.labelled(" " * indent, text, style)

    def labelled(self, label: str, text: str, style: str = "") -> None:
        """`text`, wrapped in the space to the right of `label`, or below it if that leaves too little."""
        width = min(self.width, _WIDEST_PROSE)
        if cell_len(label) > width // 2:
            self.line(label=label.rstrip())
            label = "    "
        for paragraph in abridged(text, LONGEST_MESSAGE).split("\n"):
            room = width - cell_len(label)
            for line in textwrap.wrap(self.safe(paragraph), room, break_long_words=False, break_on_hyphens=False):
                self.line(line, style, label)
                label = " " * cell_len(label)

    def models(self, models: Mapping[str, str], indent: int, style: str = "") -> None:
        """A combination on as few lines as will hold it."""
        lines: list[str] = []
        for role, label in models.items():
            pair = self.safe(f"{role}={label}")
            if lines and indent + cell_len(f"{lines[-1]}  {pair}") <= self.width:
                lines[-1] += f"  {pair}"
            else:
                lines.append(pair)
        for line in lines:
            self.line(" " * indent + line, style)

    def column(self, cells: Sequence[str], *, right: bool = False) -> list[str]:
        """`cells`, padded to one width."""
        cells = list(map(self.safe, cells))
        width = max(map(cell_len, cells), default=0)
        gaps = (" " * (width - cell_len(cell)) for cell in cells)
        return [gap + cell if right else cell + gap for gap, cell in zip(gaps, cells, strict=True)]
