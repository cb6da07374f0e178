"""Whether ten times the input takes about ten times the time, for each reader, and how soon a limit refuses.

    python -m bench.readers [ROWS]

Times are CPU seconds, the least of three runs. The floor is the bare parser that the reader stands on.
"""

import csv
import functools
import json
import sys
import tempfile
import time
import tomllib
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from rolecast.core.errors import ConfigError
from rolecast.inputs.config import load_config
from rolecast.inputs.search_file import read_search_file
from rolecast.inputs.table import read_table
from rolecast.inputs.text import MAX_DATA_BYTES
from rolecast.problem.loading import load_dataset, load_inputs


def pairs(count):
    return [("question", "answer"), *((f"What is {i} times one and a half, please?", i * 1.5) for i in range(count))]


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)


def write_semicolons(path, count):
    write_csv(path, [(question, str(answer).replace(".", ",")) for question, answer in pairs(count)], delimiter=";")


def write_json(path, count, lines=False):
    records = [json.dumps({"question": question, "answer": answer}) for question, answer in pairs(count)[1:]]
    path.write_text("\n".join(records) if lines else "[" + ",\n".join(records) + "]")


def write_xlsx(path, count):
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in pairs(count):
        sheet.append(row)
    book.save(path)


def write_parquet(path, count):
    header, *rows = pairs(count)
    pq.write_table(pa.table(dict(zip(header, zip(*rows, strict=True), strict=True))), path)


def write_log(path, count):
    bodies = ({"model": "m", "messages": [{"role": "user", "content": text}]} for text, _ in pairs(count)[1:])
    path.write_text("\n".join(json.dumps({"custom_id": "1", "body": body}) for body in bodies))


def bare_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_table(path, count):
    rows = ((f"m{i % 9}", f"m{i // 9 % 9}", i // 81, i % 2, i * 1e-6, 1.829) for i in range(count))
    write_csv(path, [("planner", "solver", "datapoint", "score", "cost_usd", "latency_s"), *rows])


def write_search(path, count):
    excluded = [f'{{ solver = "m{i}" }}' for i in range(0, count, 2)]
    path.write_text(
        f'agent = "a:b"\nscorer = "exact"\ndataset = "d.csv"\nexclude = [{", ".join(excluded)}]\n'
        f"[models]\nsolver = {json.dumps([f'm{i}' for i in range(count)])}\n"
    )


def bare_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def bare_xlsx(path):
    with path.open("rb") as file:
        return list(openpyxl.load_workbook(file, read_only=True).active.values)


# name: (file, share of ROWS, writer, reader, floor)
CASES = {
    "CSV": ("d.csv", 1, lambda path, n: write_csv(path, pairs(n)), load_dataset, bare_csv),
    "CSV, decimal commas": ("d.csv", 1, write_semicolons, load_dataset, bare_csv),
    "CSV, one long cell": ("d.csv", 100, lambda p, n: write_csv(p, [*pairs(0), ("x" * n, 1)]), load_dataset, None),
    "JSON": ("d.json", 1, write_json, load_dataset, lambda path: json.loads(path.read_text())),
    "JSON Lines": (
        "d.jsonl",
        1,
        functools.partial(write_json, lines=True),
        load_dataset,
        bare_lines,
    ),
    "chat log": ("d.jsonl", 1, write_log, load_inputs, bare_lines),
    "Parquet": ("d.parquet", 1, write_parquet, load_dataset, lambda path: pq.read_table(path).to_pylist()),
    "xlsx": ("d.xlsx", 0.2, write_xlsx, load_dataset, bare_xlsx),
    "replay table": ("t.csv", 1, write_table, read_table, bare_csv),
    "search.toml": ("s.toml", 0.2, write_search, read_search_file, lambda path: tomllib.loads(path.read_text())),
    "exported YAML": (
        "m.yaml",
        0.05,
        lambda path, n: path.write_text("".join(f"role{i}: model{i}\n" for i in range(n))),
        load_config,
        lambda path: yaml.safe_load(path.read_text()),
    ),
}


def cpu_s(function, path):
    times = []
    for _ in range(3):
        start = time.process_time()
        function(path)
        times.append(time.process_time() - start)
    return min(times)


def refused(reader, path):
    try:
        reader(path)
    except ConfigError as error:
        if "limit" in str(error):
            return
        raise
    raise AssertionError(f"{path.name} was read")


def over_the_limits(folder):
    with (folder / "huge.csv").open("wb") as file:
        file.truncate(MAX_DATA_BYTES + 1)
    with zipfile.ZipFile(folder / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(MAX_DATA_BYTES + 1))
    (folder / "long.csv").write_text("q,a\n" + "x,1\n" * 3_000_000)
    (folder / "long.jsonl").write_text('{"q":1,"a":1}\n' * 3_000_000)
    (folder / "deep.json").write_text("[" * 1_000_000)
    (folder / "deep.toml").write_text("a." * 400_000 + "a = 1")
    (folder / "deep.yaml").write_text("a: " + "[" * 1_000_000)
    (folder / "long.txt").write_text("x\n" * 3_000_000)
    pq.write_table(pa.table({"q": pa.repeat("x", 3_000_000)}), folder / "long.parquet")
    # One value, stored once, that 10,000 rows repeat.
    repeated = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), 10_000), ["x" * 100_000])
    pq.write_table(pa.table({"q": repeated}), folder / "bomb.parquet", store_schema=False)
    datasets = dict.fromkeys(("huge.csv", "bomb.xlsx", "long.csv", "long.jsonl", "deep.json"), load_dataset)
    datasets |= dict.fromkeys(("long.txt", "long.parquet", "bomb.parquet"), load_inputs)
    return datasets | {"deep.toml": read_search_file, "deep.yaml": load_config}


def main(rows):
    with tempfile.TemporaryDirectory() as scratch:
        print(f"{'reader':22}{'size':>12}{'seconds':>9}{'x a tenth':>11}{'x floor':>9}")
        for name, (file, share, write, read, floor) in CASES.items():
            path, size, times = Path(scratch) / file, int(rows * share), []
            try:
                for count in (size // 10, size):
                    write(path, count)
                    times.append(cpu_s(read, path))
            except ConfigError as error:  # a large ROWS can pass one reader's limit
                print(f"{name:22}{size:12,}  refused: {error}", flush=True)
                continue
            against = f"{times[1] / cpu_s(floor, path):9.1f}" if floor else ""
            print(f"{name:22}{size:12,}{times[1]:9.2f}{times[1] / times[0]:11.1f}{against}", flush=True)
        print(f"\n{'over a limit':22}{'seconds to refuse':>21}")
        for file, read in over_the_limits(Path(scratch)).items():
            print(f"{file:22}{cpu_s(functools.partial(refused, read), Path(scratch) / file):21.3f}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)
