"""Whose fault an error is. The messages follow providers' documentation and users' reports; none is from a live API."""

import json

import httpx
import openai
import pytest
from google import genai
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.providers.faults import describe_error, kind_of_error, never_a_score, stored_kind
from tests.calls.scripted import Scripted, respond


def error(message="", **fields):
    return {"error": {"message": message, **fields}}


def invalid(message, **fields):
    return error(message, type="invalid_request_error", **fields)


def google(status, message, *quotas):
    return error(message, status=status, details=[{"violations": [{"quotaId": quota} for quota in quotas]}])


NO_QUOTA = "You exceeded your current quota, please check your plan and billing details."
CASES = {
    "account": [
        (400, invalid("You have reached your specified API usage limits. You will regain access on 2027-01-01.")),
        (400, invalid("You have reached your specified workspace API usage limits.")),
        (400, invalid("Your credit balance is too low to access the Anthropic API.")),
        (400, invalid("This organization has been disabled.")),
        (400, invalid("Your organization must be verified to stream this model.", param="stream")),
        (400, invalid("Billing hard limit has been reached", code="billing_hard_limit_reached")),
        (400, error("Budget has been exceeded! Current cost: 10.2, Max budget: 10", type="budget_exceeded")),
        (400, error("Blocked.", code="blocked_api_access")),
        (400, google("FAILED_PRECONDITION", "User location is not supported for the API use.")),
        (400, google("INVALID_ARGUMENT", "API key expired. Please renew the API key.")),
        (400, {"code": "Client specified an invalid argument", "error": "Incorrect API key provided: xa***"}),
        (401, {}),
        (402, error("Insufficient Balance")),
        (403, error("Key limit exceeded (total limit).", code=403)),
        (403, {"code": "The caller does not have permission", "error": "Your team has used all available credits."}),
        (403, error("Country, region, or territory not supported", code="unsupported_country_region_territory")),
        (403, error("Some words that no provider has used yet.")),
        (429, error(NO_QUOTA, code="insufficient_quota")),
        (429, error(NO_QUOTA)),
        (429, error("Stop.", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"})),
        (429, google("RESOURCE_EXHAUSTED", NO_QUOTA, "RequestsPerMinutePerProject", "RequestsPerDayPerProject")),
        (429, google("RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap.")),
        (429, error("Insufficient balance or no resource package. Please recharge.", code="1113")),
        (429, error("Rate limit exceeded: free-models-per-day.")),
    ],
    "candidate": [
        (404, invalid("The model `x` does not exist or you do not have access to it.", code="model_not_found")),
        (404, error("model: claude-x", type="not_found_error")),
        (404, {"error": 'model "x" not found, try pulling it first'}),
        (404, {}),
        (400, invalid("The model `x` has been decommissioned.", code="model_decommissioned")),
        (400, error("acme/x is not a valid model ID", code=400)),
        (400, {"message": "The provided model identifier is invalid."}),
        (400, invalid("Model Not Exist")),
        (410, error("Gone.")),
    ],
    "request": [
        (400, invalid("Unsupported parameter: 'max_tokens' is not supported with this model.", param="max_tokens")),
        (400, invalid("`temperature` is deprecated for this model.")),
        (400, invalid("`max_tokens` must be greater than `thinking.budget_tokens`, which it does not exceed.")),
        (400, invalid("The thinking budget exceeds what this model allows.")),
        (400, invalid("Invalid schema for function 'credit_balance': 'required' is missing.")),
        (400, invalid("Invalid value: 'my credit balance is too low'. Supported values are: 'user'.", param="role")),
        (404, error("No endpoints found that support tool use.", code=404)),
        (422, {"detail": [{"type": "missing", "input": {"type": "billing", "message": "out of credits"}}]}),
        (400, {}),
    ],
    "input": [
        (400, invalid("Too much.", code="context_length_exceeded")),
        (400, invalid("prompt is too long: 210000 tokens > 200000 maximum")),
        (400, {"message": "This model's maximum context length is 4096 tokens. However, you requested 5000."}),
        (400, google("INVALID_ARGUMENT", "The input token count (2000000) exceeds the maximum allowed.")),
        (400, error("Filtered.", code="content_filter", innererror={"code": "ResponsibleAIPolicyViolation"})),
        (400, invalid("Output blocked by content filtering policy")),
        (400, invalid("Unreadable.", code="image_parse_error")),
        (400, error("Provider returned error", metadata={"raw": json.dumps(invalid("prompt is too long"))})),
        (403, error('x requires moderation on OpenRouter. Your input was flagged for "violence".', code=403)),
        (413, {}),
        (429, error("Request too large for gpt-4o on tokens per min (TPM)", code="rate_limit_exceeded")),
    ],
    "throttled": [
        (429, {}),
        (429, error("Rate limit reached on requests per min. Add a payment method at /account/billing, as required.")),
        (429, error("This would exceed your organization's rate limit. See usage limits.", type="rate_limit_error")),
        (429, google("RESOURCE_EXHAUSTED", NO_QUOTA, "GenerateRequestsPerMinutePerProject")),
        (429, google("RESOURCE_EXHAUSTED", NO_QUOTA)),
        (429, google("RESOURCE_EXHAUSTED", "Resource has been exhausted (e.g. check quota).")),
    ],
    "transient": [
        *[(status, {}) for status in (408, 409, 498, 500, 503, 529)],
        (500, error("The billing service is out of credits for your input, which is too long.")),
        (424, {"message": "Failed.", "type": "ModelStreamErrorException"}),
    ],
    "expired": [
        (400, invalid("Previous response with id 'resp_1' not found.", code="previous_response_not_found")),
        (404, invalid("Item with id 'rs_1' not found.")),
        (403, google("PERMISSION_DENIED", "CachedContent not found (or permission denied)")),
    ],
    "stale": [(403, {"message": "Signature expired: 20260101T000000Z is now earlier than 20260101T000500Z"})],
}
ROWS = [(kind, status, body) for kind, cases in CASES.items() for status, body in cases]


@pytest.mark.parametrize(("kind", "status", "body"), ROWS)
def test_an_error_is_told_by_its_codes_then_its_status_then_its_words(kind, status, body):
    assert kind_of_error(status, {}, json.dumps(body).encode()) == kind
    assert kind_of_error(status, {}, json.dumps([body]).encode()) == kind  # as Gemini wraps it in a stream


@pytest.mark.parametrize(
    ("status", "name", "kind"),
    [
        (424, "ModelStreamErrorException", "transient"),
        (424, "ModelErrorException", "request"),
        (400, "ServiceQuotaExceededException", "account"),
        (403, "AccessDeniedException", "account"),
        (404, "ResourceNotFoundException", "candidate"),
        (429, "ThrottlingException", "throttled"),
    ],
)
def test_bedrock_names_its_errors_in_a_header(status, name, kind):
    assert (
        kind_of_error(status, {"x-amzn-errortype": f"{name}:http://internal.amazon.com/"}, b'{"message": "No."}')
        == kind
    )
    assert stored_kind(f"botocore.{name}: An error occurred ({name}) when calling the Converse operation: No.") == kind


def test_an_offer_to_wait_makes_a_refusal_for_money_passing():
    assert [kind_of_error(402, {}, b"", wait_s) for wait_s in (None, 1)] == ["account", "transient"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(100, 599), st.binary(max_size=60) | st.sampled_from([b"[" * 9000, b'{"error":' * 900, b"[[1]]"]))
def test_any_body_has_a_kind_and_a_line(status, body):
    assert kind_of_error(status, {}, body) in CASES
    assert describe_error(status, body).startswith(f"HTTP {status}") and "\n" not in describe_error(status, body)


def test_an_error_is_described_in_the_words_of_the_provider_behind_a_router():
    routed = error("Provider returned error", metadata={"raw": json.dumps(error("No such\nmodel.", code="gone"))})
    assert describe_error(400, json.dumps(routed).encode()) == "HTTP 400: No such model. (gone)"


def raised(call):
    """As an evaluation stores it."""
    with pytest.raises(Exception) as caught:
        call()
    return f"{caught.type.__module__}.{caught.type.__name__}: {caught.value}"[:1000]


def test_the_text_of_an_sdks_exception_has_the_kind_of_its_response():
    # The SDK's text has only the message, so errors that a code alone explains are beyond it.
    mute = {"", "Blocked.", "Stop.", "Too much.", "Filtered.", "Unreadable.", "Failed.", "Provider returned error"}
    now = {}
    ask = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    with Scripted(lambda model, prompt, n: respond(now["status"], now["body"])) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        for kind, now["status"], now["body"] in ROWS:
            text = raised(lambda: client.chat.completions.create(**ask))
            if text.partition(" - ")[2] not in mute:
                assert never_a_score(text) == (kind not in ("request", "input")), text
                assert stored_kind(text) == kind or NO_QUOTA in text, text


def test_each_client_words_a_refusal_in_its_own_way():
    body = error("Key limit exceeded", code=403, status="PERMISSION_DENIED")
    transport = httpx.MockTransport(lambda request: httpx.Response(403, json=body))
    plain = httpx.Client(transport=transport, base_url="http://127.0.0.1")
    texts = [
        raised(lambda: plain.post("/v1/chat/completions").raise_for_status()),
        raised(lambda: genai.errors.APIError.raise_error(403, body, None)),
        f"anthropic.PermissionDeniedError: Error code: 403 - {body}",
        "litellm.exceptions.BadRequestError: litellm.BadRequestError: AnthropicException - usage limits reached",
        "pydantic_ai.exceptions.ModelHTTPError: status_code: 404, model_name: x, body: {}",
        "CommandError: node exited with status 1. PermissionDeniedError: 403 Key limit exceeded",
    ]
    assert all(map(never_a_score, texts))
    own = [
        raised(lambda: plain.post("/orders").raise_for_status()),
        "FileNotFoundError: 404 is no file",
        "ValueError: the credit balance is too low",
        "botocore.errorfactory.AccessDenied: An error occurred (AccessDenied) when calling the GetObject operation",
    ]
    assert [stored_kind(text) for text in own] == [None] * 4
