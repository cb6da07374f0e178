"""Find the right model for each role of an LLM agent, at the least spend.

The names here, `rolecast.events`, `rolecast.scorers` and `rolecast.selectors` are public; the rest is not. Each name
loads on first use, so that a service which only calls `load_config` or `charge` does not import the engine.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rolecast import events as events
    from rolecast import scorers as scorers
    from rolecast import selectors as selectors
    from rolecast.calls.roles.marks import role as role
    from rolecast.calls.trial import charge as charge
    from rolecast.checking.run import check as check
    from rolecast.compat import AgentFn as AgentFn
    from rolecast.compat import ArmEliminationModelSelector as ArmEliminationModelSelector
    from rolecast.compat import BaseModelSelector as BaseModelSelector
    from rolecast.compat import BayesianOptimizationModelSelector as BayesianOptimizationModelSelector
    from rolecast.compat import BruteForceModelSelector as BruteForceModelSelector
    from rolecast.compat import CallRecord as CallRecord
    from rolecast.compat import DatapointResult as DatapointResult
    from rolecast.compat import Dataset as Dataset
    from rolecast.compat import EpsilonLUCBModelSelector as EpsilonLUCBModelSelector
    from rolecast.compat import EvalFn as EvalFn
    from rolecast.compat import HillClimbingModelSelector as HillClimbingModelSelector
    from rolecast.compat import LLMTracker as LLMTracker
    from rolecast.compat import LMProposalModelSelector as LMProposalModelSelector
    from rolecast.compat import ModelResult as ModelResult
    from rolecast.compat import ModelsConfig as ModelsConfig
    from rolecast.compat import ModelSelector as ModelSelector
    from rolecast.compat import RandomSearchModelSelector as RandomSearchModelSelector
    from rolecast.compat import SelectionResults as SelectionResults
    from rolecast.compat import ThresholdBanditSEModelSelector as ThresholdBanditSEModelSelector
    from rolecast.core.calls import Limit as Limit
    from rolecast.core.choice import Choice as Choice
    from rolecast.core.datapoints import Datapoint as Datapoint
    from rolecast.core.errors import ConfigError as ConfigError
    from rolecast.core.errors import RolecastError as RolecastError
    from rolecast.core.errors import StoreError as StoreError
    from rolecast.core.results import Combo as Combo
    from rolecast.core.results import Decision as Decision
    from rolecast.core.results import ModelEnd as ModelEnd
    from rolecast.core.results import Unmet as Unmet
    from rolecast.core.roles import Role as Role
    from rolecast.engine.engine import Engine as Engine
    from rolecast.engine.results import Results as Results
    from rolecast.engine.search import Search as Search
    from rolecast.inputs.config import load_config as load_config
    from rolecast.live.apply import apply as apply
    from rolecast.live.rollout import rollout as rollout
    from rolecast.logs.loading import load_log as load_log
    from rolecast.problem import Problem as Problem
    from rolecast.problem.loading import load_dataset as load_dataset
    from rolecast.problem.loading import load_inputs as load_inputs
    from rolecast.route.file import load_router as load_router
    from rolecast.route.router import Router as Router
    from rolecast.runners.command.command import Command as Command
    from rolecast.runners.ray import RayRunner as RayRunner

    __version__: str

_SUBMODULES = ("events", "scorers", "selectors")
_HOMES = {
    "Choice": "core.choice",
    "Combo": "core.results",
    "Command": "runners.command.command",
    "ConfigError": "core.errors",
    "Datapoint": "core.datapoints",
    "Decision": "core.results",
    "Engine": "engine.engine",
    "Limit": "core.calls",
    "Problem": "problem",
    "RayRunner": "runners.ray",
    "Results": "engine.results",
    "ModelEnd": "core.results",
    "Role": "core.roles",
    "RolecastError": "core.errors",
    "Router": "route.router",
    "Search": "engine.search",
    "StoreError": "core.errors",
    "Unmet": "core.results",
    "apply": "live.apply",
    "charge": "calls.trial",
    "check": "checking.run",
    "load_config": "inputs.config",
    "load_dataset": "problem.loading",
    "load_inputs": "problem.loading",
    "load_log": "logs.loading",
    "load_router": "route.file",
    "rollout": "live.rollout",
    "role": "calls.roles.marks",
}
_OF_AGENTOPT = (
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
)
_HOMES |= dict.fromkeys(_OF_AGENTOPT, "compat")

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"rolecast.{name}")
        if name == "__version__":
            return import_module("importlib.metadata").version("rolecast")
        if name not in _HOMES:
            raise AttributeError(f"module 'rolecast' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"rolecast.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, *_SUBMODULES]
