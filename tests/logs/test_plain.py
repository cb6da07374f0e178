"""Logs with no tracing service behind them, and files that are no logs."""

import gzip
import json

import httpx
import pytest

from rolecast import ConfigError, load_dataset, load_inputs
from rolecast.logs import files
from rolecast.logs.loading import load_log
from rolecast.logs.survey import survey
from tests import wire_server
from tests.logs import shop


def user(text):
    return {"role": "user", "content": text}


CHAT = [user("Hi"), shop.saying("Hello"), user("Capital?"), shop.saying("Paris")]


def test_each_of_the_models_turns_in_a_whole_conversation_is_a_call(write):
    [run] = load_log(write([{"model": "m", "messages": CHAT, "status": "failed", "metadata": {"lang": "en"}}]))
    assert [(len(call.request.turns), call.reply.text) for call in run.calls] == [(1, "Hello"), (3, "Paris")]
    assert (run.input, run.output, run.tags) == ("Hi", "Paris", {"lang": "en"})


def test_sharegpt_gives_inputs_without_their_answers_and_needs_todays_model_named(write):
    turns = [("system", "Be brief."), ("human", "Capital?"), ("gpt", "Paris")]
    path = write([{"id": 1, "conversations": [{"from": who, "value": text} for who, text in turns]}])
    assert load_inputs(path) == ["Capital?"] and load_dataset(path) == [("Capital?", "Paris")]
    with pytest.raises(ConfigError, match="does not say which model"):
        survey(load_log(path))
    assert [rule.model for rule in survey(load_log(path, model="m")).roles.values()] == ["m"]


def test_sharegpts_tool_calls_are_paired_with_their_results(write):
    call = json.dumps({"name": "look_up", "arguments": {"order": 7}})
    turns = [("human", "Order 7?"), ("function_call", call), ("observation", "sent"), ("gpt", "It was sent.")]
    tools = json.dumps([shop.TOOLS[0]["function"]])
    [run] = load_log(write([{"conversations": [{"from": w, "value": v} for w, v in turns], "tools": tools}]))
    asked, result = run.calls[1].request.turns[1:]
    assert run.missing is None and asked.calls[0].parsed() == {"order": 7}
    assert result.results[0].call_id == asked.calls[0].id


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("logger", ["plain", "litellm"])
def test_requests_with_no_run_id_are_linked_to_the_conversation_that_they_continue(write, logger, newest_first):
    records = [record | {"run": None} for record in shop.recorded(4) if "tools" in record["request"]]
    records.sort(key=lambda record: len(record["request"]["messages"]), reverse=newest_first)  # four at once
    for number, record in enumerate(records if logger == "litellm" else ()):
        record |= {"proxy_server_request": record["request"], "session_id": f"{number}", "startTime": record["time"]}
    assert [(run.input, len(run.calls)) for run in load_log(write(records))] == [
        (shop.ticket(number), 2 + number % 2) for number in range(1, 5)
    ]


def test_the_growing_history_of_a_log_with_no_responses_gives_each_call_once(write):
    history = [*CHAT, user("Thanks")]
    [run] = load_log(write({"model": "m", "messages": history[:end]} for end in (1, 3, 5)))
    assert [call.reply and call.reply.text for call in run.calls] == ["Hello", "Paris", None]


def test_a_whole_conversation_may_end_with_the_users_goodbye(write):
    [run] = load_log(write([{"model": "m", "messages": [*CHAT, user("Thanks")]}]))
    assert [call.reply.text for call in run.calls] == ["Hello", "Paris"]


@pytest.mark.parametrize("key", ["result", "answer", None])
def test_requests_whose_responses_are_not_found_keep_their_last_call(write, key):
    records = [{"run": each["run"], "request": each["request"], key: each["response"]} for each in shop.recorded(2)]
    assert [len(run.calls) for run in load_log(write(records))] == [4, 3]


@pytest.mark.parametrize("reply", [[], [shop.saying("Rome")]])
def test_the_examples_of_a_few_shot_prompt_are_no_calls(write, reply):
    runs = load_log(write({"model": "m", "messages": [*CHAT, user(f"Q{n}"), *reply]} for n in range(6)))
    assert [[call.request.turns[-1].text for call in run.calls] for run in runs] == [[f"Q{n}"] for n in range(6)]


def test_a_line_of_a_batch_file_is_one_call_whatever_its_history(write):
    [run] = load_log(write([{"custom_id": "1", "body": {"model": "m", "messages": CHAT[:3]}}]))
    assert [(len(call.request.turns), call.reply) for call in run.calls] == [(3, None)]


def test_a_conversation_that_is_repeated_whole_keeps_its_calls(write):
    assert [len(run.calls) for run in load_log(write([{"model": "m", "messages": CHAT}] * 6))] == [2] * 6


@pytest.mark.parametrize("time", [None, 1_700_000_000, "01/02/2027 10:00"])
def test_a_log_that_is_newest_first_is_put_in_order_with_no_usable_time(write, time):
    runs = load_log(write(record | {"time": time} for record in reversed(shop.recorded(2))))
    assert {(run.input, run.output) for run in runs} == {
        (run.input, run.output) for run in load_log(write(shop.recorded(2)))
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("url", "request_", "provider"),
    [
        ("https://api.openai.com/v1/chat/completions", {"model": "m", "messages": [user("Hi")]}, "openai"),
        ("https://api.openai.com/v1/responses", {"model": "m", "input": "Hi"}, "openai"),
        (
            "https://api.anthropic.com/v1/messages",
            {"model": "m", "messages": [user("Hi")], "max_tokens": 9},
            "anthropic",
        ),
        (
            "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
            {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
            "gemini",
        ),
    ],
)
def test_what_serve_records_is_read_in_every_providers_format(write, url, request_, provider, stream):
    if stream:
        url = url.replace(":generate", ":streamGenerate")
        request_ = request_ | ({} if provider == "gemini" else {"stream": True})
    with wire_server.ProviderServer() as server:
        answered = httpx.post(f"{server.url}/{url.split('/', 3)[3]}?alt=sse", json=request_)
    line = {"run": None, "time": 1.7e9, "url": url, "request": request_, "status": 200, "latency_s": 0.25}
    failed = line | {"run": "r", "status": 429, "response": {"error": {"message": "Slow down."}}}
    [run] = load_log(write([failed, line | {"run": "r", "response": answered.text if stream else answered.json()}]))
    [call] = run.calls
    assert (run.input, run.missing, call.model, call.provider, call.latency_s) == ("Hi", None, "m", provider, 0.25)
    assert run.output and run.output.split()[0] in answered.text and "data:" not in run.output


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "mcp", "server_label": "bank", "server_url": "https://bank.example"}]}, "would run it"),
    ],
)
def test_a_call_that_needs_the_providers_state_or_tools_is_never_replayed(write, more, reason):
    [run] = load_log(write([{"request": {"model": "m", "input": "Hi", **more}, "response": shop.saying("Hello")}]))
    assert reason in run.missing


def test_a_growing_history_that_ends_with_each_reply_gives_each_call_once(write):
    [run] = load_log(write({"model": "m", "messages": CHAT[:end]} for end in (2, 4)))
    assert [call.reply.text for call in run.calls] == ["Hello", "Paris"]


def test_conversations_that_open_alike_stay_apart(write):
    opening = {"model": "m", "messages": CHAT[:1], "response": CHAT[1]}
    later = {"model": "m", "messages": CHAT[:3], "response": CHAT[3]}
    assert sorted(len(run.calls) for run in load_log(write([opening] * 3 + [later] * 2))) == [1, 2, 2]


def test_a_character_that_straddles_the_part_from_which_the_encoding_is_told_reads_right(tmp_path):
    for padding in range(3):
        text = "x" * padding + "注文はどこですか" * 4000
        (tmp_path / "log").write_bytes(json.dumps({"messages": [user(text)]}, ensure_ascii=False).encode())
        assert load_log(tmp_path / "log")[0].input == text


def test_a_line_that_was_cut_off_is_counted(write):
    path = write(shop.recorded(3))
    path.write_text(path.read_text() + '{"run": "ticket-4", "request": {"mod')
    assert load_log(path).warnings[0].startswith("1 of 4 runs cannot be replayed. Their lines in the log are not valid")


def test_the_cost_by_role_comes_from_the_logged_tokens(write):
    facts = survey(load_log(write(shop.recorded(4))), shop.PRICES).to_dict()
    call_usd = (1000 * 5 + 100 * 20) / 1e6
    assert [role["cost_usd"] for role in facts["roles"].values()] == pytest.approx([call_usd, 2.5 * call_usd])
    assert facts["cost_usd"] == pytest.approx(3.5 * call_usd) and not facts["tokens_estimated"]


def test_a_role_that_one_run_in_hundreds_reaches_is_found(write):
    rare = {"model": shop.TODAY, "messages": [{"role": "system", "content": "Escalate to legal."}, user("I will sue")]}
    records = [*shop.recorded(300), {"run": "ticket-7", "request": rare, "response": shop.saying("Noted.")}]
    assert sorted(map(len, survey(load_log(write(records))).roles.calls.values())) == [1, 300, 750]


@pytest.mark.parametrize("load", [load_log, load_inputs])
def test_a_har_file_is_refused_by_name(tmp_path, load):
    post = {"request": {"method": "POST", "postData": {"text": json.dumps({"messages": CHAT[:1]})}}}
    (tmp_path / "traffic.json").write_text(json.dumps({"log": {"version": "1.2", "entries": [post, post]}}, indent=2))
    with pytest.raises(ConfigError, match="is a HAR file"):
        load(tmp_path / "traffic.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no records"),
        (b"question,answer\nWhy?,So.\n", "no log that rolecast knows: its first record has 'question', 'answer'"),
        (b'[\n{"messages": [', "not valid JSON, or is cut short"),
        (gzip.compress(json.dumps({"messages": CHAT}).encode())[:-9], "damaged gzip"),
        (b'{"messages": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "nested deeper"),
        (b"PK\x03\x04", "zip archive"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_gets_its_cause(tmp_path, content, message):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(ConfigError, match=message):
        load_log(tmp_path / "log")


@pytest.mark.parametrize("form", ["{}", "[\n{}]"])
def test_a_record_past_the_limit_is_refused(tmp_path, monkeypatch, form):
    monkeypatch.setattr(files, "MAX_RECORD_CHARS", 2**20)
    (tmp_path / "log").write_text(form.format(json.dumps({"messages": [user("x" * 2**22)]})))
    with pytest.raises(ConfigError, match="larger than the limit of 1 MiB"):
        load_log(tmp_path / "log")


def test_a_run_past_the_limit_of_calls_is_named(write):
    [run] = load_log(write([{"model": "m", "messages": CHAT * 600}]))
    assert "limit of 1,000 calls" in run.missing


CLAUDES_TOOL = {"name": "f", "input_schema": {"type": "object"}}
CLAUDES_CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]}
ITEM = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
FLAT_TOOL = {"type": "function", "name": "f", "parameters": {"type": "object"}}
GENERATION = {"id": "1", "traceId": "t", "type": "GENERATION", "model": "m"}
ASKED = [{"role": "system", "content": "Be brief."}, user("Hi")]


@pytest.mark.parametrize(
    "record",
    [
        {"model": "m", "system": "Be brief.", "tools": [CLAUDES_TOOL], "messages": ASKED[1:], "response": CLAUDES_CALL},
        {"model": "m", "input": ASKED, "tools": [FLAT_TOOL], "output": [ITEM]},
        {"model": "m", "messages": ASKED, "tools": [FLAT_TOOL], "choices": [{"message": shop.calling("f", "c")}]},
        GENERATION | {"input": ASKED, "metadata": {"tools": [CLAUDES_TOOL]}, "output": CLAUDES_CALL},
        GENERATION
        | {
            "input": [*ASKED, ITEM, {"type": "function_call_output", "call_id": "c", "output": "1"}],
            "metadata": {"tools": [FLAT_TOOL]},
            "output": json.dumps([ITEM]),
        },
        GENERATION
        | {
            "input": [*ASKED, {"role": "tool", "content": shop.tool("f")}],
            "output": {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "args": {}, "id": "c"}]},
        },
    ],
    ids=range(6),
)
def test_a_providers_own_messages_and_tools_are_read_wherever_a_logger_put_them(write, record):
    [run] = load_log(write([record]))
    [call] = run.calls
    assert (run.missing, call.request.system, call.request.prompt) == (None, "Be brief.", "Hi")
    assert [tool.name for tool in call.request.tools] == ["f"] and str(call.reply) == "f({})"


def test_requests_give_one_input_for_each_session_but_an_id_that_all_share_is_no_session(write):
    asked = [[user(f"Question {number}")] for number in range(4)]
    sessions = write({"session_id": f"s{i // 2}", "messages": messages} for i, messages in enumerate(asked))
    assert load_inputs(sessions) == ["Question 0", "Question 2"]
    assert load_inputs(write({"run_id": "batch-1", "messages": messages} for messages in asked)) == asked


def as_spend_row(record):
    row = {"request_id": str(record["time"]), "session_id": record["run"], "startTime": record["time"]}
    return row | {"proxy_server_request": record["request"], "response": record["response"]}


@pytest.mark.parametrize("form", [dict, as_spend_row])
@pytest.mark.parametrize("more", [{}, {"run": None}])
def test_a_record_that_two_exports_both_have_counts_once(write, form, more):
    records = [form(record | more) for record in shop.recorded(4)]
    once, overlapping = (load_log(write(each)) for each in (records, records[:9] + records[2:]))
    assert [len(run.calls) for run in overlapping] == [len(run.calls) for run in once]


@pytest.mark.parametrize("key", ["run", "conversationId"])
def test_runs_may_be_numbered_from_zero(write, key):
    records = [record | {"run": None} | {key: int(record["run"][-1]) - 1} for record in shop.recorded(2)]
    assert [len(run.calls) for run in load_log(write(records))] == [4, 3]


def test_every_log_in_a_folder_is_read_whatever_its_name(write, tmp_path):
    records = shop.recorded(3)
    write(records[:4], "calls.jsonl")
    write(records[4:7], "calls.jsonl-20270101")
    (tmp_path / "part-1.gz").write_bytes(gzip.compress(write(records[7:], ".last").read_bytes()))
    (tmp_path / "README.md").write_text("[Our calls](calls.jsonl)")
    assert [len(run.calls) for run in load_log(tmp_path)] == [4, 3, 4]


def test_a_folder_with_two_formats_is_refused(write, tmp_path):
    write(shop.recorded(1), "a.jsonl")
    write(map(as_spend_row, shop.recorded(2)), "b.jsonl")
    with pytest.raises(ConfigError, match=r"a\.jsonl is a log of chat, b\.jsonl is a log of LiteLLM"):
        load_log(tmp_path)


@pytest.mark.parametrize(
    "failure",
    [
        {"error": "Timed out."},
        {"error": "Timed out.", "response": None},
        {"status_code": 429, "response": "Slow down."},
        {"status": "error", "response": "Slow down."},
        {"response": {"status": 500, "body": "Oops."}},
    ],
)
def test_a_call_that_failed_and_was_tried_again_counts_once(write, failure):
    records = shop.recorded(1)
    [run] = load_log(write([{"run": "ticket-1", "request": records[0]["request"]} | failure, *records]))
    assert (len(run.calls), run.missing) == (4, None) and str(run.calls[0].reply) == "billing"


@pytest.mark.parametrize(
    "text",
    ['{"output": "yes", "why": "So."}', '{"role": "admin"}', '{"candidates": [{"name": "Al"}]}', '{"done": 1}', "[]"],
)
def test_a_reply_in_json_is_not_taken_for_a_response(write, text):
    [run] = load_log(write([{"model": "m", "messages": ASKED, "response": text}]))
    assert (run.output, run.missing) == (text, None)


RESULT = {"role": "tool", "tool_call_id": "c", "content": "sent"}


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"response": json.dumps(shop.completion("m", CHAT[1]))[:90]}, "cut short"),
        ({"response": "ChatCompletion(id='c', choices=[])"}, "reply to a call was not recorded"),
        ({"messages": [CHAT[0], "ChatCompletionMessage(content='Hello')", CHAT[2]]}, "logged as text"),
        ({"messages": [RESULT, user("So?")]}, "result without the call"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
    ],
)
def test_a_call_that_the_log_holds_only_in_part_is_never_replayed(write, more, reason):
    [run] = load_log(write([{"model": "m", "messages": ASKED, "response": "Hello"} | more]))
    assert reason in run.missing


@pytest.mark.parametrize(
    "asked",
    [
        {"messages": ASKED[1:], "system_prompt": "Be brief.", "reasoning": {"effort": "low"}},
        {"messages": ASKED[1:], "system": "Be brief.", "output_config": {"effort": "low"}},
        {"input": "Hi", "instructions": "Be brief.", "reasoning_effort": "low"},
    ],
)
def test_a_prompt_and_an_effort_that_stand_beside_the_messages_are_kept(write, asked):
    [run] = load_log(write([{"model": "m", "response": "Hello"} | asked]))
    assert (run.missing, run.calls[0].request.system, run.calls[0].request.effort) == (None, "Be brief.", "low")


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}},
        {"input_tokens": 100, "cache_read_input_tokens": 900},
    ],
)
def test_cached_tokens_are_counted_under_each_apis_names(write, usage):
    [run] = load_log(write([{"model": "m", "messages": ASKED, "response": "Hello", "usage": usage}]))
    assert (run.calls[0].reply.usage.input_tokens, run.calls[0].reply.usage.cache_read_tokens) == (1000, 900)


@pytest.mark.parametrize(
    "turns",
    [
        [{"from": "human", "value": "Capital?"}, {"from": "gpt", "value": "Paris"}],
        CHAT[2:],
        [{"role": "human", "content": "Capital?"}, {"role": "ai", "content": "Paris"}],
        [{"type": "human", "content": "Capital?"}, {"type": "ai", "content": "Paris"}],
    ],
)
def test_the_answer_is_no_part_of_the_input_whatever_the_speakers_are_called(write, turns):
    path = write([{"messages": turns}])
    assert "Paris" not in str(load_inputs(path))
    assert load_dataset(path, input="last_user_message") == [("Capital?", "Paris")]


@pytest.mark.parametrize("child", [{"trace_id": "t", "parent_id": "a"}, {"span_id": "b", "span_parents": ["a"]}])
def test_the_spans_of_an_unknown_tracer_are_not_taken_for_inputs(write, child):
    path = write([{"input": "Hi"}, {"input": "A prompt"} | child])
    with pytest.raises(ConfigError, match="traces in a format that rolecast does not know"):
        load_inputs(path)
    assert load_inputs(path, input="input") == ["Hi", "A prompt"]
