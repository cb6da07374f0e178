"""The path of one LLM call: look it up, be admitted, send it, bill it, and hand the reply to the agent.

It is a generator that does no I/O. It yields what it needs done (effects.py), and a driver does that, blocking or not.
"""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace

from rolecast.calls import faults, keys, retry
from rolecast.calls.effects import (
    READ,
    Broken,
    Flow,
    Head,
    Pause,
    Send,
    Whole,
    answer_to,
    decoded,
    last_word,
    refusal,
    whole,
)
from rolecast.calls.limits import quota
from rolecast.calls.ports import GIVEN_UP, LONGEST_CAUSE, RENEWED, Caller, Receipt, Setback, Skip, Target, Verdict
from rolecast.calls.retry import Failure
from rolecast.calls.trial import Observation, Origin, Trial, spawned, witness
from rolecast.calls.trouble import Route
from rolecast.core.calls import LONGEST_BODY, Call, Purpose, Reply
from rolecast.core.errors import RolecastError
from rolecast.core.traces import parsed_body
from rolecast.providers import Endpoint, HttpRequest, Reader, answered

_CHECK_S = 1.0  # how often a long wait looks for a deadlock
_STRAY = (
    "A thread or task outlived the evaluation that started it and called {model}. Such calls are in the spend as "
    "unattributed, but in no combination's cost. If it serves several evaluations, costs are mixed up: "
    "give each its own thread or task, or use a ThreadPoolExecutor."
)
_OFFLINE: Skip = ("stopped", "The cache has no reply to this request, and this run may send nothing.")
_UNFINISHED = (
    "Some streams from {model} ended with no finish reason. They are scored as they came, and may have been cut short."
)
_THE_AGENTS = ("input", "request")  # verdicts on errors that the agent gets as they came
_LATE = "Code from an evaluation that had timed out or was cancelled went on to call {model}, and was refused."


class Exchange:
    """One call. `locate` says where its caller waits."""

    def __init__(
        self, trial: Trial, request: HttpRequest, endpoint: Endpoint, origin: Origin, locate: Callable[[], Caller]
    ) -> None:
        self._trial = trial
        self._request = request
        self._endpoint = endpoint
        self._origin = origin
        self._locate = locate
        self._timeline = trial.timeline
        # These are read now, as a stream may be finished later and from elsewhere.
        self._purpose = trial.purpose
        self._spawned = spawned.get()
        self._witness = witness.get()
        self._body = endpoint.body
        self._key = b""  # in the cache, once it has been looked up
        self._reader: Reader | None = None
        self._sent: tuple[float, float] | None = None  # Unix time and clock, while an attempt is open
        self._handover = threading.Lock()  # held while the agent has the stream; whoever releases it owns the call
        self._abandoned = False
        self._dropped = False  # the agent had the stream when the call ended
        self._observation: Observation | None = None
        self._billing: Future[Call | None] | None = None  # a distant meter's answer to the last bill
        self._counted: Call | None = None
        self._reply_model: str | None = None
        self._error: str | None = None
        self.unread_since: float | None = None

    def run(self) -> Flow[Whole | None]:
        """Return the response, or `None` after yielding it as a stream. Closing the generator abandons the call."""
        trial = self._trial
        if self._given_up():
            trial.meter.warn(_LATE.format(model=self._endpoint.model))
            return refusal(GIVEN_UP[1])
        if trial.skip is not None and not (trial.closed or trial.offline):  # an SDK's or an agent's own retry
            return refusal(trial.skip[1])
        self._open()
        try:
            yield from answer_to(trial.meter.load_price(self._endpoint.model, self._endpoint.provider))
            reply = None if self._endpoint.stateful else (yield from self._look_up())
            if trial.offline and (reply := self._as_it_was(reply)) is None:
                return self._miss()
            return (yield from self._call() if reply is None else self._replay(reply))
        except GeneratorExit:
            self._abandoned = self.unread_since is not None
            raise
        finally:
            # The garbage collector may close a stream while this thread holds a lock that billing needs.
            # So an abandoned one is billed at the trial's next call, or when the trial closes.
            if not self._abandoned:
                self._close()
            elif trial.closed:
                self.sweep()

    def sweep(self) -> None:
        """Bill the call if it is a stream that the agent has closed early."""
        if self._abandoned and self._take_back():
            self._close()

    def outlive(self) -> None:
        """Its trial has closed."""
        if (self._abandoned or not self._spawned) and self._take_back():
            self._close(in_time=True)
        elif self._given_up():
            self._metered.quit()

    def _open(self) -> None:
        trial = self._trial
        endpoint = self._endpoint
        for other in list(trial.open_calls):
            other.sweep()
        if self._spawned is not None:
            trial.threads.add(self._spawned)
        self._span = self._timeline.begin()
        host = keys.host(self._request)
        credentials = keys.credentials(self._request)
        if self._origin.asked is not None:  # the agent's own key is a secret too, though it is not sent
            for secret in keys.credentials(self._origin.asked):
                trial.meter.secrets.add(secret)
        self._digest = keys.digest(self._request)
        self._target = Target(
            Route(host, endpoint.model, keys.account(self._request, credentials)),
            endpoint.provider,
            endpoint.alias,
            endpoint.input_tokens,
            endpoint.output_limit,
            None if (assumed := trial.meter.assumed_output_tokens) is None else endpoint.ceiling(assumed),
            endpoint.cache_reads_exempt,
            credentials,
            trial.cell,
            self._origin.role,
            self._purpose,
        )
        self._metered = trial.meter.open(self._target)
        trial.open_calls[self] = True
        if trial.observer is not None:
            self._observation = trial.observer(endpoint, host, self._origin)

    def _look_up(self) -> Flow[Reply | None]:
        key = self._key = keys.key(
            self._digest, self._trial.times_sent(self._digest), self._trial.repeat, self._trial.row
        )
        caller = self._locate()
        found = self._metered.look_up(key, caller)
        while isinstance(found, Future):  # it has joined an identical call, which may turn out to be waiting for it
            if not found.done():
                yield Pause(found, _CHECK_S)
            if found.done():
                return found.result()
            if self._nested():
                found = self._metered.look_up(None, caller)
            elif (now := self._locate()) != caller:
                caller = now
                found = self._metered.look_up(key, caller)
        return found

    def _replay(self, reply: Reply) -> Flow[Whole]:
        yield Pause(None, 0)  # hits that are awaited together must be seen to overlap
        self._timeline.replay(self._span, reply.call.duration_s, reply.notes)
        if (purpose := self._purpose_now()) != "unattributed":
            self._reply_model = reply.notes.get("model")
            self._count(self._with_finish_reason(reply), purpose, reply.body)
            if RENEWED not in reply.notes and self._trial.cell is not None:
                self._trial.hits.append((self._target.host, self._key, reply.body))
        return whole(200, list(reply.headers), reply.body)

    def _with_finish_reason(self, reply: Reply) -> Call:
        """A store of format 1 kept none."""
        if reply.call.finish_reason is not None:
            return reply.call
        headers = {name.lower(): value for name, value in reply.headers}
        reader = self._endpoint.reader(headers.get("content-type", ""), headers)
        reader.feed(reply.body)
        reader.close()
        return replace(reply.call, finish_reason=reader.finish_reason)

    def _as_it_was(self, cached: Reply | None) -> Reply | None:
        """The reply that the earlier run got, which the cache lacks if it was off or the call could not be cached."""
        call = self._trial.earlier.get(keys.wording(self._request))
        if call is None or (cached and cached.body == call.reply):
            return cached
        return Reply((("content-type", _content_type(call.reply)),), call.reply, call, {})

    def _miss(self) -> Whole:
        unsent = Call(self._target.provider, self._target.model, None, None, time.time(), 0.0)
        self._trial.missed.append(self._described(unsent, self._purpose, b""))
        return self._skip(_OFFLINE)

    def _call(self) -> Flow[Whole | None]:
        retries = retry.Retries(self._trial.meter.max_retries)
        while (skip := (yield from self._admit())) is None:
            result = yield from self._attempt()
            if not isinstance(result, Failure):
                return result
            said = result.response.body if result.response else b""
            unwelcome = self._body != self._request.body and b"stream_options" in said
            if result.verdict in _THE_AGENTS and not unwelcome:
                return result.response
            self._timeline.discard(self._span)
            if result.verdict in _THE_AGENTS:  # the server will not be asked for usage, which was not the agent's idea
                self._body = self._request.body
            elif result.verdict == "stale" or (result.verdict == "expired" and self._renew()):
                self._trial.rerun = True  # only the agent's own SDK can sign anew, or name another response
                return result.response
            elif (delay_s := retries.delay_s(result)) is None:
                self._metered.exhausted()
                return self._skip(("provider", result.cause), result.response)
            else:
                yield Pause(self._metered.woken(), delay_s)
        return self._skip(skip)

    def _renew(self) -> bool:
        """Have the cached replies fetched again that the provider may have forgotten. Returns whether there are any."""
        named = (self._endpoint.continues or "").encode()
        hits = [key for host, key, body in self._trial.hits if host == self._target.host and named in body]
        self._trial.meter.expire(hits)
        return bool(hits)

    def _admit(self) -> Flow[Skip | None]:
        while not self._given_up():
            answer = yield from answer_to(self._metered.admit(self._locate(), self._nested()))
            if not isinstance(answer, float):
                return answer
            yield Pause(self._metered.woken(), answer)
        return GIVEN_UP

    def _attempt(self) -> Flow[Whole | Failure | None]:
        self._reader = self._error = None
        self._sent = time.time(), time.perf_counter()
        self._timeline.attempt(self._span)
        request = self._request
        head: Head | Broken = yield Send(request if self._body is request.body else replace(request, body=self._body))
        if isinstance(head, Broken):
            return self._broke(head)
        headers = {name.lower(): value for name, value in head.headers}
        quotas = quota.quotas(headers, time.time())
        if 200 <= head.status < 300:
            self._metered.heard(head.status, quotas)
            return (yield from self._receive(head, headers))
        self._sent = None  # a refusal costs nothing, even if the call is cancelled while it is read
        chunks = []
        while isinstance(chunk := (yield READ), bytes):
            chunks.append(chunk)
        response = whole(head.status, head.headers, b"".join(chunks))
        failure = yield from self._judge(head.status, headers, response.body, quotas, response)
        self._release()
        return failure

    def _receive(self, head: Head, headers: dict[str, str]) -> Flow[Whole | Failure | None]:
        """Follow a 2xx response. The agent sees none of it before its first content, nor its end before the commit."""
        streamed = self._endpoint.streamed
        reader = self._reader = self._endpoint.reader(headers.get("content-type", ""), headers)
        chunks: list[bytes] = []
        shown = 0
        while isinstance(chunk := (yield READ), bytes):
            chunks.append(reader.feed(chunk))
            if streamed and reader.fault is not None:
                break
            if streamed and reader.started and not reader.complete and any(chunks[shown:]):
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
        elif broken is not None or (streamed and not reader.complete):
            failure = self._failure("transient", 0, "The response ended early.")
        if failure is None:
            if streamed and reader.finish_reason is None:
                self._trial.meter.warn(_UNFINISHED.format(model=self._target.model))
            self._bill(final=True, seen=response.body, keep=response if reader.complete else None)
        elif shown or reader.usage is not None or reader.started:
            seen = response.body if shown or failure.verdict in _THE_AGENTS else None
            self._bill(final=not streamed and reader.usage is not None, seen=seen, ran_on=broken is not None)
        else:
            self._release()
        if failure is not None and failure.verdict not in _THE_AGENTS:
            if not shown:
                return failure
            self._trial.rerun = True
        self._timeline.keep(self._span)
        yield from answer_to(self._metered.close())
        if not shown:
            return response
        self._close()
        if rest := b"".join(chunks[shown:]):
            yield rest
        if broken is not None:
            raise broken.error
        return None

    def _judge(
        self, status: int, headers: dict[str, str], body: bytes, quotas: tuple[quota.Quota, ...], response: Whole
    ) -> Flow[Failure]:
        wait_s = quota.retry_after_s(headers, body, time.time())
        verdict = retry.judge(status, headers, body, wait_s)
        cause = faults.describe(status, body)
        heard = 400 if status == 429 and verdict != "throttled" else status  # such a 429 says nothing of the rate
        refusing_s = (yield from answer_to(self._metered.heard(heard, quotas, wait_s))) or 0.0
        if verdict == "throttled" and refusing_s > retry.patience_s(self._trial.meter.max_retries):
            return self._failure("account", status, f"Every call was refused for {refusing_s:.0f} s. {cause}", response)
        return self._failure(verdict, status, cause, response, wait_s)

    def _broke(self, broken: Broken) -> Failure:
        if broken.trouble == "stalled" or self._reader is not None:
            self._bill(final=False, seen=None, ran_on=True)
        else:
            self._release()
        if broken.trouble is None:
            self._error = type(broken.error).__name__
            raise broken.error
        return self._failure("transient", 0, f"{type(broken.error).__name__}: {broken.error}".rstrip(": "))

    def _failure(
        self, verdict: Verdict, status: int, cause: str, response: Whole | None = None, wait_s: float | None = None
    ) -> Failure:
        """Tell the meter of a failed attempt."""
        named = f"{self._target.model} at {self._target.host}: {cause}"
        self._error = cause = self._trial.meter.secrets.redact(named)[:LONGEST_CAUSE]
        self._metered.failed(Setback(verdict, status, cause))
        return Failure(verdict, cause, response, wait_s)

    def _hand_over(self, piece: Head | bytes) -> Flow[None]:
        self._timeline.end(self._span)
        self.unread_since = time.perf_counter()
        self._handover.acquire()
        self._dropped = True
        yield piece
        if not self._take_back():
            raise RolecastError("This stream was left unread when its evaluation ended. Read it before returning.")
        self._dropped = False
        self._timeline.resume(self._span)

    def _take_back(self) -> bool:
        try:
            self._handover.release()
        except RuntimeError:
            return False
        self.unread_since = None
        return True

    def _release(self) -> None:
        self._sent = None
        self._metered.release()

    def _bill(
        self, *, final: bool, seen: bytes | None, keep: Whole | None = None, ran_on: bool = False, in_time: bool = False
    ) -> None:
        """End the open attempt. It is part of the combination's cost only if the agent has `seen` its body."""
        assert self._sent is not None
        started_at, began = self._sent
        self._sent = None
        purpose = self._purpose if in_time else self._purpose_now()
        receipt = Receipt(purpose, None, None, started_at, time.perf_counter() - began, final, ran_on)
        if (reader := self._reader) is not None:
            receipt.usage = reader.usage
            receipt.finish_reason = reader.finish_reason
            receipt.replied = seen is not None and self._error is None
            receipt.reply_model = self._reply_model = reader.model
        if keep is not None and keep.status == 200 and len(keep.body) <= LONGEST_BODY:
            headers = keys.storable(keep.headers)
            spelt_out = self._trial.meter.secrets.found_in(self._spelt_out(keep.body).encode(errors="replace"))
            if not spelt_out and not keys.leaks(self._target.credentials, headers, keep.body):
                notes = self._timeline.notes(self._span)
                receipt.keep = headers, keep.body, notes | {"model": self._reply_model} if self._reply_model else notes
        billed = self._metered.bill(receipt)
        if seen is None or purpose == "unattributed":
            return
        if isinstance(billed, Future):
            self._billing = billed
            billed.add_done_callback(lambda done: self._count(done.result(), purpose, seen))
        else:
            self._count(billed, purpose, seen)

    def _count(self, call: Call | None, purpose: Purpose, body: bytes) -> None:
        if call is not None:
            self._counted = call = self._described(call, purpose, body)
            self._trial.calls.append(call)
            if self._witness is not None:
                self._witness(self._request, call, body)

    def _described(self, bill: Call, purpose: Purpose, body: bytes) -> Call:
        """The call as this evaluation made it. A cached reply's bill is that of another."""
        origin = self._origin
        traces = self._trial.meter.traces
        if traces and (said := self._spelt_out(body)) != (safe := self._trial.meter.secrets.redact(said)):
            body = json.dumps({"message": {"content": safe}}).encode()  # its events cannot be masked one by one
        return Call(
            bill.provider,
            bill.model,
            bill.usage,
            bill.cost_usd,
            bill.started_at,
            bill.duration_s,
            purpose,
            bill.cached,
            role=origin.role,
            finish_reason=bill.finish_reason,
            output_limit=self._endpoint.output_limit,
            digest=keys.wording(self._request),
            site=origin.site,
            changes=origin.changes,
            request=self._request.body if traces else b"",
            reply=body if traces else b"",
        )

    def _spelt_out(self, body: bytes) -> str:
        """What a stream says in pieces, where that may be a secret. A model can repeat only one that it was given."""
        if not (self._endpoint.streamed and self._trial.meter.secrets.may_be_in(self._request.body)):
            return ""
        return str(answered(parsed_body(body)) or "")

    def _close(self, in_time: bool = False) -> None:
        if self._trial.open_calls.pop(self, False):  # only one thread can take it out
            if self._sent is not None:
                self._bill(final=False, seen=b"", ran_on=not self._dropped, in_time=in_time)
            self._metered.close()
            self._timeline.end(self._span)
            if self._observation is not None and self._billing is not None:
                self._billing.add_done_callback(self._observed)
            elif self._observation is not None:
                self._observed()

    def _observed(self, _: object = None) -> None:
        assert self._observation is not None
        self._observation(self._counted, self._reply_model, self._error)

    def _skip(self, skip: Skip, response: Whole | None = None) -> Whole:
        self._error = skip[1]
        if not self._trial.closed:
            self._trial.skip = self._trial.skip or skip
        return refusal(skip[1]) if response is None else last_word(response)

    def _purpose_now(self) -> Purpose:
        if not self._trial.closed or self._given_up():
            return self._purpose
        self._trial.meter.warn(_STRAY.format(model=self._endpoint.model))
        return "unattributed"

    def _given_up(self) -> bool:
        return self._trial.aborted and not self._spawned

    def _nested(self) -> bool:
        """Whether the agent has stopped reading a stream, perhaps to wait for this call."""
        if len(self._trial.open_calls) < 2:
            return False
        before = time.perf_counter() - _CHECK_S / 2
        return any((call.unread_since or before) < before for call in list(self._trial.open_calls))


def _content_type(body: bytes) -> str:
    """A trace keeps no headers. Bedrock's frames start with their length, in four bytes."""
    if body.startswith(b"\0"):
        return "application/vnd.amazon.eventstream"
    return "application/json" if body.lstrip().startswith((b"{", b"[")) else "text/event-stream"
