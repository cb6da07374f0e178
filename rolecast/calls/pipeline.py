"""The path of one LLM call: look it up, be admitted, send it, bill it, and hand the reply to the agent.

It is a generator that does no I/O. It yields what it needs done (effects.py), and a driver does that, blocking or not.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from hashlib import sha256

from rolecast.calls import keys, retry
from rolecast.calls.effects import (
    ENCODING,
    READ,
    Broken,
    Flow,
    Head,
    Pause,
    Send,
    Whole,
    answer_to,
    content_type_of,
    decoded,
    last_word,
    refusal,
    whole,
)
from rolecast.calls.health import Route
from rolecast.calls.limits import quota
from rolecast.calls.masking import masked_reply
from rolecast.calls.ports import (
    GIVEN_UP,
    LONGEST_CAUSE,
    OFFLINE,
    RENEWED,
    Caller,
    Later,
    Receipt,
    Setback,
    Skip,
    Target,
    Verdict,
)
from rolecast.calls.prompt_cache import LONG_PROMPT_TOKENS, EarlierTurn, Prompt, prompt_of
from rolecast.calls.retry import FailedAttempt
from rolecast.calls.trial import Observation, Origin, Trial, spawned, witness
from rolecast.core.calls import LONGEST_BODY, Call, Purpose, Reply, Usage
from rolecast.core.errors import RolecastError
from rolecast.identity.dates import steady_digest
from rolecast.providers import HttpRequest, ModelRequest, Reader
from rolecast.providers.faults import describe_error

_UNREAD_S = 0.5  # an agent that leaves a stream unread for this long may be waiting for another call
_STRAY = (
    "A thread or task outlived the evaluation that started it and called {model}. Such calls are in the spend as "
    "unattributed, but in no combination's cost. If it serves several evaluations, costs are mixed up: "
    "give each its own thread or task, or use a ThreadPoolExecutor."
)
_UNFINISHED = (
    "Some streams from {model} ended with no finish reason. They are scored as they came, and may have been cut short."
)
_THE_AGENTS = ("input", "request")  # verdicts on errors that the agent gets as they came
_LATE = "Code from an evaluation that had timed out or was cancelled went on to call {model}, and was refused."


class Exchange:
    """The state of one call, from its cache look-up to its bill. `locate` says on which thread its caller waits."""

    # What a call starts with. Most calls change few of these.
    unread_since: float | None = None
    _reader: Reader | None = None
    _quotas: tuple[quota.Quota, ...] | None = None  # of a response that the meter has not heard of
    _sent: tuple[float, float] | None = None  # Unix time and clock, while an attempt is open
    _handover: threading.Lock | None = None  # held while the agent has the stream; whoever releases it owns the call
    _abandoned = False
    _dropped = False  # the agent had the stream when the call ended
    _settled = False  # the meter has closed the call, and its bills are committed
    _observation: Observation | None = None
    _billing: Future[None] | None = None  # resolves once a distant meter's answer to the last bill is counted
    _counted: Call | None = None
    _usage: Usage | None = None  # as the provider gave it
    _prompt: Prompt | None = None
    _reply_model: str | None = None
    _error: str | None = None

    def __init__(
        self, trial: Trial, request: HttpRequest, endpoint: ModelRequest, origin: Origin, locate: Callable[[], Caller]
    ) -> None:
        self._trial = trial
        self._request = request
        self._endpoint = endpoint
        self._origin = origin
        self._locate = locate
        self._timeline = trial.timeline
        self._body = endpoint.body
        # These are read now, as a stream may be finished later and from elsewhere.
        self._purpose = trial.purpose
        self._spawned = spawned.get()
        self._witness = witness.get()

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
            answer = yield from self._start()
            if trial.offline:
                answer = self._as_it_was(answer if isinstance(answer, Reply) else None) or self._miss()
            if answer is None:
                result = yield from self._attempt()
                return (yield from self._retry(result)) if isinstance(result, FailedAttempt) else result
            return (yield from self._replay(answer)) if isinstance(answer, Reply) else self._skip(answer)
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
        trial, endpoint, meter = self._trial, self._endpoint, self._trial.meter
        for other in list(trial.open_calls):
            other.sweep()
        if self._spawned is not None:
            trial.threads.add(self._spawned)
        self._span = self._timeline.begin()
        address = self._address = _address_of(self._request, meter.addresses)
        if self._origin.asked is not None:  # the agent's own key is a secret too, though it is not sent
            _address_of(self._origin.asked, meter.addresses)
        # A short hash of what is asked, for which a server's new port or an SDK's new headers are no change.
        self._wording = sha256(address.path + self._request.body).hexdigest()[:16]
        self._earlier_turns = tuple(trial.prompts)
        input_tokens = endpoint.input_tokens
        if input_tokens >= LONG_PROMPT_TOKENS:
            self._read_prompt()
        self._target = Target(
            Route(address.host, endpoint.model, address.account),
            endpoint.provider,
            endpoint.alias,
            input_tokens,
            endpoint.output_limit,
            None if meter.assumed_output_tokens is None else endpoint.ceiling(meter.assumed_output_tokens),
            endpoint.cache_reads_exempt,
            address.credentials,
            trial.cell,
            self._origin.role,
            self._purpose,
            None if endpoint.stateful else self._cache_key(),
            trial.offline,
            self._prompt,
        )
        self._metered = meter.open(self._target)
        trial.open_calls[self] = True
        if trial.observer is not None:
            self._observation = trial.observer(endpoint, address.host, self._origin)

    def _cache_key(self) -> bytes:
        """Each time that an evaluation sends a request, and each repeat, is a sample of its own."""
        trial = self._trial
        digest = sha256(self._address.head + self._request.body).digest()
        times_sent = next(trial.sent[digest])
        sample = f"{times_sent}/{trial.repeat}" if trial.repeat else f"{times_sent}"  # stored keys have no repeat 0
        return sha256(digest + (f"{sample}@{trial.row}" if trial.row else sample).encode()).digest()

    def _read_prompt(self) -> None:
        """Only a combination's own calls are priced as production would pay for them."""
        trial = self._trial
        if trial.cell is not None and self._purpose == "agent":
            self._prompt = prompt_of(self._endpoint, trial.cell.point, self._timeline.run, self._earlier_turns)

    def _prompt_for(self, usage: Usage | None) -> Prompt | None:
        self._usage = usage
        if self._prompt is None and usage is not None and usage.cache_read_tokens:
            self._read_prompt()
        return self._prompt

    def _start(self) -> Flow[Reply | Skip | None]:
        """Wait until the cache has answered the call, or the meter has refused it, or it may be sent."""
        while not self._given_up():
            asked = self._metered.start(self._locate(), self._nested())
            answer = (yield from answer_to(asked)) if isinstance(asked, Future) else asked
            if not isinstance(answer, float):
                self._settled = isinstance(answer, Reply)
                return answer
            yield Pause(self._metered.woken(), answer)
        return GIVEN_UP

    def _replay(self, reply: Reply) -> Flow[Whole]:
        trial = self._trial
        yield Pause(None, 0)  # hits that are awaited together must be seen to overlap
        self._timeline.replay(self._span, reply.call.duration_s, reply.notes)
        if (purpose := self._purpose_now()) != "unattributed":
            self._reply_model = reply.notes.get("model")
            call = self._with_finish_reason(reply)
            if not trial.offline and (prompt := self._prompt_for(call.usage)):
                priced = trial.meter.in_production(self._target, prompt, call, reply.notes)
                call = (yield from answer_to(priced)) if isinstance(priced, Future) else priced
            self._count(call, purpose, reply.body, self._masked(reply.body), reply.notes.get("run", ""))
            if RENEWED not in reply.notes and trial.cell is not None and self._target.key is not None:
                trial.hits += ((self._address.host, self._target.key, reply.body),)
        length = ("content-length", str(len(reply.body)))
        return Whole(200, [*reply.headers, length], reply.body)

    def _with_finish_reason(self, reply: Reply) -> Call:
        """A cached reply's call, with its finish reason. Format 1 stored none, so it is then read from the reply."""
        if reply.call.finish_reason is not None:
            return reply.call
        headers = {name.lower(): value for name, value in reply.headers}
        reader = self._endpoint.reader(headers.get("content-type", ""), headers)
        reader.feed(reply.body)
        reader.close()
        return replace(reply.call, finish_reason=reader.finish_reason)

    def _as_it_was(self, cached: Reply | None) -> Reply | None:
        """For an offline rerun: the reply that the stored run got. The cache lacks it if the call was not cached."""
        trial, body = self._trial, self._request.body
        call = trial.earlier.get(self._wording)
        if (borrowed := trial.borrowed) is not None:
            cached = None
            if call := next((each for each in borrowed if each.role == self._origin.role), None):
                borrowed.remove(call)
        elif call is None and trial.earlier:  # a date or a time in the prompt is no change
            text = trial.meter.secrets.redact(body.decode(errors="replace"))
            call = trial.earlier.get(steady_digest(self._endpoint.model, text))
        if call is None or (cached and cached.body == call.reply):
            return cached
        return Reply((("content-type", content_type_of(call.reply)),), call.reply, call, {})

    def _miss(self) -> Skip:
        unsent = Call(self._target.provider, self._endpoint.model, None, None, time.time(), 0.0)
        self._trial.missed += (self._described(unsent, self._purpose, b""),)
        return OFFLINE

    def _retry(self, failure: FailedAttempt) -> Flow[Whole | None]:
        """Send the call again for as long as that may help."""
        retries = retry.Retries(self._trial.meter.max_retries)
        while True:
            if failure.verdict in _THE_AGENTS and not self._refuses_usage(failure.response):
                return failure.response
            self._timeline.discard(self._span)
            if failure.verdict in _THE_AGENTS:  # the server will not be asked for usage, which was not the agent's idea
                self._body = self._request.body
            elif failure.verdict == "stale" or (failure.verdict == "expired" and self._renew()):
                self._trial.rerun = True  # only the agent's own SDK can sign anew, or name another response
                return failure.response
            elif (delay_s := retries.delay_s(failure)) is None:
                self._metered.exhausted()
                return self._skip(("provider", failure.cause), failure.response)
            else:
                yield Pause(self._metered.woken(), delay_s)
            if isinstance(skip := (yield from self._start()), tuple):
                return self._skip(skip)
            if not isinstance(result := (yield from self._attempt()), FailedAttempt):
                return result
            failure = result

    def _refuses_usage(self, response: Whole | None) -> bool:
        """Whether an error is about the option that the meter added to ask a stream for its usage."""
        return response is not None and self._body != self._request.body and b"stream_options" in response.body

    def _renew(self) -> bool:
        """Have the cached replies fetched again that the provider may have forgotten. Returns whether there are any."""
        named = (self._endpoint.continues or "").encode()
        hits = [key for host, key, body in self._trial.hits if host == self._address.host and named in body]
        self._trial.meter.expire(hits)
        return bool(hits)

    def _attempt(self) -> Flow[Whole | FailedAttempt | None]:
        self._reader = self._error = self._quotas = None
        self._sent = time.time(), time.perf_counter()
        self._timeline.attempt(self._span)
        request = self._request
        head: Head | Broken = yield Send(request if self._body is request.body else replace(request, body=self._body))
        if isinstance(head, Broken):
            return self._broke(head)
        headers = {name.lower(): value for name, value in head.headers}
        quotas = () if quota.LIMIT_HEADERS.isdisjoint(headers) else quota.quotas(headers, time.time())
        if 200 <= head.status < 300:
            self._quotas = quotas
            return (yield from self._receive(head, headers))
        self._sent = None  # a refusal costs nothing, even if the call is cancelled while it is read
        chunks = []
        while isinstance(chunk := (yield READ), bytes):
            chunks.append(chunk)
        response = whole(head.status, head.headers, b"".join(chunks))
        failure = yield from self._judge(head.status, headers, response.body, quotas, response)
        self._release()
        return failure

    def _receive(self, head: Head, headers: dict[str, str]) -> Flow[Whole | FailedAttempt | None]:
        """Follow a 2xx response. The agent sees none of it before its first content, nor its end before the commit."""
        streamed = self._endpoint.streamed
        reader = self._reader = self._endpoint.reader(headers.get("content-type", ""), headers)
        if streamed:  # it may run for minutes, and the calls that follow need its quotas now
            self._metered.heard(head.status, self._quotas or ())
            self._quotas = None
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
        body = b"".join(chunks)
        kept = [pair for pair in head.headers if pair[0].lower() not in ENCODING]
        response = Whole(head.status, [*kept, ("content-length", str(len(body)))], body)
        broken = chunk if isinstance(chunk, Broken) and not reader.complete else None
        failure = None
        if (fault := reader.fault) is not None:
            self._quotas = None
            failure = yield from self._judge(fault.status, headers, fault.body, (), response)
        elif broken is not None and not shown:
            return self._broke(broken)
        elif broken is not None or (streamed and not reader.complete):
            failure = self._failure("transient", 0, "The response ended early.")
        if failure is None:
            if streamed and reader.finish_reason is None:
                self._trial.meter.warn(_UNFINISHED.format(model=self._endpoint.model))
            self._bill(final=True, seen=response.body, keep=response if reader.complete else None, last=True)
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
        if self._billing is not None:
            yield from answer_to(self._billing)
        if not self._settled and (committed := self._metered.close()) is not None:
            yield from answer_to(committed)
        self._settled = True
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
    ) -> Flow[FailedAttempt]:
        wait_s = quota.retry_after_s(headers, body, time.time())
        verdict = retry.judge(status, headers, body, wait_s)
        cause = describe_error(status, body)
        self._masked(body)  # an error may quote the request too
        heard = 400 if status == 429 and verdict != "throttled" else status  # such a 429 says nothing of the rate
        told = self._metered.heard(heard, quotas, wait_s)
        refusing_s = ((yield from answer_to(told)) or 0.0) if isinstance(told, Future) else told
        if verdict == "throttled" and refusing_s > retry.patience_s(self._trial.meter.max_retries):
            return self._failure("account", status, f"Every call was refused for {refusing_s:.0f} s. {cause}", response)
        return self._failure(verdict, status, cause, response, wait_s)

    def _broke(self, broken: Broken) -> FailedAttempt:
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
    ) -> FailedAttempt:
        """Tell the meter of a failed attempt."""
        named = f"{self._endpoint.model} at {self._address.host}: {cause}"
        self._error = cause = self._trial.meter.secrets.redact(named)[:LONGEST_CAUSE]
        # The other rejections are followed by another attempt, whose reply makes up for them.
        changed = self._origin.asked is not None and verdict == "request" and not self._refuses_usage(response)
        self._metered.failed(Setback(verdict, status, cause, changed))
        return FailedAttempt(verdict, cause, response, wait_s)

    def _hand_over(self, piece: Head | bytes) -> Flow[None]:
        self._timeline.end(self._span)
        self.unread_since = time.perf_counter()
        self._handover = self._handover or threading.Lock()
        self._handover.acquire()
        self._dropped = True
        yield piece
        if not self._take_back():
            raise RolecastError("This stream was left unread when its evaluation ended. Read it before returning.")
        self._dropped = False
        self._timeline.resume(self._span)

    def _take_back(self) -> bool:
        if self._handover is None:
            return False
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
        self,
        *,
        final: bool,
        seen: bytes | None,
        keep: Whole | None = None,
        ran_on: bool = False,
        in_time: bool = False,
        last: bool = False,
    ) -> None:
        """End the open attempt. It is part of the combination's cost only if the agent has `seen` its body."""
        assert self._sent is not None
        started_at, began = self._sent
        self._sent = None
        purpose = self._purpose if in_time else self._purpose_now()
        duration_s = time.perf_counter() - began
        receipt = Receipt(purpose, None, None, started_at, duration_s, final, ran_on, quotas=self._quotas, last=last)
        if (reader := self._reader) is not None:
            receipt.usage = reader.usage
            receipt.finish_reason = reader.finish_reason
            receipt.replied = seen is not None and self._error is None
            receipt.reply_model = self._reply_model = reader.model
            receipt.prompt = None if seen is None else self._prompt_for(reader.usage)
        headers = tuple([pair for pair in keep.headers if keys.is_worth_storing(pair[0])]) if keep else ()
        masked = self._masked(seen, headers) if seen else None
        if keep is not None and masked is None and keep.status == 200 and len(keep.body) <= LONGEST_BODY:
            notes = self._timeline.notes(self._span)
            if self._reply_model:
                notes["model"] = self._reply_model
            receipt.keep = headers, keep.body, notes
        self._take_bill(self._metered.bill(receipt), purpose, seen, masked)

    def _take_bill(
        self, billed: Later[tuple[Call | None, bool]], purpose: Purpose, seen: bytes | None, masked: bytes | None
    ) -> None:
        if isinstance(billed, Future):
            self._billing = counted = Future[None]()
            billed.add_done_callback(lambda done: self._take_bill(done.result(), purpose, seen, masked))
            billed.add_done_callback(lambda _: counted.set_result(None))
            return
        call, settled = billed
        self._settled |= settled
        if call is not None and seen is not None and purpose != "unattributed":
            self._count(call, purpose, seen, masked, self._timeline.run)

    def _masked(self, body: bytes, headers: tuple[tuple[str, str], ...] = ()) -> bytes | None:
        """What a trace may keep of a reply that holds a credential. It is `None` for any other reply."""
        secrets, endpoint = self._trial.meter.secrets, self._endpoint
        values = " ".join(dict(headers).values()).encode(errors="replace")
        # A stream may spell one out in pieces, but only if the model was given it, now or in a turn that is not seen.
        unseen_turns = endpoint.streamed and (endpoint.stateful or endpoint.continues)
        exchanged = b" ".join((self._request.body, body, values))
        if unseen_turns or any(clue(exchanged) for clue in secrets.clues):
            return masked_reply(secrets, endpoint, body, values)
        return None

    def _count(self, call: Call, purpose: Purpose, body: bytes, masked: bytes | None, paid_by: str) -> None:
        """Add the call to its evaluation's. `paid_by` names the run that sent it."""
        trial = self._trial
        self._counted = call = self._described(call, purpose, masked or body)
        trial.calls.append(call)
        if trial.lends:
            trial.replies += (replace(call, reply=masked or body),)
        if call.usage is not None and trial.cell is not None and purpose == "agent":
            blocks, request = (self._prompt.blocks, b"") if self._prompt else (None, self._request.body)
            trial.prompts += (EarlierTurn(call.model, blocks, request, call.usage, paid_by),)
        if self._witness is not None:
            self._witness(self._request, call, body)

    def _described(self, bill: Call, purpose: Purpose, body: bytes) -> Call:
        """The call as this evaluation made it. A cached reply's bill is that of another."""
        origin = self._origin
        traces = self._trial.meter.traces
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
            digest=self._wording,
            site=origin.site,
            changes=origin.changes,
            request=self._request.body if traces else b"",
            reply=body if traces else b"",
            paid_usd=bill.paid_usd,
        )

    def _close(self, in_time: bool = False) -> None:
        if self._trial.open_calls.pop(self, False):  # only one thread can take it out
            if self._sent is not None:
                self._bill(final=False, seen=b"", ran_on=not self._dropped, in_time=in_time)
            if not self._settled:
                self._metered.close()
            self._timeline.end(self._span)
            if self._observation is not None and self._billing is not None:
                self._billing.add_done_callback(self._observed)
            elif self._observation is not None:
                self._observed()

    def _observed(self, _: object = None) -> None:
        assert self._observation is not None
        call = self._counted
        if call is not None and call.paid_usd is not None and not call.cached:  # telemetry is of what really happened
            call = replace(call, usage=self._usage, cost_usd=call.paid_usd)
        self._observation(call, self._reply_model, self._error)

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
        before = time.perf_counter() - _UNREAD_S
        return any((call.unread_since or before) < before for call in list(self._trial.open_calls))


def _address_of(request: HttpRequest, addresses: keys.Addresses) -> keys.CallAddress:
    names = keys.telling_headers(tuple(request.headers))
    return addresses[request.method, request.url, names, tuple(map(request.headers.__getitem__, names))]
