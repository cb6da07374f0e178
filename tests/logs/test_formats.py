"""Every format gives the same runs and roles, from files that its real SDK wrote."""

import csv
import gzip
import json

import pandas
import pytest

from rolecast import ConfigError, load_dataset, load_inputs
from rolecast.logs.loading import load_log
from rolecast.logs.survey import survey
from tests.logs import shop
from tests.logs.conftest import SDKS

TICKETS = [shop.ticket(number) for number in range(1, 7)]


def essence(runs):
    def of(call):
        usage = call.reply.usage
        return call.request.turns, call.request.tools, call.reply.text, call.reply.calls, usage.input_tokens

    return [(run.input, run.output, run.missing, [of(call) for call in run.calls]) for run in runs]


@pytest.fixture
def truth(write):
    return essence(load_log(write(shop.recorded(6), "truth.jsonl")))


def spend_rows(payloads):
    """LiteLLM's payloads as its proxy keeps them in the spend table."""
    for payload in payloads:
        request = {"model": payload["model"], "messages": payload["messages"], **payload["model_parameters"]}
        row = {key: payload[key] for key in ("model", "call_type", "startTime", "endTime", "response", "prompt_tokens")}
        yield row | {"session_id": payload["trace_id"], "messages": {}, "proxy_server_request": request}


def spans_in(batches):
    return [span for batch in batches for scope in batch["resourceSpans"][0]["scopeSpans"] for span in scope["spans"]]


def without(batches, *prefixes):
    for span in spans_in(batches):
        span["attributes"] = [each for each in span.get("attributes", ()) if not each["key"].startswith(prefixes)]
    return batches


def test_a_recorded_run_has_its_input_its_output_and_each_call(truth):
    given, output, missing, calls = truth[0]
    assert (given, missing) == ("Order 1 was charged twice.", None) and output.startswith("I have refunded order 1")
    assert [str(asked) for call in calls for asked in call[3]] == [
        'look_up({"order": 1})',
        'refund({"order": 1, "usd": 20})',
    ]
    assert [len(turns) for turns, *_ in calls] == [2, 2, 4, 6]


@pytest.mark.parametrize("name", SDKS)
def test_each_sdk_gives_the_same_runs_and_roles(records, write, truth, name):
    path = write(records(name))
    runs = load_log(path)
    assert essence(runs) == truth
    found, known = survey(runs, shop.PRICES), survey(load_log(path.with_name("truth.jsonl")), shop.PRICES)
    assert {name: rule.prompt for name, rule in found.roles.items()} == {n: r.prompt for n, r in known.roles.items()}
    assert [len(calls) for calls in found.roles.calls.values()] == [6, 15]
    assert load_inputs(path) == TICKETS
    assert load_dataset(path) == [(given, output) for given, output, *_ in truth]


def test_openinference_is_read_from_its_flattened_messages_too(records, write, truth):
    batches = records("openinference")
    for span in spans_in(batches):
        if "parentSpanId" in span:
            span["attributes"] = [each for each in span["attributes"] if each["key"].startswith(("llm.", "openinf"))]
    assert essence(load_log(write(batches))) == truth


def test_litellms_spend_table_gives_the_same_runs(records, write, truth):
    assert essence(load_log(path := write(spend_rows(records("litellm"))))) == truth
    assert load_inputs(path) == TICKETS


def test_langsmiths_children_find_their_run_through_their_parents(records, write, truth):
    runs = [{k: v for k, v in run.items() if k not in ("trace_id", "dotted_order")} for run in records("langsmith")]
    assert essence(load_log(write(reversed(runs)))) == truth


def test_an_export_of_root_runs_alone_gives_inputs_and_says_that_it_has_no_calls(records, write):
    path = write(run for run in records("langsmith") if "parent_run_id" not in run)
    assert load_inputs(path) == TICKETS
    with pytest.raises(ConfigError, match="none of their calls"):
        survey(load_log(path))


@pytest.mark.parametrize("how", ["json", "page", "gzip", "csv", "csv.gz", "parquet", "folder", "twice", "utf-16"])
def test_a_services_export_reads_alike_however_it_is_saved(records, write, tmp_path, truth, how):
    rows, path = records("langfuse"), tmp_path / f"export.{how}"
    flat = [{key: json.dumps(cell) if isinstance(cell, dict) else cell for key, cell in row.items()} for row in rows]
    match how:
        case "json":
            path.write_text(json.dumps(rows, indent=2))
        case "page":
            path.write_text(json.dumps({"meta": {"page": 1}, "data": rows}, indent=2))
        case "gzip":
            path.write_bytes(gzip.compress(write(rows).read_bytes()))
        case "csv" | "csv.gz":
            with (gzip.open if "gz" in how else open)(path, "wt", newline="") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(flat)
        case "parquet":
            pandas.DataFrame(flat).to_parquet(path)
        case "folder":
            path.mkdir()
            write(rows[:7], "export.folder/1.jsonl"), write(rows[7:], "export.folder/2.jsonl")
        case "twice":
            path = write(rows + rows)
        case "utf-16":
            path.write_text(write(rows).read_text(), "utf-16")
    assert essence(load_log(path)) == truth


def test_otlp_as_one_indented_document_reads_alike(records, tmp_path, truth):
    whole = {"resourceSpans": [resource for batch in records("genai") for resource in batch["resourceSpans"]]}
    (tmp_path / "otlp.json").write_text(json.dumps(whole, indent=1))
    assert essence(load_log(tmp_path / "otlp.json")) == truth


def test_the_traces_of_a_session_are_one_run(records, write):
    rows = records("langfuse")
    for number, root in enumerate(row for row in rows if row["type"] == "SPAN"):
        root["session_id"] = f"chat-{number // 3}"
    first, second = load_log(path := write(rows))
    assert (first.id, len(first.calls), len(second.calls)) == ("chat-0", 11, 10)
    assert first.input == TICKETS[0] and "order 3" in first.output
    assert "order 1" in load_dataset(path)[0][1]


def test_traces_with_no_content_name_the_setting_that_records_it(folder):
    for load in (load_log, load_inputs):
        with pytest.raises(
            ConfigError, match=r"None of the 6 runs .* OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
        ):
            load(folder / "genai_by_default.jsonl")


def test_calls_whose_tools_were_not_logged_are_counted_and_named(records, write):
    runs = load_log(write(without(records("genai"), "gen_ai.tool.definitions")))
    [warning] = runs.warnings
    assert warning.startswith("6 of 6 runs cannot be replayed") and "gen_ai.tool.definitions" in warning
    assert [run.input for run in runs] == TICKETS


def test_an_attribute_that_was_cut_short_marks_its_run(records, write):
    batches = records("genai")
    [value] = (each["value"] for each in spans_in(batches)[2]["attributes"] if each["key"] == "gen_ai.input.messages")
    value["stringValue"] = value["stringValue"][:100]
    runs = load_log(write(batches))
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in runs[0].missing and not any(run.missing for run in runs[1:])


def test_a_body_that_litellm_cut_short_marks_its_run(records, write):
    rows = list(spend_rows(records("litellm")))
    rows[1]["proxy_server_request"]["messages"][0]["content"] = "You are... (litellm_truncated skipped 40 chars) ...er."
    runs = load_log(write(rows))
    assert "MAX_STRING_LENGTH_PROMPT_IN_DB" in runs[0].missing and not any(run.missing for run in runs[1:])


def test_a_call_that_a_framework_and_an_sdk_both_traced_counts_once(records, write, truth):
    runs = records("langsmith")
    inner = [run | {"id": f"{run['id']}-sdk", "parent_run_id": run["id"]} for run in runs if run["run_type"] == "llm"]
    assert essence(load_log(write(runs + inner))) == truth


def test_the_numbered_keys_of_earlier_genai_instrumentations_are_read(write):
    values = {
        "llm.request.type": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "Order 7?",
        "llm.request.functions.0.name": "look_up",
        "llm.request.functions.0.parameters": json.dumps(shop.TOOLS[0]["function"]["parameters"]),
        "gen_ai.completion.0.role": "assistant",
        "gen_ai.completion.0.tool_calls.0.name": "look_up",
        "gen_ai.completion.0.tool_calls.0.arguments": '{"order": 7}',
    }
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
    [run] = load_log(write([{"traceId": "1", "spanId": "2", "attributes": attributes}]))
    assert (run.input, run.missing, str(run.calls[0].reply)) == ("Order 7?", None, 'look_up({"order": 7})')


SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


@pytest.mark.parametrize(
    ("prompt", "more", "schema", "is_usable"),
    [
        ("Where?", {"gen_ai.request.structured_output_schema": json.dumps(SCHEMA)}, SCHEMA, True),
        ("Where?", {"gen_ai.output.type": "json"}, None, False),
        ("Where? Reply in JSON.", {"gen_ai.output.type": "json"}, None, True),
    ],
)
def test_a_structured_reply_is_not_replayed_without_its_schema(write, prompt, more, schema, is_usable):
    values = {"gen_ai.request.model": "m", "gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": prompt}
    values |= {"gen_ai.completion.0.content": '{"city": "Rome"}'} | more
    attributes = [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]
    [run] = load_log(write([{"traceId": "1", "spanId": "2", "attributes": attributes}]))
    assert run.calls[0].request.output.schema == schema
    assert run.missing is None if is_usable else "schema" in run.missing


def test_a_time_that_a_spreadsheet_has_rewritten_is_refused(records, write):
    with pytest.raises(ConfigError, match="neither ISO 8601 nor Unix time"):
        load_log(write(row | {"start_time": "02/01/2027 11:07"} for row in records("langfuse")))
