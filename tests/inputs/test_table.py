import json

import pytest

from rolecast.core.errors import ConfigError
from rolecast.core.messages import Reward
from rolecast.inputs.table import read_table

CLEAN = """\
planner,solver,datapoint,score,cost_usd,latency_s
small,big,q7,1,0.002,1.829
small,big,007,0.5,,
big,big,007,0,0.25,2
"""


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        table = read_table(tmp_path / "table.csv")
        return dict(zip(table.space.roles, table.space.labels, strict=True)), table.datapoints, table.cells

    return read


def test_names_keep_the_files_order_and_an_empty_cost_is_unknown(read):
    labels, datapoints, cells = read(CLEAN)
    assert list(labels.items()) == [("planner", ("small", "big")), ("solver", ("big",))]
    assert datapoints == 2
    assert cells == {
        (0, 0): Reward(0, 0, 1.0, 0.002, 1.829, spent_usd=0.002),
        (0, 1): Reward(0, 1, 0.5, None, 0.0, spent_usd=0.0),
        (1, 1): Reward(1, 1, 0.0, 0.25, 2.0, spent_usd=0.25),
    }


def test_only_roles_datapoint_and_score_are_required(read):
    assert read("agent,datapoint,score\na,1,-2\n")[2] == {(0, 0): Reward(0, 0, -2.0, None, 0.0)}


HEADER, *ROWS = (line.split(",") for line in CLEAN.splitlines())
SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and decimal commas in utf-16": CLEAN.replace(",", "\t").replace(".", ",").encode("utf-16"),
    "capitals": CLEAN.replace(",".join(HEADER), "Planner,SOLVER,Data Point,Score,Cost (USD),Latency (s)"),
    "a title and empty rows": "Results of May,,\n\n" + CLEAN.replace("\nbig", "\n,,,,,\nbig"),
    "units": CLEAN.replace("0.002", "$0.002").replace("1.829", "1.829 s").replace("0.5", "50%"),
    "a name in another case": CLEAN.replace("big,big", "big,BIG"),
    "a repeated row": CLEAN + CLEAN.splitlines()[1],
    "a totals row": CLEAN + "Total,,,1.5,0.252,3.829\n",
    "a column of remarks": CLEAN.replace("\n", ",remarks\n"),
    "the datapoint first": "\n".join(",".join([row[2], *row[:2], *row[3:]]) for row in (HEADER, *ROWS)),
    "json lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, how):
    assert read(SAVED[how]) == read(CLEAN)


def test_names_that_differ_in_case_stay_apart_if_both_were_evaluated(read):
    assert read("Prompt,datapoint,score\nA,1,0\na,1,1\n")[0] == {"Prompt": ("A", "a")}


def test_names_guarded_against_formulas_read_back_as_they_were(read):
    names = ("=1+1", "+a", "-b", "@c", "'d", "\te", "\rf", "g'")
    rows = "".join(f'''"{"'" * (name != "g'")}{name}",1,0\n''' for name in names)
    assert read(f"'=role,datapoint,score\n{rows}'tis,1,0")[0] == {"=role": (*names, "'tis")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("datapoint", "datapont"), "line 1: .*'datapoint'. Did you mean it by 'datapont'"),
        (CLEAN.replace("cost_usd", "cost"), "'cost_usd'. Did you mean it by 'cost'"),
        (CLEAN.replace("latency_s", "latency_ms"), "'latency_s'. Did you mean it by 'latency_ms'"),
        (CLEAN.replace("score", "grade"), "no column 'score'"),
        (CLEAN.replace("planner", "solver"), "Two roles have the same name"),
        ("datapoint,score\n1,1\n", "There is no role"),
        (CLEAN.replace("0.5", "NaN"), "line 3: The score must be a number, not 'NaN'"),
        (CLEAN.replace("0.5", "1e999"), "line 3: The score must be a number"),
        (CLEAN.replace("0.5", ""), "line 3: There is no score"),
        (CLEAN.replace("0.25", "-0.25"), "line 4: The cost_usd must be a number of at least 0"),
        (CLEAN.replace("1.829", '"1,829"'), "line 2: The latency_s '1,829' could be 1.829 or 1829"),
        (CLEAN.replace("0.25", '"0,25"'), "line 2: The latency_s '1.829' could be"),
        (CLEAN.replace("0.25", "0,25"), "line 4: the row has more cells"),
        (CLEAN.replace("big,big", ",big"), "line 4: There is no value for 'planner'"),
        (CLEAN + "small,big,q7,0,0.002,1\n", "line 5: .* another result for the datapoint 'q7' on line 2"),
        (f"{','.join(f'r{i}' for i in range(70))},datapoint,score\n{'a,' * 70}1,1\n{'b,' * 70}1,1", "combinations"),
    ],
    ids=range(16),
)
def test_a_bad_table_gets_its_cause_and_line(read, content, message):
    with pytest.raises(ConfigError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("name", "rows", "usd"),
    [("hotpotqa", 16_168, 51.90), ("mathqa", 14_961, 123.87), ("gpqa", 1_782, 4.71), ("bfcl", 1_800, 84.80)],
)
def test_the_recorded_tables_have_their_published_size_and_cost(recorded, name, rows, usd):
    cells = recorded.load(name).cells
    assert (len(cells), round(sum(reward.spent_usd for reward in cells.values()), 2)) == (rows, usd)
