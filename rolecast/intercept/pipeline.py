"""The path of one LLM call: cache, budget, rate limit, attempts, bill.

It is a generator that does no I/O. It yields what it needs done, and a driver does that, blocking or not.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from rolecast.core.calls import Call, Purpose, Reply
from rolecast.core.errors import RolecastError
from rolecast.intercept import keys, retry, steps
from rolecast.intercept.effects import (
    Broken,
    Flow,
    Head,
    Headers,
    Read,
    Send,
    Trouble,
    Wait,
    Whole,
    decoded,
    refusal,
    whole,
)
from rolecast.intercept.formats.protocol import Endpoint, Reader, Request
from rolecast.intercept.limits import quota
from rolecast.intercept.ports import Caller
from rolecast.intercept.steps import Skip
from rolecast.intercept.trial import Trial, spawned, witness

__all__ = ["Exchange", "Headers", "Trouble", "Whole"]

_CHECK_S = 1.0  # how often a long wait looks for a deadlock
_STRAY = (
    "A thread or task outlived the evaluation that started it and called {model}. Such calls are in the spend as "
    "unattributed, but in no combination's cost. If it serves several evaluations, costs are mixed up: "
    "give each its own thread or task, or use a ThreadPoolExecutor."
)
_LATE = "Code from an evaluation that had timed out or was cancelled went on to call {model}, and was refused."


@dataclass(frozen=True, slots=True)
class _Failure:
    verdict: retry.Verdict
    cause: str
    response: Whole | None = None
    retry_after_s: float | None = None


class Exchange:
    """One call. `locate` says who is calling, and whether it keeps an event loop from running."""

    def __init__(
        self, trial: Trial, request: Request, endpoint: Endpoint, locate: Callable[[], tuple[Caller, bool]]
    ) -> None:
        self._trial, self._request, self._endpoint, self._locate = trial, request, endpoint, locate
        self._book, self._tell = trial.book(), trial.meter.answer
        self._id, self._timeline = self._book.new_id(), self._book.timeline
        self._purpose, self._spawned, self._witness = trial.purpose, spawned.get(), witness.get()
        self._credentials, self._body = keys.credentials(request), endpoint.body
        self._reader: Reader | None = None
        self._sent: tuple[float, float] | None = None  # Unix time and clock, while an attempt is open
        self._refusing_s = 0.0
        self._handover = threading.Lock()  # held while the agent has the stream; whoever releases it owns the call
        self._abandoned = False
        self.unread_since: float | None = None

    def run(self) -> Flow[Whole | None]:
        """Return the response, or `None` after yielding it as a stream. Closing the generator abandons the call."""
        trial, endpoint = self._trial, self._endpoint
        if self._given_up():
            self._tell(steps.Warn(_LATE.format(model=endpoint.model)))
            return refusal("This evaluation has timed out or was cancelled.")
        if trial.skip is not None and not trial.closed:  # an SDK's or an agent's own retry
            return refusal(trial.skip[1])
        for other in list(self._book.open.values()):
            other.sweep()
        if self._spawned is not None:
            self._book.threads.add(self._spawned)
        self._span = self._timeline.begin()
        about = (endpoint.provider, endpoint.model, endpoint.alias, endpoint.input_tokens)
        ready = self._tell(steps.Begin(self._id, keys.host(self._request), *about, self._credentials))
        self._book.open[self._id] = self
        try:
            if not ready.done():
                yield Wait(ready, None)
            reply = yield from self._look_up()
            return self._replay(reply) if reply is not None else (yield from self._call())
        except GeneratorExit:
            self._abandoned = self.unread_since is not None
            raise
        finally:
            # The garbage collector may close a stream while this thread holds a lock that billing needs.
            # So an abandoned one is billed at the trial's next call, or when the trial closes.
            if not self._abandoned:
                self._finish()
            elif trial.closed:
                self.sweep()

    def sweep(self) -> None:
        """Bill the call if it is a stream that the agent has closed early."""
        if self._abandoned and self._take_back():
            self._finish()

    def outlive(self) -> None:
        """Its trial has closed."""
        if (self._abandoned or not self._spawned) and self._take_back():
            self._finish(in_time=True)
        elif self._given_up():
            self._tell(steps.Quit(self._id))

    def _look_up(self) -> Flow[Reply | None]:
        if self._endpoint.stateful:
            return None
        digest = keys.digest(self._request)
        key, caller = keys.key(digest, self._book.repeat(digest)), self._locate()[0]
        found: Future[Reply | None] = self._tell(steps.Lookup(self._id, key, caller))
        while True:
            yield Wait(found, _CHECK_S)
            if found.done():
                return found.result()
            if self._nested():
                found = self._tell(steps.Lookup(self._id, None, caller))
            elif (now := self._locate()[0]) != caller:
                caller = now
                found = self._tell(steps.Lookup(self._id, key, caller))

    def _replay(self, reply: Reply) -> Whole:
        self._timeline.replay(self._span, reply.call.duration_s, reply.notes)
        if (purpose := self._purpose_now()) != "unattributed":
            self._count(replace(reply.call, purpose=purpose), reply.body)
        return whole(200, list(reply.headers), reply.body)

    def _call(self) -> Flow[Whole | None]:
        failures = refusals = 0
        most = self._trial.meter.max_retries
        while True:
            if (skip := (yield from self._admit())) is not None:
                return self._skip(skip)
            outcome = yield from self._attempt()
            if not isinstance(outcome, _Failure):
                return outcome
            verdict, cause = outcome.verdict, f"{self._endpoint.model} at {keys.host(self._request)}: {outcome.cause}"
            said = outcome.response.body if outcome.response else b""
            unwelcome = self._body != self._request.body and b"stream_options" in said
            if verdict == "final" and not unwelcome:
                return outcome.response
            self._timeline.discard(self._span)
            if verdict == "final":  # the server will not be asked for usage, which was not the agent's idea
                self._body = self._request.body
                continue
            if verdict == "stale":  # its signature expired while it waited here, and only its SDK can make another
                self._trial.rerun = True
                return outcome.response
            if verdict == "throttled" and self._refusing_s > retry.patience_s(most):
                verdict, cause = "fatal", f"Every call was refused for {self._refusing_s:.0f} s. {cause}"
            if verdict == "fatal":
                self._tell(steps.Halt(cause))
            earlier = refusals if verdict == "throttled" else failures
            if earlier >= {"throttled": retry.most_refusals(most), "transient": most}.get(verdict, 0):
                cause = (yield from self._ask(steps.Redact(self._id, cause))) or ""
                return self._skip(("provider", cause), outcome.response)
            if verdict == "throttled":
                # The limiter spaces refused calls out, so their own waits need not grow far.
                refusals, earlier = refusals + 1, min(earlier, 2)
            else:
                failures += 1
            yield Wait(self._tell(steps.Doze(self._id)), retry.delay_s(earlier, outcome.retry_after_s))

    def _admit(self) -> Flow[Skip | None]:
        while not self._given_up():
            answer = yield from self._ask(steps.Admit(self._id, *self._locate(), self._nested()))
            if not isinstance(answer, float):
                return answer  # type: ignore[no-any-return]
            yield Wait(self._tell(steps.Doze(self._id)), answer)
        return "stopped", "This evaluation has timed out or was cancelled."

    def _attempt(self) -> Flow[Whole | _Failure | None]:
        self._reader, self._sent = None, (time.time(), time.perf_counter())
        self._timeline.attempt(self._span)
        head: Head | Broken = yield Send(replace(self._request, body=self._body))
        if isinstance(head, Broken):
            return self._broke(head)
        headers = {name.lower(): value for name, value in head.headers}
        quotas = quota.quotas(headers, time.time())
        if 200 <= head.status < 300:
            self._tell(steps.Heard(self._id, head.status, quotas))
            return (yield from self._receive(head, headers))
        self._sent = None
        chunks = []
        while isinstance(chunk := (yield Read()), bytes):
            chunks.append(chunk)
        response = whole(head.status, head.headers, b"".join(chunks))
        failure = yield from self._judge(head.status, headers, response.body, quotas, response)
        self._tell(steps.Release(self._id))
        return failure

    def _receive(self, head: Head, headers: dict[str, str]) -> Flow[Whole | _Failure | None]:
        """Follow a 2xx response. The agent sees none of it before its first content, nor its end before the commit."""
        reader = self._reader = self._endpoint.reader(headers.get("content-type", ""), headers)
        chunks: list[bytes] = []
        shown = 0
        while isinstance(chunk := (yield Read()), bytes):
            chunks.append(reader.feed(chunk))
            if reader.fault is not None and self._endpoint.streamed:
                break
            if self._endpoint.streamed and reader.started and not reader.complete and any(chunks[shown:]):
                if not shown:
                    yield from self._hand_over(Head(head.status, decoded(head.headers)))
                yield from self._hand_over(b"".join(chunks[shown:]))
                shown = len(chunks)
        if chunk is None:
            chunks.append(reader.close())
        response = whole(head.status, head.headers, b"".join(chunks))
        broken = chunk if isinstance(chunk, Broken) and not reader.complete else None
        failure = None
        if (fault := reader.fault) is not None:
            failure = yield from self._judge(fault.status, headers, fault.body, (), response)
        elif broken is not None and not shown:
            return self._broke(broken)
        elif broken is not None or (self._endpoint.streamed and not reader.complete):
            failure = _Failure("transient", "the response ended early")
        if failure is None:
            self._bill(final=True, seen=response.body, keep=self._keep(response) if reader.complete else None)
        elif shown or reader.usage is not None or reader.started:
            seen = response.body if shown or failure.verdict == "final" else None
            self._bill(final=not self._endpoint.streamed and reader.usage is not None, seen=seen)
        else:
            self._sent = None
            self._tell(steps.Release(self._id))
        if failure is not None and failure.verdict != "final":
            if not shown:
                return failure
            self._trial.rerun = True
            if failure.verdict == "fatal":
                self._tell(steps.Halt(f"{self._endpoint.model}: {failure.cause}"))
        self._timeline.keep(self._span)
        yield from self._ask(steps.End(self._id))
        if not shown:
            return response
        self._finish()
        if rest := b"".join(chunks[shown:]):
            yield rest
        if broken is not None:
            raise broken.error
        return None

    def _judge(
        self, status: int, headers: dict[str, str], body: bytes, quotas: tuple[quota.Quota, ...], response: Whole
    ) -> Flow[_Failure]:
        wait_s = quota.retry_after_s(headers, body, time.time())
        verdict = retry.judge(status, headers, body, wait_s)
        heard = 400 if status == 429 and verdict != "throttled" else status  # such a 429 says nothing of the rate
        self._refusing_s = (yield from self._ask(steps.Heard(self._id, heard, quotas, wait_s))) or 0.0
        return _Failure(verdict, retry.describe(status, body), response, wait_s)

    def _broke(self, broken: Broken) -> _Failure:
        if broken.trouble == "stalled" or self._reader is not None:
            self._bill(final=False, seen=None)
        else:
            self._sent = None
            self._tell(steps.Release(self._id))
        if broken.trouble is None:
            raise broken.error
        return _Failure("transient", f"{type(broken.error).__name__}: {broken.error}".rstrip(": "))

    def _hand_over(self, piece: Head | bytes) -> Flow[None]:
        self._timeline.end(self._span)
        self.unread_since = time.perf_counter()
        self._handover.acquire()
        yield piece
        if not self._take_back():
            raise RolecastError("This stream was left unread when its evaluation ended. Read it before returning.")
        self._timeline.resume(self._span)

    def _take_back(self) -> bool:
        try:
            self._handover.release()
        except RuntimeError:
            return False
        self.unread_since = None
        return True

    def _keep(self, response: Whole) -> steps.Keep | None:
        headers = keys.storable(response.headers)
        if response.status != 200 or keys.leaks(self._credentials, headers, response.body):
            return None
        return steps.Keep(headers, response.body, self._timeline.notes(self._span))

    def _bill(self, *, final: bool, seen: bytes | None, keep: steps.Keep | None = None, in_time: bool = False) -> None:
        """Close the open attempt. It is part of the combination's cost only if the agent has `seen` its body."""
        assert self._sent is not None
        (started_at, began), reader, self._sent = self._sent, self._reader, None
        usage, model = (reader.usage, reader.model) if reader else (None, None)
        purpose = self._purpose if in_time else self._purpose_now()
        bill = steps.Bill(self._id, purpose, usage, model, started_at, time.perf_counter() - began, final, keep)
        billed = self._tell(bill)
        if seen is not None and purpose != "unattributed":
            billed.add_done_callback(lambda _: self._count(billed.result(), seen))

    def _count(self, call: Call | None, body: bytes) -> None:
        if call is not None:
            self._book.calls.append(call)
            if self._witness is not None:
                self._witness(self._request, call, body)

    def _finish(self, in_time: bool = False) -> None:
        if self._book.open.pop(self._id, None) is None:
            return
        if self._sent is not None:
            self._bill(final=False, seen=b"", in_time=in_time)
        self._tell(steps.End(self._id))
        self._timeline.end(self._span)

    def _ask(self, step: steps.Step) -> Flow[Any]:
        future = self._tell(step)
        while not future.done():
            yield Wait(future, None)
        return future.result()

    def _skip(self, skip: Skip, response: Whole | None = None) -> Whole:
        if not self._trial.closed:
            self._trial.skip = self._trial.skip or skip
        if response is None:
            return refusal(skip[1])
        headers = [pair for pair in response.headers if pair[0].lower() != "x-should-retry"]
        return replace(response, headers=[*headers, ("x-should-retry", "false")])

    def _purpose_now(self) -> Purpose:
        if not self._trial.closed or self._given_up():
            return self._purpose
        self._tell(steps.Warn(_STRAY.format(model=self._endpoint.model)))
        return "unattributed"

    def _given_up(self) -> bool:
        return self._trial.aborted and not self._spawned

    def _nested(self) -> bool:
        """Whether the agent has stopped reading a stream, perhaps to wait for this call."""
        before = time.perf_counter() - _CHECK_S / 2
        return any((call.unread_since or before) < before for call in list(self._book.open.values()))
