"""JSON Lines and JSON arrays. Every value is read as text, so no ID passes through a float."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from typing import Any

import numpy as np
import orjson
import polars as pl

from segue.errors import InputError
from segue.readers.formats import limits
from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns
from segue.readers.formats.nested import flat_part, label_field
from segue.readers.names import WHO, ranked
from segue.readers.wording import quoted

BATCH = 20_000
"""How many of a log's records are held as Python objects at once."""
MOST_KEYS = 100
"""Of a nested object with more keys, only the commonest are read, and those that a log needs."""

_BETWEEN = re.compile(r"[\s,]*")
_NOT_A_NUMBER = re.compile(r"(?<=[:,\[]) ?(NaN|-?Infinity)(?=\s*[,\]}])")  # As Python writes it.
_GRAPHQL_WRAPPERS = {"edges", "nodes", "node"}
_SCALARS = {str: pl.String(), int: pl.Int128(), float: pl.Float64(), bool: pl.Boolean()}

Record = dict[str, Any]


def read_json(data: bytes, name: str, wanted: WantedColumns) -> Part:
    if data.lstrip()[:1] not in b"[{":  # Pasted JSON may have a fence or comments around it.
        data = re.sub(rb"(?m)^(```|#|//).*", b"", data)
    lines = pl.read_lines(data, name="text", row_index_name=LINE, row_index_offset=1)
    text = pl.col("text").str.strip_chars(" \t,\ufeff")
    lines = lines.with_columns(text).filter(text != "")
    by_line = len(lines) > 1 and lines["text"].head(3).str.contains(r"^\{.*\}$").any()
    if not by_line or re.match(r"\[|\{$", lines["text"][0]):
        reply = _parse(data.decode(), name, 1) if data.lstrip().startswith(b"{") else None
        if reply and (records := _records_inside(reply, wanted)):
            return records_part(records, name, "records inside a JSON object", wanted)
        schema = {LINE: pl.UInt32, "text": pl.String}
        lines = pl.DataFrame(_split_document(data.decode(), name), schema, orient="row")
    for line in lines.filter(pl.col("text").str.len_bytes() > limits.MOST_LINE_BYTES)[LINE]:
        raise limits.line_too_long(name, line)
    part = records_part(map(_parse, lines["text"], repeat(name), lines[LINE]), name, "JSON", wanted)
    if len(lines):
        part.frame = part.frame.with_columns(lines[LINE].gather(part.frame[LINE] - 1))
    if len(lines) and not part.names:
        raise InputError(
            f"{name}, line {lines[LINE][0]:,} is not a JSON object with fields. "
            'Write each record like {"user_id": "1", "item_id": "A"}.'
        )
    return part


def records_part(
    records: Iterable[Record | None], name: str, format: str, wanted: WantedColumns
) -> Part:
    """A flat table of records, which LINE numbers from 1. None is a record that is not JSON."""
    whole, rest = Part(name, format, pl.DataFrame(), []), iter(records)
    frames: list[pl.DataFrame] = []
    # In a log, a field may be a list in one batch and text in the next.
    joined = [pl.selectors.list().list.join(", ")] if wanted.is_log else []
    while batch := list(islice(rest, BATCH if wanted.is_log else None)):
        columns = _ColumnBuilder(name, wanted).fields(batch, ())
        faults = ["not JSON" if record is None else None for record in batch]
        columns[FAULT] = pl.Series(faults, dtype=pl.String)
        columns[LINE] = pl.int_range(1, len(batch) + 1, dtype=pl.UInt32, eager=True)
        columns[LINE] += BATCH * len(frames)
        part = flat_part(pl.DataFrame(columns), name, format, wanted)
        frames.append(part.frame.with_columns(joined))
        whole.names = list(dict.fromkeys(whole.names + part.names))
        whole.notes += part.notes
        whole.warnings += part.warnings
        whole.lists |= part.lists
    whole.frame = pl.concat(frames, how="diagonal") if frames else whole.frame
    return whole


@dataclass
class _ColumnBuilder:
    """Gives a field one shape. A plain value, an object and a list of either mean the same."""

    name: str
    wanted: WantedColumns
    width: int = 0

    def fields(self, objects: list[Any], path: tuple[str, ...]) -> dict[str, pl.Series]:
        objects = [fields or {} for fields in objects]
        keys = list(dict.fromkeys(chain.from_iterable(objects)))
        if path and len(keys) > MOST_KEYS:
            common = dict(Counter(chain.from_iterable(objects)).most_common(MOST_KEYS))
            is_log = self.wanted.is_log
            keys = [
                key for key in keys if key in common or (is_log and self.wanted.keeps(str(key)))
            ]
        limits.check_width(self.name, self.width + len(keys))
        return {
            str(key): self.column([fields.get(key) for fields in objects], (*path, str(key)))
            for key in keys
        }

    def column(self, values: list[Any], path: tuple[str, ...], depth: int = 0) -> pl.Series:
        if len(path) + depth > limits.MOST_NESTING:
            raise limits.too_deep(f"{self.name}: the field {quoted(path[0])}")
        shapes = set(map(type, values)) - {type(None)}
        if list in shapes:
            lists = [[] if v is None else v if isinstance(v, list) else [v] for v in values]
            members = list(chain.from_iterable(lists))
            are_pairs = (isinstance(v, dict) and {"key", "value"} <= v.keys() for v in members)
            if self.wanted.is_log and members and all(are_pairs):
                pairs = [{str(v["key"]): _unwrapped(v["value"]) for v in row} for row in lists]
                return self.column(pairs, path, depth + 1)
            lengths = pl.Series(list(map(len, lists)))
            rows = np.repeat(np.arange(len(lists)), lengths)
            cells = pl.DataFrame({"row": rows, "cell": self.column(members, path, depth + 1)})
            filled = cells.group_by("row", maintain_order=True).agg("cell")["cell"]
            return filled.gather(((lengths > 0).cum_sum().cast(int) - 1).set(lengths == 0, None))
        nested = [value for value in values if type(value) is dict] if dict in shapes else []
        if keys := list(map(str, dict.fromkeys(chain.from_iterable(nested)))):
            usual = [*ranked("item id", keys), *ranked("price", keys), "#text"]
            main = "#text" if "#text" in keys else label_field(path[-1], keys) or usual[0]
            objects = [v if v is None or isinstance(v, dict) else {main: v} for v in values]
            if len(inner := set(keys) - {"cursor", "pageInfo"}) == 1 and inner < _GRAPHQL_WRAPPERS:
                return self.column([v and v.get(*inner) for v in objects], path, depth + 1)
            return pl.DataFrame(self.fields(objects, path)).to_struct()
        self.width += 1
        if len(shapes) == 1 and (dtype := _SCALARS.get(shapes.pop())):
            return pl.Series(values, dtype=dtype, strict=False).cast(pl.String)
        return pl.Series(list(map(_text, values)), dtype=pl.String)


def _text(value: object) -> str | None:
    if value is None or value == {}:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def _unwrapped(value: object) -> object:
    """Google Analytics writes a parameter's value as {"int_value": 7, "string_value": null}."""
    inner = value.values() if isinstance(value, dict) else [value]
    return next((value for value in inner if value is not None), None)


def _parse(text: str, name: str, line: int) -> Record | None:
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if re.search("depth|recursion", error.msg):
            raise limits.too_deep(f"{name}, line {line:,}") from error
        mended = _NOT_A_NUMBER.sub("null", text)
        return None if mended == text else _parse(mended, name, line)
    return record if type(record) is dict else None


def _split_document(text: str, name: str) -> Iterator[tuple[int, str]]:
    """Each record and its line, from an array or a run of objects."""
    decoder = json.JSONDecoder(parse_int=str)
    in_array, at, counted, line = False, 0, 0, 1
    try:
        while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
            if (text[at] == "]" and in_array) or (text[at] == "[" and not in_array):
                in_array, at = not in_array, at + 1
                continue
            line, counted = line + text.count("\n", counted, at), at
            end = decoder.raw_decode(text, at)[1]
            yield line, text[at:end]
            at = end
        if in_array:
            raise json.JSONDecodeError("The array is never closed", text, len(text.rstrip()))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno:,}, column {error.colno:,} is not valid JSON "
            f"({error.msg}). Mend it, or export the file again."
        ) from error
    except RecursionError as error:
        raise limits.too_deep(f"{name}, line {line:,}") from error


def _node(record: object) -> Record | None:
    """GraphQL wraps each record of a list."""
    if not isinstance(record, dict):
        return None
    return record["node"] if isinstance(record.get("node"), dict) else record


def _records_inside(reply: Record, wanted: WantedColumns, depth: int = 0) -> list[Any]:
    """The records that a lone object wraps, as {"data": {"orders": [...]}} does, or keys by ID."""
    own = [key for key, value in reply.items() if not isinstance(value, list)]
    if depth > limits.MOST_NESTING or (wanted.is_log and any(ranked(who, own) for who in WHO)):
        return []
    values = list(reply.values())
    are_records = all(isinstance(v, dict) and wanted.score(v) for v in values[:99])
    if len(values) > 1 and are_records and not wanted.score(islice(reply, 99)):
        return [{"id": key} | v if isinstance(v, dict) else None for key, v in reply.items()]
    found = [_records_inside(v, wanted, depth + 1) if isinstance(v, dict) else v for v in values]
    lists: list[list[Any]] = [
        [_node(record) for record in value]
        for value in found
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    best = max(lists, key=lambda records: wanted.score(records[0]), default=[])
    is_fuller = best and (wanted.score(best[0]) > wanted.score(own) or not wanted.score(own))
    return best if is_fuller else []
