"""Eight tables of real scores, which docs/performance.md credits. Four are agent runs, and four have one role.

They are not part of this project. Whatever needs them reads them from the folder that `ROLECAST_RECORDED` names,
by default `shared/recorded` beside the checkout, and skips if it is absent.
"""

import functools
import os
from pathlib import Path

from rolecast.inputs.table import read_table

FOLDER = Path(os.environ.get("ROLECAST_RECORDED", Path(__file__).resolve().parents[2] / "shared" / "recorded"))
NAMES = ("hotpotqa", "mathqa", "gpqa", "bfcl")  # AgentOpt's (Hua et al., arXiv 2604.06296; Apache-2.0)
ALL = (*NAMES, "math5", "mmlu_pro", "mixed", "gsm8k")
ABSENT = f"needs the recorded tables in {FOLDER} (set ROLECAST_RECORDED)"


def available():
    return all((FOLDER / f"{name}.csv").exists() for name in ALL)


@functools.cache
def load(name):
    return read_table(FOLDER / f"{name}.csv")
