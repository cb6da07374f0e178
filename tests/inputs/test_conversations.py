import csv
import json

import pytest

from rolecast import ConfigError, load_dataset, load_inputs, scorers

ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital?"}]
REQUEST = {"model": "gpt-4o", "messages": ASKED}
SAID = {"role": "assistant", "content": "Paris"}
BLOCKS = [{"role": "user", "content": [{"type": "text", "text": "Capital?"}]}]
PARTS = [{"role": "user", "parts": [{"text": "Capital?"}]}]


@pytest.fixture
def log(tmp_path):
    def log(record, count=2):
        (tmp_path / "log.jsonl").write_text(f"{json.dumps(record)}\n" * count)
        return tmp_path / "log.jsonl"

    return log


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("record", "asked"),
    [
        (REQUEST, ASKED),
        (ASKED, ASKED),
        ({"messages": [*ASKED, SAID]}, ASKED),
        ({"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": REQUEST}, ASKED),
        ({"custom_id": "1", "params": {"model": "claude", "system": "Be brief.", "messages": BLOCKS}}, BLOCKS),
        ({"key": "1", "request": {"contents": PARTS}}, PARTS),
        ({"time": 1, "request": {"body": {"model": "gpt-5", "input": "Capital?"}}}, "Capital?"),
    ],
)
def test_a_log_of_requests_gives_their_messages(log, record, asked, count):
    assert load_inputs(log(record, count)) == [asked] * count
    assert load_inputs(log(record, count), "last_user_message") == ["Capital?"] * count


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*ASKED, SAID]},
        {"messages": [*ASKED, SAID], "tools": []},
        {"request": REQUEST, "response": {"choices": [{"message": SAID}]}},
        {"request": REQUEST, "response": {"status_code": 200, "body": {"choices": [{"message": SAID}]}}},
        {**REQUEST, "response": {"role": "assistant", "content": [{"type": "text", "text": "Paris"}]}},
        {**REQUEST, "response": {"object": "response", "output": [{"type": "reasoning"}, SAID]}},
        {**REQUEST, "response": {"candidates": [{"content": {"parts": [{"text": "Paris"}]}}]}},
    ],
)
def test_the_logged_reply_is_the_answer_and_no_part_of_the_input(log, record):
    assert load_dataset(log(record)) == [(ASKED, "Paris")] * 2


def test_a_transcript_that_is_named_or_labelled_stays_whole(log):
    path = log({"messages": [*ASKED, SAID], "grade": "good"})
    assert load_inputs(path, "messages")[0] == [*ASKED, SAID]
    assert load_dataset(path, expected="grade")[0] == ([*ASKED, SAID], "good")
    assert load_dataset(path, "messages", "last_assistant_message")[0] == (ASKED, "Paris")
    with pytest.raises(ConfigError, match="could be 'grade', or the model's closing message"):
        load_dataset(path)


@pytest.mark.parametrize("record", [REQUEST, {"body": REQUEST}])
def test_a_requests_settings_are_no_answer(log, record):
    with pytest.raises(ConfigError, match="use load_inputs"):
        load_dataset(log(record))


def test_a_tools_result_is_not_what_the_user_said_and_tags_may_be_nested(log):
    result = {"role": "user", "content": [{"type": "tool_result", "content": "12"}]}
    record = {"messages": [*BLOCKS, SAID, result], "metadata": {"lang": "de"}}
    [row] = load_inputs(log(record, 1), "last_user_message", tags="metadata.lang")
    assert (row.input, row.tags) == ("Capital?", {"metadata.lang": "de"})


def test_any_of_a_list_of_ideal_answers_passes(log):
    [(asked, ideal)] = load_dataset(log({"input": ASKED, "ideal": ["NYC", "New York"]}, 1))
    assert asked == ASKED and scorers.contains(ideal, "In New York.") and scorers.exact(ideal, "nyc", any_of=True)


@pytest.mark.parametrize("name", ["chat", "transcript", "prompt"])
def test_a_conversation_under_any_name_loses_its_answer_unless_the_column_is_asked_for(log, name):
    path = log({"id": 1, name: [*ASKED, SAID]})
    assert load_inputs(path) == [ASKED] * 2
    assert load_inputs(path, input=name) == [[*ASKED, SAID]] * 2


def test_so_it_does_however_its_speakers_are_capitalised(log):
    assert load_inputs(log({"messages": [*ASKED, SAID | {"role": "Assistant"}]})) == [ASKED] * 2


def test_so_does_one_in_a_cell_of_text_and_other_text_is_left_alone(tmp_path):
    others = [json.dumps(ASKED, indent=1), "[urgent] Where is it?", "[1, 2]", "[" * 5000]
    with (path := tmp_path / "log.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "messages"), *enumerate([json.dumps([*ASKED, SAID]), *others])])
    assert load_inputs(path) == [json.dumps(ASKED), *others]
