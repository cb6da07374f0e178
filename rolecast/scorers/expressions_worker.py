"""The process behind the `math` scorer. It reads pairs as JSON lines, and answers true, false or null to each."""

import faulthandler
import json
import logging
import os
import re
import sys
from typing import Any

_DELIMITED = re.compile(r"(?<!\\)\$.*\$|\\boxed|\\\(|\\\[", re.DOTALL)
_PROSE = re.compile(r"(?<![\\{a-zA-Z])(?!sqrt|sin|cos|tan|log|exp)[a-zA-Z]{3}|\n")
_PLAIN = {
    r"(?<!\\)sqrt\(([^()]*)\)": r"\\sqrt{\1}",
    r"√(\w+)": r"\\sqrt{\1}",
    r"(?<![\\a-z])pi\b": r"\\pi",
    r"\*\*": "^",
}


def _parse(text: str) -> list[Any]:
    from math_verify import parse

    # Outside of delimiters the library looks for arithmetic alone, and would take 3\sqrt{2} for 3.
    if not _DELIMITED.search(text):
        said = re.split(r"(?i)\banswer(?: is|\W*:)[:*\s]*", text)[-1].strip().removesuffix(".").strip("*")
        if said and not _PROSE.search(re.sub(r"\\text\{[^{}]*\}", "", said)):
            for plain, latex in _PLAIN.items():
                said = re.sub(plain, latex, said)
            text = f"${said}$"
    return list(parse(text, parsing_timeout=None))


def _compare(expected: str, output: str) -> bool | None:
    from math_verify import verify

    wanted = _parse(expected)
    return bool(verify(wanted, _parse(output), timeout_seconds=None)) if wanted else None


def main() -> None:
    logging.disable()  # the library warns that it has no time limit
    replies = sys.stdout
    with open(os.devnull, "w") as sys.stdout:
        print(json.dumps(_compare(r"\frac{1}{2}", "0.5")), file=replies, flush=True)  # ready, with its grammar loaded
        for line in sys.stdin:
            expected, output, limit_s = json.loads(line)
            # This watchdog is a thread in C, so it ends the process whatever holds the interpreter's lock.
            faulthandler.dump_traceback_later(limit_s, exit=True, file=sys.stdout)
            equal = _compare(expected, output)
            faulthandler.cancel_dump_traceback_later()
            print(json.dumps(equal), file=replies, flush=True)


if __name__ == "__main__":
    main()
