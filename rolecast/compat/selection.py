"""AgentOpt's selector classes. Each is one method of `Engine.search`, and differs only in its positional arguments."""

from __future__ import annotations

import inspect
import signal
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from rolecast.compat.blocking import Background, draining
from rolecast.compat.results import SelectionResults
from rolecast.compat.tracker import LLMTracker
from rolecast.core.errors import ConfigError, whole
from rolecast.engine.engine import Engine
from rolecast.engine.results import Results
from rolecast.engine.search import Search
from rolecast.problem import Problem
from rolecast.selectors.arm_elimination import ArmElimination
from rolecast.selectors.lm_proposal import DEFAULT_PROPOSER

AgentFn = Callable[..., Any]
Dataset = Sequence[tuple[Any, Any]]
EvalFn = Callable[[Any, Any], Any]
ModelsConfig = Mapping[str, Sequence[Any]]

_OF_PROBLEM = ("inputs", "roles", "version", "exclude")
_OF_ENGINE = ("model_prices", "limits", "max_retries", "max_combinations", "max_per_combination", "runner")


class BaseModelSelector:
    """Checks its arguments at once, and searches in `select_best`.

    Keywords are `tracker`, `node_descriptions`, the method's options, and those of `Problem`, `Engine` and
    `Engine.search`, such as `model_prices`, `goal` and `budget_usd`. One that is `None` takes its default.
    """

    _method: ClassVar[str] = "auto"
    _positional: ClassVar[tuple[str, ...]] = ("model_prices", "node_descriptions", "tracker")

    def __init__(
        self,
        agent: Any = None,
        models: Any = None,
        eval_fn: Any = None,
        dataset: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if len(args) > len(self._positional) or kwargs.keys() & self._positional[: len(args)]:
            order = ", ".join(self._positional)
            raise ConfigError(f"After dataset, {type(self).__name__} takes these, each once: {order}.")
        given = dict(zip(self._positional, args, strict=False)) | kwargs
        options = {name: value for name, value in given.items() if value is not None}
        self.tracker = options.pop("tracker", None) or LLMTracker()
        if not isinstance(self.tracker, LLMTracker):
            raise ConfigError(f"tracker must be a rolecast.LLMTracker, not {self.tracker!r}.")
        self._problem = Problem(agent, models, dataset, eval_fn, **_take(options, _OF_PROBLEM))
        self._engine_options = _take(options, _OF_ENGINE)
        self._search_options = _translated({"method": self._method, **options})
        Engine(**self._engine_options).search(self._problem, **self._search_options)  # only checks them

    def select_best(self, parallel: bool = False, max_concurrent: int = 20) -> SelectionResults:
        """Run the search, one evaluation at a time unless `parallel`, and stop the tracker.

        Ctrl-C lets evaluations in flight finish, and returns the results so far; a second one raises. SIGTERM does
        the same, but prints them and exits.
        """
        started, slots = time.monotonic(), whole("max_concurrent", max_concurrent) if parallel else 1
        self.tracker.stop()
        engine = self.tracker._engine(max_concurrent=slots, **self._engine_options)
        search = engine.search(self._problem, **self._search_options)
        work = Background(_run(engine, search))
        with draining(partial(work.call, search.stop)) as signals:
            findings = work.result()
        evaluations, priced = self.tracker._adopt(findings)
        if signal.SIGTERM in signals:
            findings.print_summary()
            raise SystemExit(128 + signal.SIGTERM)
        return SelectionResults(
            findings, evaluations, findings.spent_usd if priced else None, time.monotonic() - started
        )


class BruteForceModelSelector(BaseModelSelector):
    """The method `brute_force`."""

    _method = "brute_force"
    _positional = ("model_prices", "tracker")


class RandomSearchModelSelector(BaseModelSelector):
    """The method `random`."""

    _method = "random"
    _positional = ("sample_fraction", "seed", "model_prices", "tracker")


class HillClimbingModelSelector(BaseModelSelector):
    """The method `hill_climbing`."""

    _method = "hill_climbing"
    _positional = ("max_iterations", "num_restarts", "patience", "seed", "batch_size", "model_prices", "tracker")


class ArmEliminationModelSelector(BaseModelSelector):
    """The method `arm_elimination`."""

    _method = "arm_elimination"
    _positional = ("n_initial", "growth_factor", "confidence", "model_prices", "tracker")


class EpsilonLUCBModelSelector(BaseModelSelector):
    """The method `epsilon_lucb`."""

    _method = "epsilon_lucb"
    _positional = ("epsilon", "n_initial", "confidence", "model_prices", "tracker")


class ThresholdBanditSEModelSelector(BaseModelSelector):
    """The method `threshold`."""

    _method = "threshold"
    _positional = ("threshold", "n_initial", "confidence", "model_prices", "tracker")


class LMProposalModelSelector(BaseModelSelector):
    """The method `lm_proposal`. `proposer_client` is an OpenAI client, sync or async, to ask `proposer_model` with."""

    _method = "lm_proposal"
    _positional = (
        "proposer_model",
        "proposer_client",
        "objective",
        "dataset_preview_size",
        "model_prices",
        "node_descriptions",
    )


class BayesianOptimizationModelSelector(BaseModelSelector):
    """The method `bayesian`."""

    _method = "bayesian"
    _positional = ("batch_size", "sample_fraction", "model_prices", "tracker")


def ModelSelector(
    agent: Any = None, models: Any = None, eval_fn: Any = None, dataset: Any = None, method: Any = "auto", **kwargs: Any
) -> BaseModelSelector:
    """A selector for `method`, which is anything that `Engine.search` takes. Call `select_best()` on it."""
    kinds = (kind for kind in BaseModelSelector.__subclasses__() if kind.__module__ == __name__)
    kind = next((kind for kind in kinds if kind._method == method), BaseModelSelector)
    return kind(agent, models, eval_fn, dataset, method=method, **kwargs)


async def _run(engine: Engine, search: Search) -> Results:
    async with engine, search:
        return await search.results()


def _take(options: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _translated(options: dict[str, Any]) -> dict[str, Any]:
    """AgentOpt's keywords as those of `Engine.search`."""
    descriptions = options.pop("node_descriptions", None)
    if options["method"] == "auto" and options.keys() & inspect.signature(ArmElimination).parameters:
        options["method"] = "arm_elimination"  # which is what `auto` means there
    if options["method"] == "lm_proposal":
        options.setdefault("role_descriptions", descriptions)
        if (client := options.pop("proposer_client", None)) is not None:
            options["proposer_model"] = _proposer(client, options.get("proposer_model", DEFAULT_PROPOSER))
    return options


def _proposer(client: Any, model: str) -> Callable[[str], str | Awaitable[str]]:
    if not hasattr(client, "chat"):
        raise ConfigError(f"proposer_client must be an OpenAI client, not a {type(client).__name__}.")

    def text(reply: Any) -> str:
        return reply.choices[0].message.content or ""

    async def awaited(reply: Awaitable[Any]) -> str:
        return text(await reply)

    def propose(prompt: str) -> str | Awaitable[str]:
        reply = client.chat.completions.create(model=model, messages=[{"role": "user", "content": prompt}])
        return awaited(reply) if inspect.isawaitable(reply) else text(reply)

    return propose
