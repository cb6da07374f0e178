"""The columns of a data frame or a Parquet file, as plain Python values. narwhals speaks to each frame library."""

from __future__ import annotations

import importlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rolecast.core.errors import ConfigError
from rolecast.inputs.text import MAX_CELLS, MAX_DATA_BYTES, MAX_ROWS, check_nesting, too_long

FRAME = "The data frame"  # stands where a file's path does in a message
_LIBRARIES = frozenset({"pandas", "polars", "pyarrow", "datasets", "modin", "cudf"})
_BATCH_ROWS = 1024


def is_frame(value: object) -> bool:
    """Whether `value` is a table of one of the frame libraries, and not, say, a single column. It imports none."""
    kind = type(value)
    return bool(_libraries(value) & _LIBRARIES) and (hasattr(kind, "columns") or hasattr(kind, "column_names"))


def frame_columns(frame: Any) -> dict[str, list[Any]]:
    """Each column by name, with `None` for a missing value. Raises a `ConfigError` without the `parquet` extra."""
    narwhals = _extra("narwhals", "A data frame")
    if "datasets" in _libraries(frame):
        frame = _arrow_table(frame)
    try:
        table = narwhals.from_native(frame).head(MAX_ROWS + 1)
        table = table.collect() if isinstance(table, narwhals.LazyFrame) else table
    except (TypeError, narwhals.exceptions.NarwhalsError) as error:
        raise ConfigError(f"{FRAME} cannot be read: {error}") from None
    if len(table) > MAX_ROWS:
        raise too_long(FRAME)
    return {
        str(column.name): [
            None if missing else _plain(cell)
            for cell, missing in zip(column.to_list(), column.is_null().to_list(), strict=True)
        ]
        for column in table.iter_columns()
    }


def parquet_columns(data: bytes, path: Path) -> dict[str, list[Any]]:
    """As `frame_columns`, for the bytes of a file."""
    arrow = _extra("pyarrow", f"{path} is a Parquet file, which")
    parquet = _extra("pyarrow.parquet", f"{path} is a Parquet file, which")
    try:
        file = parquet.ParquetFile(arrow.BufferReader(data))
        # A file stores a repeated value once, and each row of a batch gets its own copy.
        # No value is larger than its row group, so that bounds what one batch can take.
        rows = min(_BATCH_ROWS, 4 * MAX_DATA_BYTES // max(_largest_group(file.metadata, path), 1))
        batches = []
        size = 0
        for batch in file.iter_batches(rows, use_threads=False):
            if (size := size + batch.nbytes) > MAX_DATA_BYTES:
                raise _too_large(path)
            batches.append(batch)
        columns = frame_columns(arrow.Table.from_batches(batches, file.schema_arrow))
    except ConfigError as error:
        raise ConfigError(str(error).replace(FRAME, str(path))) from None
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"{path} is damaged, or is not a Parquet file ({type(error).__name__}).") from error
    check_nesting(columns.values(), path)
    return {name: cells for name, cells in columns.items() if not name.startswith("__index_level_")}  # pandas' index


def parquet_rows(file: Any, path: Path, batch_rows: int) -> Iterator[dict[str, Any]]:
    """The rows of a file of any size, a few at a time, as JSON would hold them."""
    arrow = _extra("pyarrow", f"{path} is a Parquet file, which")
    parquet = _extra("pyarrow.parquet", f"{path} is a Parquet file, which")
    try:
        for batch in parquet.ParquetFile(file, buffer_size=2**20).iter_batches(batch_rows, use_threads=False):
            yield from json.loads(json.dumps(batch.to_pylist(maps_as_pydicts="lossy"), default=str))
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise ConfigError(f"{path} is damaged, or is not a Parquet file ({type(error).__name__}).") from error


def _largest_group(metadata: Any, path: Path) -> int:
    """The bytes of the largest row group. Raises if the sizes that the file declares are past a limit."""
    if metadata.num_rows > MAX_ROWS:
        raise too_long(path)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    if sum(group.total_byte_size for group in groups) > MAX_DATA_BYTES:
        raise _too_large(path)
    if sum(group.column(number).num_values for group in groups for number in range(group.num_columns)) > MAX_CELLS:
        raise ConfigError(f"{path} holds more than the limit of {MAX_CELLS:,} values. Save only the columns in use.")
    return max((group.total_byte_size for group in groups), default=0)


def _too_large(path: Path) -> ConfigError:
    return ConfigError(f"{path} unpacks to more than the limit of {MAX_DATA_BYTES // 2**20} MiB.")


def _arrow_table(dataset: Any) -> Any:
    """A Hugging Face dataset's rows. Its `.data` would ignore `select`, `filter` and `shuffle`."""
    if isinstance(dataset, dict):
        raise ConfigError(
            f"This dataset has the splits {list(dataset)}. Give one, as in data[{next(iter(dataset))!r}]."
        )
    if not hasattr(dataset, "num_rows"):
        raise ConfigError("This dataset is a stream. Give some of it, as in Dataset.from_list(list(data.take(1000))).")
    if dataset.num_rows > MAX_ROWS:
        raise too_long(FRAME)
    return dataset.with_format("arrow")[:]


def _libraries(value: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(value).__mro__}


def _extra(module: str, what: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ConfigError(f"{what} needs two more packages. Install them with: pip install narwhals pyarrow") from None


def _plain(cell: Any) -> Any:
    """pandas holds a list as an array, and an empty cell as NaN."""
    if isinstance(cell, str):
        return cell
    if hasattr(cell, "tolist"):
        cell = cell.tolist()
    if isinstance(cell, list):
        return [_plain(item) for item in cell]
    if isinstance(cell, dict):
        return {key: _plain(item) for key, item in cell.items()}
    return None if isinstance(cell, float) and math.isnan(cell) else cell
