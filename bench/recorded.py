"""Eight tables of real scores, each as a table that `rolecast replay` reads.

Four are runs of agents: nine models on Amazon Bedrock, with every combination on up to 200 datapoints. AgentOpt's
authors (Hua et al., arXiv 2604.06296) published them under Apache-2.0, in github.com/AgentOptimizer/agentopt at commit
4659265, under experiments/results/cache_db_results/.

Four have one role. Their scores are real, and their costs are estimated from the length of the texts:

    math5      34 models, 721 rows     WildEval/ZeroEval at 8c1485e, Apache-2.0; MATH level 5, graded again
    mmlu_pro   26 models, 1,500 rows   TIGER-AI-Lab/MMLU-Pro at f418b11, Apache-2.0; a sample of its questions
    mixed      9 models, 1,500 rows    ulab-uiuc/LLMRouter at 4e7a796, MIT; a sample of questions, maths and code
    gsm8k      2 models, 1,319 rows    lm-sys/RouteLLM at 0b64fda, Apache-2.0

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
