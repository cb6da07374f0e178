"""How numbers and names are written, the same in the summary, the live display and the HTML report."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from rolecast.core.results import Combo

_MOST_DECIMALS = 9
# Control characters, lone surrogates, and the marks that break a line or reverse the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Scale:
    """Writes scores with the decimals that suit their size, which is three for scores from 0 to 1."""

    def __init__(self, combos: Iterable[Combo]) -> None:
        peak = max((abs(combo.score) for combo in combos), default=0.0) or 1.0
        self._format = f",.{max(0, 3 - math.ceil(math.log10(peak)))}f" if 1e-6 < peak < 1e9 else ".3g"

    def score(self, value: float) -> str:
        return format(value, "z" + self._format)

    def signed(self, value: float) -> str:
        return format(value, "+z" + self._format)

    def interval(self, interval: tuple[float, float]) -> str:
        return f"{self.score(interval[0])} to {self.score(interval[1])}"


def dollars(usd: float | None) -> str:
    """Cents, or two significant digits of a small sum, so that only what is free reads as $0."""
    if usd is None:
        return "unknown"
    decimals = _decimals(usd)
    return f"${usd:,.{decimals}f}" if decimals <= _MOST_DECIMALS else f"${usd:.1e}"


def split_dollars(total_usd: float, parts_usd: Sequence[float]) -> tuple[str, list[str]]:
    """A sum and its parts, with the same decimals and rounded so that the parts add up to the sum."""
    if not parts_usd:
        return dollars(total_usd), []
    decimals = min(_MOST_DECIMALS, max(_decimals(total_usd), _decimals(min(parts_usd)) - 1))
    exact = [usd * 10**decimals for usd in parts_usd]
    units, total = [math.floor(each) for each in exact], round(total_usd * 10**decimals)
    # What rounding down left over goes to the parts that lost most by it.
    for place in sorted(range(len(units)), key=lambda i: units[i] - exact[i])[: max(0, total - sum(units))]:
        units[place] += 1
    whole, *parts = (f"${each / 10**decimals:,.{decimals}f}" for each in (total, *units))
    return whole, parts


def _decimals(usd: float) -> int:
    return 2 if usd == 0 else max(2, 1 - math.floor(math.log10(abs(usd))))


def per_thousand(cost_usd: float | None) -> str:
    """The price of 1,000 runs, given that of one."""
    return dollars(None if cost_usd is None else cost_usd * 1000)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def share(part: float) -> str:
    """A share from 0 to 1 in whole percent. Only none reads as 0%, and only all as 100%."""
    if 0 < part <= 0.005:
        return "under 1%"
    return "over 99%" if 0.995 <= part < 1 else f"{part:.0%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str, keep: str = "") -> str:
    """`text` with each character that could steer a terminal, less those in `keep`, spelt as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def abridged(text: str, limit: int) -> str:
    """`text`, or its start and end if it is longer than `limit`, since an answer or a cause often comes last."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [... {counted(len(text) - 2 * half, 'character')} left out ...] {text[-half:]}"


def encodable(text: str, encoding: str) -> str:
    """`text` as one printable line, with whatever `encoding` lacks spelt as an escape."""
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def assignment(models: Mapping[str, str]) -> str:
    """A combination on one line."""
    return printable(", ".join(f"{role}={label}" for role, label in models.items()))
