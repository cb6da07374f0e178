"""Whose fault a provider's error is. One rule serves live responses and the text of errors that a store holds.

The error's own codes decide first, then its status. Its message counts only where a status has several meanings,
since messages change, advertise plans and quote the input.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from rolecast.providers.fields import mapping, parse, text

Kind = Literal["throttled", "transient", "stale", "expired", "account", "candidate", "request", "input"]
"""
- `throttled`, `transient`: the same request may work later.
- `stale`: its signature has expired, and only its SDK can make another.
- `expired`: the server no longer has the state that it names, such as an earlier response.
- `account`: the key, quota, spending limit, access, region or billing.
- `candidate`: there is no such model here.
- `request`: something else in it, such as a parameter. One error cannot tell whose fault that is: it is the
  candidate's if it comes on every input, and otherwise the input's.
- `input`: this input is too long, filtered or unreadable. That is the combination's own failure.
"""

# Each is matched against a code in lower case with no separators, so one word covers every provider's spelling.
_CODES: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("expired", re.compile("previous(response|message|interaction)|(container|thread|conversation)(expired|notfound)")),
    (
        "account",
        re.compile(
            "insufficient(user)?(quota|credit|balance|fund)|billing|spendlimit|budgetexceeded|arrearage|payment|perday"
            "|servicequota|currentquota|usagelimit|apikey|authentication|unrecognizedclient|expiredtoken|residency"
            "|unsupportedcountry|blockedapi|(account|organization)(deactivated|suspended|restricted)|termsrequired"
            "|inferencegeo|cmek(notapproved|keydisabled|keynetworkblocked)|onhold|parentorganization|organizationtype"
            r"|(organization|workspace)\w+disabled|keycreatornotmember"
        ),
    ),
    (
        "input",
        re.compile(
            "context(length|size|window)|too(large|long)|abovemax|contentfilter|moderation|policyviolation|guardrail"
            "|(bio|cyber|content)policy|invalidprompt|datainspection|image|toolusefailed|jsonvalidatefailed"
            "|valueslimit"
        ),
    ),
    (
        "candidate",
        re.compile(
            "(model|deployment)(notfound|notavailable|notsupported|decommissioned|deprecated|retired)"
            "|(unknown|invalid|unsupported|unavailable)model$"
        ),
    ),
    ("transient", re.compile("modelstreamerror|overloaded")),
)
# What an error inside a 200 stands for. Any other is the server's own failure.
_STATUSES = (
    (429, re.compile("ratelimit|throttl|quota|exhausted|toomanyrequests")),
    (529, re.compile("overloaded")),
    (503, re.compile("unavailable")),
    (408, re.compile("timeout|deadline")),
    (402, re.compile("billing|spendlimit")),
    (401, re.compile("authenticat|invalidapikey")),
    (403, re.compile("permission|accessdenied|residency")),
    (404, re.compile("notfound")),
    (424, re.compile("modelerror")),
    (400, re.compile("invalid|validation|badrequest|unsupported|precondition|unprocessable|policy")),
)
_TRANSIENT = (408, 409, 425, 498, 499)  # 498 is Groq's flex tier at capacity, and 499 a call that Google cancelled
_MESSAGE_CHARS = 400  # a cause comes first, and quoted input after it
_QUOTED = re.compile(r"(?<!\w)'[^']*'(?!\w)")  # a value from the request


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def _near(subject: str, complaint: str) -> str:
    """Both in one sentence, in either order."""
    gap = r"(?:(?!\. )[^\n]){0,80}?"
    return rf"\b(?:{subject}){gap}\b(?:{complaint})|\b(?:{complaint}){gap}\b(?:{subject})"


_OUT_OF_MONEY = _any(
    _near(
        r"credits?\b|balance\b|funds|(?<!thinking )(?<!token )budget\b"
        r"|(?:spend(?:ing)?|usage|billing|monthly|key|hard) (?:limit|cap|quota)",
        r"insufficient|too low|not enough|no more|(?:run |ran )?out of"
        r"|exceed|reach|exhaust|deplet|used (?:all|up)|hit\b",
    ),
    _near("account|organi[sz]ation|project|workspace|subscription", "suspend|disabled|deactivat|past due|overdue"),
    _near("billing|payment", "not (?:active|enabled)|disabled|enable|required"),
)
_NO_ACCESS = _any(
    _near(r"api[ _-]?key|credentials|security token", "invalid|not valid|incorrect|expired|revoked|missing|leaked"),
    _near("location|country|countries|territory|your region", "not (?:supported|available|allowed)|unsupported"),
    _near("organi[sz]ation|account", "must be verified|not authori[sz]ed|not have access|no access"),
    r"you (?:do not|don't) have access",
    _near("quota", "exceed|exhaust|insufficient|no more|out of"),
)
_BY_RATE = _any(r"per[ -]?(?:min|sec)|\b[RT]PM\b|rate.?limit|too many requests|(?:try again|retry) (?:in|after)")
_LONG_QUOTA = _any(r"per[ -](?:day|month)|daily|monthly")
_OF_THE_INPUT = _any(
    _near("prompt|input|request|message|context|image|file", "too (?:long|large|big)"),
    _near("context[ _](?:length|window|size|limit)|input token|prompt length", "exceed|maximum|longer"),
    "flagged|moderation|guardrail|content (?:management |filtering )?(?:policy|filter)|safety (?:system|check)",
    "violates? (?:our |the )?usage|prompt injection",
)
# These are worded and coded like an input that is too long, but they name something that is not the prompt.
_PARAMETER = r"(?:tools|functions|tool_calls|stop|metadata|name|description|id|call_id|tool_call_id|user|max_\w+)"
_OF_A_PARAMETER = _any(
    rf"^Invalid '(?:[\w\[\].]*\.)?{_PARAMETER}'",
    r"^[`']?max_(?:completion_|output_)?tokens[`']?(?::| is too| must)",
    r"\b(?:schema|grammar|tool(?:'s)? (?:name|description)|function name)s? (?:is |are )?too (?:long|large|complex)",
)
_GONE = _any(
    _near(
        r"previous[ _](?:response|message|interaction)|(?:response|item) with id|cached ?content|container\b|thread\b"
        r"|conversation with id|interaction\b",
        "not found|expired|no longer|not exist",
    )
)
_NO_MODEL = _any(
    _near(
        r"model\b",
        r"not found|not exist|no such|not a valid|decommissioned|retired"
        r"|end of (?:its )?life|no longer (?:available|s)",
    ),
    r"(?:invalid|unknown|unsupported) model|model (?:identifier|id|name) is invalid",
    "not a chat model|on-demand throughput",
)
_NOT_THE_MODEL = _any(r"\bfile\b|endpoints found that (?:support|can handle)")  # what else a 404 or a 403 can be about


def kind_of(status: int, codes: Iterable[str], message: str, *, may_wait: bool = False) -> Kind:
    """`codes` are the error's identifiers, such as its type. With `may_wait`, the provider said when to try again.

    A redirect is no refusal. It counts as `input`, which is passed to the agent as it came.
    """
    if status < 400:
        return "input"
    words = _words(codes)
    if status in (400, 422) and _OF_A_PARAMETER.search(message[:_MESSAGE_CHARS]):
        return "request"
    message = _QUOTED.sub(" ", message[:_MESSAGE_CHARS])
    if status in (400, 403) and "Signature expired" in message:
        return "stale"
    if status == 402:  # OpenRouter asks for a wait while calls in flight hold the credit
        return "transient" if may_wait else "account"
    if status in (401, 407, 451):
        return "account"
    for kind, pattern in _CODES:
        if any(map(pattern.search, words)):
            return kind
    if status >= 500 or status in _TRANSIENT:
        return "transient"
    if status == 429:
        return _too_many(words, message, may_wait)
    if status == 413 or _OF_THE_INPUT.search(message):
        return "input"
    if _GONE.search(message):
        return "expired"
    if status in (403, 404, 405, 410):
        return "request" if _NOT_THE_MODEL.search(message) else "account" if status == 403 else "candidate"
    if status == 424 and re.search("try (your request )?again|retry", message, re.IGNORECASE):
        return "transient"
    if _OUT_OF_MONEY.search(message) or _NO_ACCESS.search(message):
        return "account"
    return "candidate" if _NO_MODEL.search(message) else "request"


def _too_many(words: list[str], message: str, may_wait: bool) -> Kind:
    """Messages about a rate speak of quotas and billing too, so a 429 is the account's only if nothing says wait."""
    if "Request too large" in message:  # larger than a whole minute's tokens, so it never fits
        return "input"
    if may_wait or any("perminute" in word for word in words):
        return "throttled"
    if _BY_RATE.search(message):
        return "account" if re.search("per-day", message) else "throttled"
    # Google says "exceeded your current quota" of a minute's quota too.
    no_quota = "current quota" in message and "resourceexhausted" not in words
    return "account" if no_quota or _OUT_OF_MONEY.search(message) or _LONG_QUOTA.search(message) else "throttled"


def status_of(codes: Iterable[str]) -> int:
    """The status that an error stands for, if it came with none."""
    words = _words(codes)
    for status, pattern in _STATUSES:
        if any(map(pattern.search, words)):
            return status
    known = (kind for kind, pattern in _CODES if any(map(pattern.search, words)))
    return 500 if next(known, "transient") == "transient" else 400


def _words(codes: Iterable[str]) -> list[str]:
    return [re.sub("[^a-z0-9]", "", code.lower()) for code in codes if " " not in code]  # xAI's codes are sentences


_LONGEST_BODY = 16_384
_CODE_FIELDS = ("code", "type", "status", "reason", "error_code", "error_type", "quotaId", "__type")
_MESSAGE_FIELDS = ("message", "Message", "error", "detail", "msg", "raw")
# Only these lead further in. Others, such as a validation error's `input`, quote the request.
_INNER_FIELDS = ("error", "details", "violations", "innererror", "inner_error", "metadata", "detail", "raw")


def kind_of_error(status: int, headers: Mapping[str, str], body: bytes, retry_after_s: float | None = None) -> Kind:
    """The kind of an error response, or of a `Fault` inside a 200. Header names are in lower case."""
    codes = [headers.get("x-amzn-errortype", "").partition(":")[0]]
    errors = list(_objects(parse(body[:_LONGEST_BODY])))
    messages = []
    for error in errors:
        codes += [code for name in _CODE_FIELDS if (code := text(error.get(name)))]
        messages += [message for name in _MESSAGE_FIELDS if (message := text(error.get(name)))]
    message = "\n".join(messages) if errors else body[:_LONGEST_BODY].decode(errors="replace")
    return kind_of(status, codes, message, may_wait=retry_after_s is not None)


def describe_error(status: int, body: bytes) -> str:
    """An error in one line. It is not cut short here, since half a credential could no longer be redacted."""
    said = body[:_LONGEST_BODY].decode(errors="replace")
    for error in _objects(parse(body[:_LONGEST_BODY])):
        if message := text(error.get("raw")) or text(error.get("message")) or text(error.get("error")):
            code = text(error.get("code")) or text(error.get("type"))
            said = f"{message} ({code})" if code and code != "error" else message
            # A router's own message says only that another provider failed, whose words are further in.
            if "raw" not in error and "raw" not in mapping(error.get("metadata")):
                break
    return f"HTTP {status}: {' '.join(said.split())}".rstrip(": ")


def _objects(value: object, depth: int = 6) -> Iterator[dict[str, object]]:
    """An error's objects, outermost first. OpenRouter passes on the provider's own as text."""
    if isinstance(value, str) and value.startswith("{"):
        value = parse(value.encode(errors="replace"))
    for item in value if isinstance(value, list) else [value]:
        if depth and (error := mapping(item)):
            yield error
            for name in _INNER_FIELDS:
                yield from _objects(error.get(name), depth - 1)


# How each client words a provider's status. A plain HTTP client's error counts only with a provider's path in it,
# since an agent's tools raise the same.
_PATH = r"(?=.*(?:/completions|/responses|/v1/messages|/embeddings|enerateContent|/converse|/api/(?:chat|generate))\b)"
_STATUS_IN_TEXT = re.compile(
    r"Error code: (\d{3})\b"  # openai, anthropic and their like
    r"|genai\.errors\.\w+: (\d{3}) |\b(\d{3}) [A-Z_]{7,}\. \{"
    r"|status_code: (\d{3}), model_name"  # pydantic-ai
    r"|ollama\S*ResponseError: .*\(status code: (\d{3})\)"
    r"|RolecastError: .*?HTTP (\d{3})\b"
    r"|\b(?:BadRequest|PermissionDenied|NotFound|Authentication|RateLimit|API)Error: (\d{3}) "  # the SDKs for Node
    rf"|(?:error '|HTTPError: |ClientResponseError: )(\d{{3}})\b{_PATH}"
)
_NAME_IN_TEXT = re.compile(
    r"An error occurred \((\w+)\) when calling the (?:Converse|InvokeModel)|\blitellm\.(?:exceptions\.)?(\w+Error)\b"
    r"|\b(?:openai|anthropic)\.(API(?:Status)?Error): "  # inside a stream
)
_CODE_IN_TEXT = re.compile(r"""["'](?:code|type|status|reason|error_code|quotaId)["']: ?["']([\w.-]+)["']""")
_MESSAGE_IN_TEXT = re.compile(r"""["'](?:message|error)["']: ?(?:"((?:\\.|[^"])*)|'((?:\\.|[^'])*))""")


def stored_kind(error: str) -> Kind | None:
    """The kind of a provider's error from the text of the exception that an agent raised, or `None` if it is none."""
    codes = _CODE_IN_TEXT.findall(error)
    if found := _STATUS_IN_TEXT.search(error):
        status = int(found[found.lastindex or 0])
    elif found := _NAME_IN_TEXT.search(error):
        codes.append(found[found.lastindex or 0])
        # An error in a stream that names no type may be a refusal of the input as well as the server's failure.
        status = 400 if len(codes) == 1 and codes[0].startswith("API") else status_of(codes)
    else:
        return None
    messages = [double or single for double, single in _MESSAGE_IN_TEXT.findall(error)]
    return kind_of(status, codes, "\n".join(messages) or error[found.start() :])


def never_a_score(error: str) -> bool:
    """Whether a stored failure says nothing about the model's quality.

    For a rejected `request` that cannot be told here, since it depends on the candidate's other rows.
    """
    return stored_kind(error) not in (None, "request", "input")
