"""`rolecast.role`: lets the agent's code name the role of the calls that it makes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncIterator, Callable, Generator
from contextvars import ContextVar
from typing import Any, TypeVar

from rolecast.core.errors import ConfigError

F = TypeVar("F", bound=Callable[..., Any])

# A stack, not a token per block, so that one `role` object may be entered by many tasks and threads at once.
marked: ContextVar[tuple[str, ...]] = ContextVar("rolecast_marked", default=())


class role:
    """Marks the LLM calls made in a `with` block, or beneath a decorated function, as those of the role `name`.

    The function may be sync, async or a generator. The mark follows tasks and threads that are started inside. The
    innermost mark wins, and any mark wins over the rules. Outside a search and `apply` it does nothing.
    """

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f'rolecast.role takes the name of a role, as in @rolecast.role("triage"), not {name!r}.')
        self.name = name

    def _fingerprint(self) -> str:
        """What counts in an agent's version."""
        return f"role {self.name}"

    def __enter__(self) -> None:
        marked.set((*marked.get(), self.name))

    def __exit__(self, *exception: object) -> None:
        # A generator that yields inside the block may be closed in another context, whose marks are its own.
        if (marks := marked.get())[-1:] == (self.name,):
            marked.set(marks[:-1])

    def __call__(self, function: F) -> F:
        if isinstance(function, staticmethod | classmethod):
            return type(function)(self(function.__func__))
        if isinstance(function, type) or not callable(function):
            raise ConfigError(f"@rolecast.role({self.name!r}) goes on a function or a method, not on {function!r}.")

        def plain(*args: Any, **kwargs: Any) -> Any:
            with self:
                result = function(*args, **kwargs)
            # Another decorator may stand between this one and an async function, whose calls are yet to be made.
            return awaited(result) if inspect.iscoroutine(result) else result

        async def awaited(coroutine: Any) -> Any:
            with self:
                return await coroutine

        async def asynchronous(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        # A generator is marked step by step, since its consumer's calls run between the steps.
        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            steps = function(*args, **kwargs)
            resume, given = steps.send, None
            while True:
                try:
                    with self:
                        item = resume(given)
                except StopIteration as end:
                    return end.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as error:
                    resume, given = steps.throw, error

        async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
            steps = function(*args, **kwargs)
            resume, given = steps.asend, None
            while True:
                try:
                    with self:
                        item = await resume(given)
                except StopAsyncIteration:
                    return
                try:
                    resume, given = steps.asend, (yield item)
                except BaseException as error:
                    resume, given = steps.athrow, error

        kinds: list[tuple[Callable[[Any], bool], Any]] = [
            (inspect.iscoroutinefunction, asynchronous),
            (inspect.isgeneratorfunction, generator),
            (inspect.isasyncgenfunction, async_generator),
        ]
        wrapper: Any = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), plain)
        return functools.update_wrapper(wrapper, function)  # type: ignore[return-value]
