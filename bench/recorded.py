"""The four tables that AgentOpt's authors recorded and published (Hua et al., arXiv 2604.06296; Apache-2.0).

They are not part of this project. Whatever needs them reads them from the folder that `ROLECAST_RECORDED` names,
by default `shared/recorded` beside the checkout, and skips if it is absent.
"""

import functools
import os
from pathlib import Path

from rolecast.inputs.table import read_table

FOLDER = Path(os.environ.get("ROLECAST_RECORDED", Path(__file__).resolve().parents[2] / "shared" / "recorded"))
NAMES = ("hotpotqa", "mathqa", "gpqa", "bfcl")
ABSENT = f"needs AgentOpt's recorded tables in {FOLDER} (set ROLECAST_RECORDED)"


def available():
    return all((FOLDER / f"{name}.csv").exists() for name in NAMES)


@functools.cache
def load(name):
    return read_table(FOLDER / f"{name}.csv")
