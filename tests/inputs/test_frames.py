import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rolecast import ConfigError, Problem, load_dataset, load_inputs, scorers
from rolecast.inputs import frames

MESSAGES = [{"role": "user", "content": "Hi"}]
COLUMNS = {"Question": ["x", "y"], "answer": [7, 8], "lang": ["de", None], "chat": [MESSAGES, MESSAGES]}


def parquet(folder, columns=COLUMNS, **options):
    pq.write_table(pa.table(columns), folder / "data.parquet", **options)
    return folder / "data.parquet"


def hugging_face(columns):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        import datasets
    return datasets.Dataset.from_dict(columns)


SOURCES = {
    "pandas": lambda folder: pd.DataFrame(COLUMNS, index=[5, 3]),
    "pandas from parquet": lambda folder: pd.read_parquet(parquet(folder)),
    "polars": lambda folder: pl.DataFrame(COLUMNS),
    "lazy polars": lambda folder: pl.LazyFrame(COLUMNS),
    "arrow": lambda folder: pa.table(COLUMNS),
    "hugging face": lambda folder: hugging_face({k: [*v[::-1], v[0]] for k, v in COLUMNS.items()}).select([1, 0]),
    "parquet": parquet,
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_frame_gives_the_same_plain_values(tmp_path, kind):
    source = SOURCES[kind](tmp_path)
    rows = load_dataset(source, tags="lang")
    assert repr(rows) == "[('x', 7), ('y', 8)]" and [row.tags for row in rows] == [{"lang": "de"}, {}]
    assert repr(load_inputs(source, "chat")) == repr([MESSAGES, MESSAGES])


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, hugging_face])
def test_a_problem_takes_a_frame(make):
    problem = Problem(lambda models, x: x, {"solver": ["a"]}, make(COLUMNS), scorers.exact)
    assert problem.dataset == (("x", 7), ("y", 8))
    problem = Problem(lambda models, x: x, {"solver": ["a"]}, inputs=make(COLUMNS), eval_fn=scorers.exact)
    assert problem.dataset == (("x", None), ("y", None))


def test_a_column_is_no_frame():
    assert not any(map(frames.is_frame, [pd.Series([1]), pl.Series([1]), np.ones((2, 2)), [1], {"columns": 1}]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pd.DataFrame({"q": ["x", "y"], "a": [1, np.nan]}), "row 1: There is no value for 'a'"),
        (lambda: pl.DataFrame({"q": ["x", "y"], "a": [1.0, float("nan")]}), "row 1: There is no value for 'a'"),
        (lambda: pd.DataFrame([["x", 1]], columns=["q", "q"]), "The data frame cannot be read"),
        (lambda: pd.DataFrame({"q": [], "a": []}), "no rows of data"),
        (lambda: hugging_face(COLUMNS).train_test_split(1), r"Give one, as in data\['train'\]"),
        (lambda: hugging_face(COLUMNS).to_iterable_dataset(), "is a stream"),
    ],
)
def test_an_unusable_frame_gets_its_cause(make, message):
    with pytest.raises(ConfigError, match=message):
        load_dataset(make())


def test_a_frame_with_no_names_is_read_by_number():
    assert load_dataset(pd.DataFrame([["x", 1]]), 0, 1) == [("x", 1)]


def test_a_damaged_parquet_file_is_refused(tmp_path):
    data = parquet(tmp_path).read_bytes()
    for damaged in (data[:-9], data[:20] + bytes(40) + data[60:]):
        (tmp_path / "data.parquet").write_bytes(damaged)
        with pytest.raises(ConfigError, match="is damaged"):
            load_dataset(tmp_path / "data.parquet")


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_ROWS", 999, "Use a sample"), ("MAX_CELLS", 999, "999 values"), ("MAX_DATA_BYTES", 2**20, "1 MiB")],
)
def test_a_small_parquet_file_that_unpacks_past_a_limit_is_refused(tmp_path, monkeypatch, limit, value, message):
    path = parquet(tmp_path, {"q": ["x" * 2000] * 1000})
    monkeypatch.setattr(frames, limit, value)
    with pytest.raises(ConfigError, match=message):
        load_inputs(path)


@pytest.mark.parametrize("module", ["narwhals", "pyarrow"])
def test_a_missing_extra_names_itself(tmp_path, monkeypatch, module):
    path = parquet(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match="pip install narwhals pyarrow"):
        load_dataset(path)
