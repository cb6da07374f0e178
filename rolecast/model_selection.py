"""Where AgentOpt's programs import the selector classes from."""

from rolecast.compat import (
    ArmEliminationModelSelector,
    BaseModelSelector,
    BayesianOptimizationModelSelector,
    BruteForceModelSelector,
    DatapointResult,
    EpsilonLUCBModelSelector,
    HillClimbingModelSelector,
    LMProposalModelSelector,
    ModelResult,
    RandomSearchModelSelector,
    SelectionResults,
    ThresholdBanditSEModelSelector,
)

__all__ = [
    "ArmEliminationModelSelector",
    "BaseModelSelector",
    "BayesianOptimizationModelSelector",
    "BruteForceModelSelector",
    "DatapointResult",
    "EpsilonLUCBModelSelector",
    "HillClimbingModelSelector",
    "LMProposalModelSelector",
    "ModelResult",
    "RandomSearchModelSelector",
    "SelectionResults",
    "ThresholdBanditSEModelSelector",
]
