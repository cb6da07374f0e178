import pytest

from rolecast.providers.faults import kind_of, stored_kind


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "inference_geo_required", "account"),
        (400, "cmek_not_approved", "account"),
        (400, "organization_on_hold", "account"),
        (400, "parent_organization_required", "account"),
        (403, "organization_media_urls_disabled", "account"),
        (503, "cmek_key_unreachable", "transient"),
        (429, "ramp_limit_exceeded", "throttled"),
        (400, "request_json_values_limit_exceeded", "input"),
    ],
)
def test_anthropics_own_codes_decide_whatever_the_message_says(status, code, kind):
    assert kind_of(status, ["invalid_request_error", code], "No.") == kind
    error = {"type": "invalid_request_error", "message": "No.", "details": {"error_code": code}}
    assert stored_kind(f"Error code: {status} - {{'error': {error}}}") == kind


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        ("string_above_max_length", "Invalid 'messages[1].content': string too long.", "input"),
        ("string_above_max_length", "Invalid 'input[2].output': string too long.", "input"),
        ("context_length_exceeded", "This model's maximum context length is 8192 tokens.", "input"),
        ("", "prompt is too long: 250000 tokens > 200000 maximum", "input"),
        ("", "input length and `max_tokens` exceed context limit: 199000 + 8192 > 200000", "input"),
        ("string_above_max_length", "Invalid 'tools[0].function.name': string too long.", "request"),
        ("string_above_max_length", "Invalid 'tools[0].description': string too long.", "request"),
        ("string_above_max_length", "Invalid 'messages[1].tool_calls[0].id': string too long.", "request"),
        ("array_above_max_length", "Invalid 'tools': array too long.", "request"),
        ("integer_above_max_value", "Invalid 'max_tokens': integer above maximum value.", "request"),
        ("", "max_tokens is too large: 20000. This model supports at most 4096 completion tokens.", "request"),
        ("", "The compiled grammar is too large for this request.", "request"),
    ],
)
def test_only_a_prompt_that_is_too_long_is_the_inputs_fault(code, message, kind):
    assert kind_of(400, [code], message) == kind
