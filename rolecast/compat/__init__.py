"""The API of `agentopt-py` 0.1.0, as a blocking shell over the Engine. `rolecast` exports all of these names."""

from rolecast.compat.records import CallRecord
from rolecast.compat.results import DatapointResult, ModelResult, SelectionResults
from rolecast.compat.selection import (
    AgentFn,
    ArmEliminationModelSelector,
    BaseModelSelector,
    BayesianOptimizationModelSelector,
    BruteForceModelSelector,
    Dataset,
    EpsilonLUCBModelSelector,
    EvalFn,
    HillClimbingModelSelector,
    LMProposalModelSelector,
    ModelsConfig,
    ModelSelector,
    RandomSearchModelSelector,
    ThresholdBanditSEModelSelector,
)
from rolecast.compat.tracker import LLMTracker

__all__ = [
    "AgentFn",
    "ArmEliminationModelSelector",
    "BaseModelSelector",
    "BayesianOptimizationModelSelector",
    "BruteForceModelSelector",
    "CallRecord",
    "DatapointResult",
    "Dataset",
    "EpsilonLUCBModelSelector",
    "EvalFn",
    "HillClimbingModelSelector",
    "LLMTracker",
    "LMProposalModelSelector",
    "ModelResult",
    "ModelSelector",
    "ModelsConfig",
    "RandomSearchModelSelector",
    "SelectionResults",
    "ThresholdBanditSEModelSelector",
]
