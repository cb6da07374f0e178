"""The Engine: owns what searches share, which is the store, the cache, the slots, the rate limits and the hooks."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import date
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

import anyio

from rolecast.actors.cache import Cache
from rolecast.actors.scheduler import Widths
from rolecast.actors.slots import Slots
from rolecast.calls import hooks
from rolecast.calls.limits.budget import ASSUMED_OUTPUT_TOKENS
from rolecast.calls.limits.limiter import Limiter
from rolecast.core.calls import Limit
from rolecast.core.errors import ConfigError, RolecastError, whole
from rolecast.core.events import Event
from rolecast.core.objective import Objective
from rolecast.core.secrets import Secrets
from rolecast.core.tools import Tools
from rolecast.discover import Discovered
from rolecast.engine import discovery, stored
from rolecast.engine.plan import Plan
from rolecast.engine.results import Results, load_results
from rolecast.engine.run import Shared
from rolecast.engine.search import Search
from rolecast.problem import Problem
from rolecast.providers.pricing import Prices
from rolecast.runners.local import LocalRunner, Runner
from rolecast.selectors.protocol import Selector
from rolecast.selectors.registry import make_selector, method_name
from rolecast.store.catalogue import StoredSearch, list_searches
from rolecast.store.location import Location, locate
from rolecast.store.store import Store
from rolecast.store.waiting import in_thread

if TYPE_CHECKING:
    from rolecast.engine.routing import Routing
    from rolecast.route.router import Router

DEFAULT_SLOTS = 20


class Engine:
    """Runs searches, any number at once, on the event loop where it is opened with `async with`.

    - `store` is a SQLite file or a `postgresql://` URL. With `None`, everything is kept in memory.
    - `max_concurrent` is the most evaluations at once, over all searches. Within one search, `max_combinations` is the
      most combinations at once, and `max_per_combination` the most evaluations of each.
    - `limits` are rate limits, and `model_prices` are dollars for a million tokens. Both go by the model's name.
    - `cache=False` sends every call, even one whose reply is stored.
    - `max_retries` is how often a failed call is sent again.
    - `runner` runs the evaluations somewhere else, as `RayRunner` does.
    - `traces=False` keeps the calls' requests out of the store.
    - `assumed_output_tokens` is how long a reply the budget allows for, where a call sets no output limit.

    Closing it cancels the searches that are still running, and keeps their finished evaluations. It also removes its
    hooks from the HTTP clients.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Location | None = None,
        *,
        max_concurrent: int = DEFAULT_SLOTS,
        max_combinations: int | None = None,
        max_per_combination: int | None = None,
        limits: Mapping[str, Limit] | None = None,
        model_prices: Mapping[str, Mapping[str, float]] | None = None,
        cache: bool = True,
        max_retries: int = 8,
        runner: Runner | None = None,
        traces: bool = True,
        assumed_output_tokens: int = ASSUMED_OUTPUT_TOKENS,
    ) -> None:
        self._location = locate(store)
        limits = {} if limits is None else limits
        if not isinstance(limits, Mapping) or not all(isinstance(limit, Limit) for limit in limits.values()):
            raise ConfigError("limits must map a model's name to a Limit, as in {'gpt-5.4': rolecast.Limit(rpm=500)}.")
        if not (runner is None or isinstance(runner, Runner)):
            raise ConfigError(f"runner must be a rolecast.RayRunner(...), or None to run here, not {runner!r}.")
        self._slots = Slots(whole("max_concurrent", max_concurrent))
        self._widths = Widths(
            None if max_combinations is None else whole("max_combinations", max_combinations),
            None if max_per_combination is None else whole("max_per_combination", max_per_combination),
        )
        self._limiter, self._prices = Limiter(limits), Prices(model_prices)
        self._caching, self._max_retries = bool(cache), whole("max_retries", max_retries, least=0)
        self._traces = bool(traces)
        self._assumed_output_tokens = whole("assumed_output_tokens", assumed_output_tokens)
        self._runner = runner or LocalRunner()
        self._shared: Shared | None = None
        self._searches: list[Search] = []
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        if self._shared:
            raise RolecastError("This Engine is already open. Start further searches with engine.search(...).")
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            raise RolecastError(
                "An Engine needs asyncio, and none is running here. Under trio, run it in a thread: "
                "await trio.to_thread.run_sync(asyncio.run, main())."
            ) from None
        async with AsyncExitStack() as exits:
            store = await Store.open(self._location)
            exits.push_async_callback(store.close)
            exits.enter_context(hooks.installed())
            self._exits = exits.pop_all()
        self._shared = Shared(
            store,
            Cache(store),
            self._slots,
            self._widths,
            self._limiter,
            self._prices,
            Secrets(os.environ),
            self._runner,
            self._caching,
            self._max_retries,
            self._traces,
            self._assumed_output_tokens,
        )
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._shared = None
        with anyio.CancelScope(shield=True):
            try:
                await asyncio.gather(*(search._close(cancel=True) for search in self._searches))
            finally:
                await self._exits.aclose()

    def search(
        self,
        problem: Problem,
        method: str | Selector | type[Selector] = "auto",
        *,
        goal: str = "best",
        budget_usd: float | None = None,
        seed: int | None = 0,
        lambda_cost: float = 0.0,
        lambda_latency: float = 0.0,
        max_cost_usd: float | None = None,
        max_latency_s: float | None = None,
        baseline: Mapping[str, Any] | None = None,
        timeout_s: float | None = None,
        failure_score: float | None = None,
        fresh: bool = False,
        retry_failures: bool = False,
        metric: str | None = None,
        require: Mapping[str, str] | None = None,
        score_range: tuple[float, float] | None = None,
        repeats: int = 1,
        tenant: str | None = None,
        label: str | None = None,
        allow_slower: bool = False,
        ends: Mapping[str, str | date] | None = None,
        **options: Any,
    ) -> Search:
        """Make a search, to be started with `async with`. The same search on the same store resumes.

        What to look for:

        - `goal` is `best`, `within:0.02`, `above:0.7`, `match:0.03` or `pareto`.
        - `baseline` is the combination that you run today. The pick is compared with it, and under `match` must match
          it.
        - `lambda_cost` and `lambda_latency` are how much score to subtract for each dollar and each second of a run.
        - `max_cost_usd` and `max_latency_s` are ceilings on the pick's mean cost and time for one run.
        - `require` bounds any of the scorer's metrics, or `score`, `cost_usd`, `latency_s` or `latency_p95_s`, as in
          `{"tone": ">=0.8", "correct by lang": ">=0.7"}`.
        - `allow_slower` lets `match` advise a pick that is over twice as slow as the baseline, and over half a second
          slower.
        - `ends` gives the dates on which models are shut down, as in `{"my-model": "2027-03-31"}`, or `"never"`. They
          replace the dates that ship with rolecast. If one of the baseline's models ends within 90 days, `match` proves
          a replacement for it, even a dearer one.

        How to score:

        - `metric` names the entry that is the score, if `eval_fn` returns a dict.
        - `score_range` is the least and the most that a score can be. A proof needs it if those are not 0 and 1.
        - `failure_score`, by default 0, is the score of a run that raises or works for longer than `timeout_s`.
        - `repeats` is how many separate runs are averaged for each combination and datapoint.

        How to run:

        - `method` decides what to evaluate next, and `seed` fixes its random choices. Further keywords are its options.
        - `budget_usd` caps what the search spends, its earlier runs included.
        - `fresh` reuses no stored score, and `retry_failures` runs the stored failures again.
        - `tenant` keeps the search, its scores, its cached replies and its bill apart from every other tenant's.
        - `label` is a note of your own, which `searches` gives back.
        """
        plan = Plan(
            problem,
            make_selector(method, options, also_known=_KEYWORDS),
            method_name(method),
            Objective.parse(
                goal,
                lambda_cost,
                lambda_latency,
                max_cost_usd,
                max_latency_s,
                require,
                score_range,
                metric,
                allow_slower,
            ),
            budget_usd,
            0 if seed is None else seed,
            baseline,
            timeout_s,
            failure_score,
            fresh,
            retry_failures,
            repeats,
            stored.checked_tenant(tenant),
            label,
            {} if ends is None else ends,
        )
        return Search(self._open, plan, self._searches)

    async def route(
        self,
        problem: Problem,
        *,
        max_cost_usd: float | None = None,
        goal: str = "best",
        budget_usd: float | None = None,
        embed: Callable[[Any], Any] | None = None,
        tags: Sequence[str] | None = None,
        seed: int | None = 0,
        baseline: Mapping[str, Any] | None = None,
        timeout_s: float | None = None,
        failure_score: float | None = None,
        fresh: bool = False,
        retry_failures: bool = False,
        metric: str | None = None,
        repeats: int = 1,
        tenant: str | None = None,
    ) -> Router:
        """Learn which combination suits which input, and measure what that gains. It needs the `route` extra.

        `max_cost_usd` is a ceiling on the mean cost of a run. Under it, `goal` asks for the `best` score, or for the
        least cost `within:0.01` of the best combination or `above:0.7`. If routing does no better than a fixed choice
        or a blind mixture, the router makes that choice. `embed` is a plain function from an input to a vector, and
        `tags` names the tags to learn from (by default all). The other arguments are those of `search`.

        The evaluations are one stored search, whatever the ceiling and the goal, and `budget_usd` caps all its runs.
        Cancelling this keeps those that have finished.

        Raises a `ConfigError` for a bad argument or a ceiling that no combination is near, and a `RolecastError` if
        nothing got a score and a cost.
        """
        self._open()
        routing = await in_thread(_routing, problem, goal, max_cost_usd, seed, tags, embed)
        async with self.search(
            problem,
            routing.selector,
            goal=routing.GOAL,
            budget_usd=budget_usd,
            baseline=baseline,
            timeout_s=timeout_s,
            failure_score=failure_score,
            fresh=fresh,
            retry_failures=retry_failures,
            metric=metric,
            repeats=repeats,
            tenant=tenant,
        ) as search:
            results = await search.results()
        return await in_thread(routing.router, results)

    async def discover(
        self,
        agent: Callable[..., Any],
        inputs: Iterable[Any],
        *,
        timeout_s: float | None = None,
        budget_usd: float | None = None,
        tenant: str | None = None,
        tools: Mapping[str, str] | str | None = None,
    ) -> Discovered:
        """Run an agent as it is on each of a few inputs, and give the rules of its roles, for `Problem(roles=)`.

        The result is a dict of `Role`s by name, in order of first call, which also has `spent_usd` and `warnings`. The
        agent runs in this process whatever the runner. Its calls are paid for, up to `budget_usd`, and cached for the
        search, also if this is cancelled. `tools` is as in `Problem`.

        Raises a `ConfigError` for a bad argument, and a `RolecastError` if no LLM call was answered.
        """
        owner = stored.checked_tenant(tenant) or ""
        return await discovery.discover(self._open(), agent, inputs, timeout_s, budget_usd, owner, Tools.parse(tools))

    async def searches(self, *, tenant: str | None = None) -> list[StoredSearch]:
        """List the store's searches, with the one that ran last first.

        With a `tenant`, this method and `load`, `follow`, `stop` and `forget` reach only that tenant's searches.
        Without one, they reach everybody's.
        """
        return await in_thread(list_searches, self._open().store.location, stored.checked_tenant(tenant))

    async def load(self, search_id: str, *, tenant: str | None = None) -> Results:
        """Return a stored search's results, which are those so far if it is still running.

        Raises a `ConfigError` if there is no such search, or if it is another tenant's.
        """
        location = self._open().store.location
        return await in_thread(load_results, location, stored.checked_id(search_id), stored.checked_tenant(tenant))

    def follow(self, search_id: str, *, tenant: str | None = None) -> AsyncIterator[Event]:
        """A search's events from `started` to `finished`, whichever process runs it, about half a second late.

        One that has ended gives only its warnings and `finished`. If another replica takes over, its `started` follows.
        """
        return stored.follow(self._open().store, stored.checked_id(search_id), stored.checked_tenant(tenant))

    async def stop(self, search_id: str, *, tenant: str | None = None) -> Results:
        """Stop a search, whichever process runs it, and give its results once its evaluations in flight have finished.

        Cancelling the wait does not take the stop back.
        """
        return await stored.stop(self._open().store, stored.checked_id(search_id), stored.checked_tenant(tenant))

    async def forget(
        self, search_id: str | None = None, *, tenant: str | None = None, before: date | float | None = None
    ) -> list[str]:
        """Delete for good the searches that meet every condition given, and return their ids.

        `before` takes those that last ran before that time. Their inputs, outputs, traces, responses and bills go, but
        for what another search still needs. If one is running, that is a `StoreError`, and nothing is deleted.
        """
        if search_id is None and tenant is None and before is None:
            raise ConfigError("Say what to forget: give search_id=, tenant= or before=.")
        return await self._open().store.forget(
            stored.checked_tenant(tenant),
            None if search_id is None else stored.checked_id(search_id),
            None if before is None else stored.unix_time(before),
            {search._id for search in self._searches},
        )

    def _open(self) -> Shared:
        if not self._shared:
            raise RolecastError("The Engine is not open. Use it as: async with rolecast.Engine(...) as engine.")
        if asyncio.get_running_loop() is not self._loop:
            raise RolecastError("An Engine's searches must run on the event loop where it was opened.")
        return self._shared


def _routing(*arguments: Any) -> Routing:
    from rolecast.engine.routing import Routing  # numpy is too slow to import on the host's loop

    return Routing(*arguments)


_KEYWORDS = tuple(Engine.search.__kwdefaults__ or ())
