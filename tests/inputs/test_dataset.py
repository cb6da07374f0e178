import csv
import datetime
import io
import json
import re
import zipfile

import openpyxl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from rolecast.core.errors import ConfigError
from rolecast.inputs import grid, records, text, workbook
from rolecast.problem.loading import load_dataset, load_inputs

pytestmark = pytest.mark.filterwarnings("ignore::UnicodeWarning")

CLEAN = 'question,answer\n"Café, s’il vous plaît; merci",12.5\nWho is Bond?,007\n'
PAIRS = [("Café, s’il vous plaît; merci", "12.5"), ("Who is Bond?", "007")]
RECORDS = [{"question": question, "answer": answer} for question, answer in PAIRS]
SEMICOLONS = 'question;answer\n"Café, s’il vous plaît; merci";12,5\nWho is Bond?;007\n'


@pytest.fixture
def load(tmp_path):
    def load(content, name="data.csv", **columns):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_dataset(tmp_path / name, **columns)

    return load


def xlsx(*rows, hidden=(), **other_sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, content in {**other_sheets, "Data": rows}.items():
        page = book.create_sheet(title)
        page.sheet_state = "hidden" if title in hidden else "visible"
        for row in content:
            page.append(row)
    book.active = len(other_sheets)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons and a decimal comma": SEMICOLONS,
    "a space after a closing quote": re.sub(r'",', '" ,', CLEAN),
    "a separator hint": "sep=;\r\n" + SEMICOLONS,
    "tabs": "question\tanswer\nCafé, s’il vous plaît; merci\t12.5\nWho is Bond?\t007",
    "bars": "question | answer\nCafé, s’il vous plaît; merci | 12.5\nWho is Bond? | 007",
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "capitals": CLEAN.replace("question,answer", "QUESTION , Answer:"),
    "empty rows": "\n\n" + CLEAN.replace("\nWho", "\n,\n  \nWho") + ",\n\n",
    "a title": "Quiz, second round; final\n\n" + CLEAN,
    "a title in quotes": '"Spring" quiz\r\n' + CLEAN,
    "export details": "# by hand\nExported,2024-01-01\n" + CLEAN,
    "group names above": "Input,Output,,\n" + CLEAN.replace("answer", "answer,notes"),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "a dataframe's index": ',question,answer\n0,"Café, s’il vous plaît; merci",12.5\n1,Who is Bond?,007\n',
    "a totals row": CLEAN + "Total,19.5\n",
    "two files joined": CLEAN.replace("\nWho", "\n\ufeffquestion,answer\nWho"),
    "a markdown fence": f"```csv\n{CLEAN}```\n",
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{name: CLEAN.encode(name) for name in ("cp1252", "mac_roman")},
    "json": json.dumps(RECORDS, indent=2),
    "json in utf-16": json.dumps(RECORDS, ensure_ascii=False).encode("utf-16"),
    "json lines": "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "json under a key": json.dumps({"name": "quiz", "tags": ["a"], "examples": RECORDS}),
    "json rows under a header": json.dumps([["Question", "Answer"], *PAIRS]),
    "json by id": json.dumps({"first": RECORDS[0], "second": RECORDS[1]}),
    "json columns": json.dumps({key: [r[key] for r in RECORDS] for key in RECORDS[0]}),
    "json from pandas": json.dumps({key: {str(i): r[key] for i, r in enumerate(RECORDS)} for key in RECORDS[0]}),
    "json split by pandas": json.dumps({"columns": ["question", "answer"], "index": [0, 1], "data": PAIRS}),
    "json keys in two cases": json.dumps([RECORDS[0], {key.upper(): value for key, value in RECORDS[1].items()}]),
    "xlsx": xlsx(["question", "answer"], [PAIRS[0][0], 12.5], PAIRS[1]),
    "xlsx offset under a title": xlsx(["Quiz"], [], [None, "Question", "ANSWER"], *([None, *p] for p in PAIRS)),
    "xlsx after notes": xlsx(["question", "answer"], *PAIRS, Notes=[["Made", "today"]]),
    "xlsx beside a hidden draft": xlsx(["question", "answer"], *PAIRS, Old=[["question", "answer"]], hidden=["Old"]),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("columns", [{}, {"input": "Question", "expected": "answer"}], ids=["guessed", "named"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, how, columns):
    assert load(SAVED[how], **columns) == PAIRS


def test_a_long_cell_is_read_whole_and_the_hosts_csv_limit_is_kept(load):
    before = csv.field_size_limit()
    assert load(f'\ufeffinput,expected\n"{"x" * 200_000}",007\n') == [("x" * 200_000, "007")]
    assert csv.field_size_limit() == before


def test_a_block_of_code_keeps_its_indentation(load):
    assert load('prompt,answer\r\n"  if x:\r\n    y\r\n", 1 \r\n') == [("  if x:\n    y\n", "1")]


def test_quotes_in_an_unquoted_tsv_are_characters(load):
    assert load('text\tlabel\n"Great", he said\tgood\n"Never\tbad\n') == [
        ('"Great", he said', "good"),
        ('"Never', "bad"),
    ]


def test_json_may_be_bare_pairs(load):
    assert load(json.dumps(PAIRS)) == PAIRS


def test_json_keeps_its_types(load):
    rows = [{"input": {"a": [1]}, "expected": 0}, {"input": "x\u2028y", "expected": ""}]
    assert load("\n".join(json.dumps(r, ensure_ascii=False) for r in rows)) == [({"a": [1]}, 0), ("x\u2028y", "")]
    assert load(json.dumps(rows[0]), "one.jsonl") == [({"a": [1]}, 0)]


def test_a_single_record_with_a_list_of_messages_is_one_datapoint(load):
    messages = [{"role": "user", "content": "Hi"}]
    assert load(json.dumps({"input": messages, "ideal": "Hello"}), "one.jsonl") == [(messages, "Hello")]


def test_xlsx_cells_read_as_they_are_shown(load):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        page = book.add_worksheet()
        page.write_column(0, 0, ["question", *"abcdefg"])
        page.write(0, 1, "answer")
        page.write(1, 1, 7, book.add_format({"num_format": "000"}))
        page.write(2, 1, 0.075, book.add_format({"num_format": "0.0%"}))
        page.write(3, 1, datetime.date(2024, 2, 1), book.add_format({"num_format": "dd/mm/yyyy"}))
        page.write_formula(4, 1, "=6*7", None, 42)
        page.write_column(5, 1, [0.1 + 0.2, True, "two\r\nlines"])
        page.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    answers = [answer for _, answer in load(buffer.getvalue(), "data.xlsx")]
    assert answers == ["007", "7.5%", "2024-02-01", "42", "0.3", "TRUE", "two\nlines"]


@pytest.mark.parametrize(
    ("content", "answers"),
    [
        ("q;a\nx;1.234,5\ny;1.234\nz;0,50", ["1234.5", "1234", "0.50"]),
        ("q;a\nx;1,2\ny;1,2,3", ["1,2", "1,2,3"]),
        ('q,a\nx,"1,3"\ny,2', ["1,3", "2"]),
        ("q;a\nx;1.234\ny;2", ["1.234", "2"]),
    ],
)
def test_only_a_column_of_numbers_between_semicolons_has_decimal_commas(load, content, answers):
    assert [answer for _, answer in load(content)] == answers


def test_several_columns_give_a_dict_keyed_as_they_were_asked_for(load):
    content = "Context,QUESTION,answer\n,q1,a1\nc2,q2,a2\n"
    assert load(content, input=["question", "context"]) == [
        ({"question": "q1", "context": ""}, "a1"),
        ({"question": "q2", "context": "c2"}, "a2"),
    ]


def test_a_dataset_may_have_no_answers_if_that_is_said(load):
    assert load("prompt\nHello, world\nBye\n", expected=[]) == [("Hello, world", None), ("Bye", None)]


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("id,Prompt,Ground Truth", {}),
        ("output,input,expected_output", {}),
        ("id,question,Lösung", {}),
        ("no,Frage,Antwort", {"input": "frage"}),
    ],
)
def test_columns_are_guessed_where_one_fits(load, header, columns):
    assert load(f"{header}\n1,x,y\n", **columns) == [("x", "y")]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("Frage;Antwort\nx, y;z\n", {}, "line 1: It is not clear .* reads 'Frage', 'Antwort'"),
        ("What is 2+2?,4\nWhat is 3+3?,6\n", {}, "line 1: It is not clear"),
        ("Satz,Klasse\nHallo,greeting\nWarum?,question\nDarum,reply\n", {}, "line 1: It is not clear"),
        ("T\n\ninstruction,input,output\na,b,c\n", {}, "line 3: The columns 'instruction', 'input' could each"),
        ("context,question,answer\na,b,c\n", {}, r"input=\['question', 'context'\] for a dict"),
        ("question,answer,Answer\na,b,c\n", {"expected": "ANSWER"}, "More than one column is named"),
        (CLEAN, {"input": "qestion"}, "no column 'qestion'. Did you mean 'question'"),
        (CLEAN, {"input": "answer", "expected": "answer"}, "gives the answer away"),
        (CLEAN, {"input": 0.5}, "input must be a column's name"),
        ('q,a\n"two\nlines",1\nHello, world,2\n', {}, "line 4: the row has more cells"),
        ("q,a,notes\nx,1,\nHello, world,2,\n", {}, "line 3: the row has more cells"),
        ('q,a\nx,1\n"open,2\ny,3\n', {}, "line 3: a cell opens with a quote"),
        ("q,a\nx,1\n\ny,\n", {}, "line 4: There is no value for 'a'"),
        ("q;a\nx;2\ny;3,142\n", {}, "line 3: '3,142' could be 3.142 or 3142"),
        ("q,a\n", {}, "No data follows the header"),
        (" \n", {}, "is empty"),
        ("sep=:\n::\n", {}, "is empty"),
        ("[{}]", {"input": 0}, "no column 0"),
        ("question,choice0,choice1,answer\nq,x,y,0\n", {}, r"input=\['question', 'choice0', 'choice1'\] for a dict"),
        ("question,A,B,C,D,answer\nq,w,x,y,z,B\n", {}, r"input=\['question', 'A', 'B', 'C', 'D'\]"),
        ("question,Option 1,Option 2,label\nq,x,y,0\n", {}, "'Option 1', 'Option 2' could each"),
        ("question,opa,opb,label\nq,x,y,0\n", {}, "'opa', 'opb' could each"),
        ("question,__expected\nq,Rome\nq,contains:Paris\n", {}, "line 3: 'contains:Paris' .* promptfoo assertion"),
        ("question,__expected1\nq,similar(0.8):Paris\n", {}, "line 2: .* promptfoo assertion"),
        ("question,__expected\nq,is-json\n", {"expected": "__expected"}, "promptfoo assertion"),
        *(
            (f"q;a\nx;1\ny;{error}\n", {}, "line 3: A cell shows the spreadsheet error")
            for error in ("#DIV/0!", " #N/A", "#NAME?", "#WERT!", "#¡VALOR!", "Err:502", "########")
        ),
        ("What is 2+2?,4\nWhat is 3+3?,6\n", {}, "If the file has no header, .* input=0, expected=1"),
        ("x,4\ny,6\n", {"input": 1, "expected": 2}, "no column 2. They are counted from 0"),
        ("x,4\ny,6\n", {"input": 0, "expected": "answer"}, "every column by number"),
        ("x,4\nHello, world,6\nz,8\n", {"input": 0, "expected": 1}, "line 2: the row has 3 cells"),
        ("x;4,5\ny;6,5\n", {"input": 0, "expected": 1}, "could be separated by ',' or ';'"),
        ("q,a\nčaj,x\n".encode("cp1250"), {"encoding": "utf-8"}, "line 2: the text is not valid UTF-8"),
        (CLEAN, {"encoding": "windows"}, "no encoding 'windows'"),
        ('{"q": 1, "a": 2, "lang": ["de"]}', {"tags": "lang"}, "The tag 'lang' must be one value"),
        (",\n,\n", {}, "is empty"),
        ('{"q": 1, "a": 2}\n{"q": 1, "a": 2\n{"q": 1, "a": 2}', {}, "line 2: this is not valid JSON"),
        ('[\n{"q": 1,\n"a": 2,5}]', {}, "line 3, column 8: this is not valid JSON"),
        ('{"q": 1, "a": 2}\n{"q": 1, "a": 2, "a": 3}', {}, "line 2: an object has the key 'a' twice"),
        ('[{"q": 1, "a": 2}, {"q": 1, "a": NaN}]', {}, "record 2: There is no value for 'a'"),
        ('[\n{"q": 1,\n"a": 2},\n\n{"q": 1}]', {}, "line 5: There is no value for 'a'"),
        ('[{"q": 1, "a": 2}, 7]', {}, "record 2: 7 is not a record"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), {}, "several lists of records: 'train', 'test'"),
        (xlsx(["q", "a"], ["x", "#DIV/0!"]), {}, "row 2: A cell shows the spreadsheet error #DIV/0!"),
        (xlsx(["q", "a"], ["x", "=1+1"]), {}, "row 2: There is no value for 'a'"),
        (xlsx(["q", "a"], ["x", 1], Train=[["q", "a"], ["y", 2]]), {}, "sheets 'Train', 'Data' could each be"),
        (SAVED["xlsx"][:-100], {}, "is damaged"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "old or password-protected Excel"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_an_unclear_file_gets_its_cause_and_line(load, content, columns, message):
    with pytest.raises(ConfigError, match=message):
        load(content, **columns)


@pytest.mark.parametrize("how", SAVED)
def test_inputs_are_read_from_the_same_files(tmp_path, how):
    (tmp_path / "data.csv").write_bytes(SAVED[how].encode() if isinstance(SAVED[how], str) else SAVED[how])
    assert load_inputs(tmp_path / "data.csv") == [question for question, _ in PAIRS]


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("in.txt", "Hello, you\r\n\r\nWhy so?\r\n", {}),
        ("in.txt", "Input\nHello, you\nWhy so?", {}),
        ("in.txt", "id\tticket\n1\tHello, you\n2\tWhy so?".encode("utf-16"), {}),
        ("in.csv", 'ticket\n"Hello, you"\nWhy so?', {}),
        ("in.csv", '"Hello, you"\nWhy so?', {"input": 0}),
        ("in.jsonl", '"Hello, you"\n"Why so?"', {}),
        ("in.json", '["Hello, you", "Why so?"]', {}),
        ("in.jsonl", '{"id": 1, "ticket": "Hello, you"}\n{"id": 2, "ticket": "Why so?"}', {}),
        ("in.jsonl", '{"t": {"body": "Hello, you"}}\n{"t": {"body": "Why so?"}}', {"input": "t.body"}),
    ],
)
def test_inputs_need_no_answers_and_no_records(tmp_path, name, content, columns):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    assert load_inputs(tmp_path / name, **columns) == ["Hello, you", "Why so?"]


@pytest.mark.parametrize("content", ["Why so?\nAnd how?", "apple\npear", "subject,body\nHi,Why so?"])
def test_unclear_inputs_are_refused(tmp_path, content):
    (tmp_path / "in.csv").write_text(content)
    with pytest.raises(ConfigError, match="not clear which column to take as input"):
        load_inputs(tmp_path / "in.csv")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.partition("\n")[2],
        SEMICOLONS.partition("\n")[2],
        SAVED["tabs"].partition("\n")[2],
        CLEAN,
        xlsx(*PAIRS),
        json.dumps(PAIRS),
    ],
    ids=["commas", "semicolons", "tabs", "a header after all", "xlsx", "json"],
)
def test_columns_by_number_need_no_header(load, content):
    assert load(content, input=0, expected=1) == PAIRS


def test_a_row_that_reads_like_a_header_is_data_in_a_file_with_none(load):
    rows = load("Which?,x,y,B\nWhat is a key?,input,output,A\n", input=[0, 1, 2], expected=3)
    assert rows == [({0: "Which?", 1: "x", 2: "y"}, "B"), ({0: "What is a key?", 1: "input", 2: "output"}, "A")]


def test_an_encoding_may_be_named_and_a_doubtful_guess_is_told(load):
    assert load("q,a\nčaj,x\n".encode("cp1250"), encoding="cp1250") == [("čaj", "x")]
    assert load("q,a\nčaj,x\n".encode("utf-8-sig"), encoding="cp1250") == [("čaj", "x")]
    with pytest.warns(UnicodeWarning, match="read as cp1252. .* encoding="):
        assert load("q,a\ncrème,x\n".encode("cp1252")) == [("crème", "x")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("café", "Costs £5", "naïve", "It’s “fine”", "½ cup", "Wo ist die Straße?")),
        ("café", "cp437"),
        ("Привет мир", "cp1251"),
        ("日本語の質問", "shift_jis"),
        ("Gdzie jest moje zamówienie? Proszę o pomoc", "cp1250"),
    ],
)
def test_a_short_file_in_a_code_page_reads_right_and_the_guess_is_named(load, text, encoding):
    with pytest.warns(UnicodeWarning, match="was read as"):
        assert load(f"question,answer\n{text},yes\n".encode(encoding)) == [(text, "yes")]


def test_an_accent_far_into_a_file_is_seen(load):
    assert load("q,a\n" + f"{'x' * 1000},y\n" * 300 + "café,y\n")[-1] == ("café", "y")


def test_only_the_space_after_a_cells_closing_quote_is_dropped(load):
    assert load('q,a\n"Where is it?" ,en\n"say ""x"" ,y" , "a, b" \n') == [
        ("Where is it?", "en"),
        ('say "x" ,y', "a, b"),
    ]


@pytest.mark.parametrize("content", ["id,answer,lang\n1,Paris,en\n", "id,answer,region\n1,a,eu\n2,b,eu\n"])
def test_a_column_that_only_describes_the_rows_is_not_taken_for_the_input(load, content):
    with pytest.raises(ConfigError, match="not clear which column to take as input"):
        load(content)


def test_what_only_looks_like_an_assertion_or_an_error_is_read(load):
    assert load("q,__expected\nx,https://a.example\ny,#1\n") == [("x", "https://a.example"), ("y", "#1")]
    assert load("q,__expected\nx,contains:a\n", expected=["__expected"]) == [("x", {"__expected": "contains:a"})]
    assert load("q,a,ratio\nx,1,#DIV/0!\n") == [("x", "1")]


def test_tags_make_datapoints(load):
    rows = load("text,label,Lang\na,yes,de\nb,no,DE \nc,no,ｄｅ.\nd,no,\n", tags=["lang", "label"])
    assert rows == [("a", "yes"), ("b", "no"), ("c", "no"), ("d", "no")]
    assert [row.tags.get("lang") for row in rows] == ["de", "de", "de", None] and rows[0].tags["label"] == "yes"
    [row] = load('{"q": "x", "Lösung": 1, "meta": {"lang": "de", "level": 2}}', "one.jsonl", tags="meta")
    assert (row, row.tags) == (("x", 1), {"lang": "de", "level": "2"})


def test_a_missing_file_gets_a_suggestion(tmp_path):
    (tmp_path / "questions.csv").touch()
    with pytest.raises(ConfigError, match=re.escape("Did you mean 'questions.csv'")):
        load_dataset(tmp_path / "question.csv")
    with pytest.raises(ConfigError, match="cannot be read"):
        load_dataset(tmp_path)


def test_a_file_over_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(text.MAX_DATA_BYTES + 1)
    with pytest.raises(ConfigError, match="limit of 256 MiB"):
        load_dataset(tmp_path / "big.csv")


def test_a_workbook_that_unpacks_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_DATA_BYTES", 2**20)
    with zipfile.ZipFile(buffer := io.BytesIO(SAVED["xlsx"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(2**20))
    with pytest.raises(ConfigError, match="unpacks to more than the limit of 1 MiB"):
        load(buffer.getvalue())


def test_a_workbook_that_understates_its_size_is_refused(load):
    with zipfile.ZipFile(buffer := io.BytesIO(SAVED["xlsx"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", bytes(2**20))
        archive.getinfo("xl/padding.xml").file_size = 10
    with pytest.raises(ConfigError, match="is damaged"):
        load(buffer.getvalue())


def test_a_workbook_that_spans_too_many_cells_is_refused(load, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_CELLS", 30_000)
    with pytest.raises(ConfigError, match="limit of 30,000 cells"):
        load(xlsx(["q", "a"], {"XFD": 1}, {"XFD": 2}))


@pytest.mark.parametrize("depth", [70, 100_000])
def test_deep_nesting_is_refused(load, depth):
    assert len(load(f'{{"q": {"[" * 60}{"]" * 60}, "a": 1}}')) == 1
    with pytest.raises(ConfigError, match="limit of 64 levels"):
        load(f'{{"q": {"[" * depth}{"]" * depth}, "a": 1}}')


@pytest.mark.parametrize("how", ["clean", "json", "json lines"])
def test_too_many_rows_are_refused(load, monkeypatch, how):
    for module in (grid, records):
        monkeypatch.setattr(module, "MAX_ROWS", 1)
    with pytest.raises(ConfigError, match="Use a sample"):
        load(SAVED[how])


cells = st.text('ab ,;|\t"\n#é', max_size=12).map(lambda middle: f"x{middle}y")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=6), st.sampled_from(",;\t|"), st.booleans())
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator, quote_all):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL)
        writer.writerows([("input", "expected"), *rows])
    assert load_dataset(path) == rows


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(sorted(SAVED)), st.integers(0, 200), st.integers(0, 30), st.binary(max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path_factory, how, start, length, patch):
    data = SAVED[how].encode() if isinstance(SAVED[how], str) else SAVED[how]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes(data[:start] + patch + data[start + length :])
    try:
        pairs = load_dataset(path)
    except ConfigError as error:
        assert str(path) in str(error)
    else:
        assert pairs and all(None not in pair for pair in pairs)
