"""JSON Lines and JSON arrays. Every value is read as text, so no ID passes through a float."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import orjson
import polars as pl

from segue.errors import InputError
from segue.readers.formats import limits
from segue.readers.formats.header import FAULT, LINE, Part, WantedColumns
from segue.readers.formats.nested import flat_part, label_field
from segue.readers.names import ranked
from segue.readers.wording import quoted

BATCH = 20_000
"""How many of a log's records are held as Python objects at once."""
MOST_KEYS = 100
"""Of a nested object with more keys, only the commonest are read, and those that a log needs."""

_BETWEEN = re.compile(r"[\s,]*")

Record = dict[str, Any]


def read_json(data: bytes, name: str, wanted: WantedColumns) -> Part:
    if data.lstrip()[:1] not in b"[{":  # Pasted JSON may have a fence or comments around it.
        data = re.sub(rb"(?m)^(```|#|//).*", b"", data)
    lines = pl.read_lines(data, name="text", row_index_name=LINE, row_index_offset=1)
    text = pl.col("text").str.strip_chars(" \t,\ufeff")
    lines = lines.with_columns(text).filter(text != "")
    by_line = len(lines) > 1 and lines["text"].head(3).str.contains(r"^\{.*\}$").any()
    by_line &= not re.match(r"\[|\{$", lines["text"][0])
    texts = lines.iter_rows() if by_line else _split_document(data.decode(), name, wanted)
    records = ((line, _parse(text, name, line)) for line, text in texts)
    part = records_part(records, name, "JSON", wanted)
    if len(part.frame) and not part.names:
        raise InputError(
            f"{name}, line {part.frame[LINE][0]:,} is not a JSON object with fields. "
            'Write each record like {"user_id": "1", "item_id": "A"}.'
        )
    return part


def records_part(
    records: Iterable[tuple[int, Record | None]], name: str, format: str, wanted: WantedColumns
) -> Part:
    """A flat table of records, each given with its line. None is a record that is not JSON."""
    parts, rest = [], iter(records)
    while batch := list(islice(rest, BATCH if wanted.is_log else None)):
        columns = _ColumnBuilder(name, wanted).fields([record for _, record in batch], ())
        faults = ["not JSON" if record is None else None for _, record in batch]
        columns[LINE] = pl.Series([line for line, _ in batch], dtype=pl.UInt32)
        columns[FAULT] = pl.Series(faults, dtype=pl.String)
        parts.append(flat_part(pl.DataFrame(columns), name, format, wanted))
    if not parts:
        return Part(name, format, pl.DataFrame(), [])
    # In a log, a field may be a list in one batch and text in the next.
    joined = [pl.selectors.list().list.join(", ")] if wanted.is_log else []
    return replace(
        parts[0],
        frame=pl.concat([part.frame.with_columns(joined) for part in parts], how="diagonal"),
        names=list(dict.fromkeys(name for part in parts for name in part.names)),
        lists=tuple({name for part in parts for name in part.lists}),
    )


@dataclass
class _ColumnBuilder:
    """Gives a field one shape. A plain value, an object and a list of either mean the same."""

    name: str
    wanted: WantedColumns
    width: int = 0

    def fields(self, objects: list[Any], path: tuple[str, ...]) -> dict[str, pl.Series]:
        objects = [fields or {} for fields in objects]
        counts = Counter(chain.from_iterable(objects))
        unread = [key for key, _ in counts.most_common()[MOST_KEYS:]] if path else []
        for key in unread:
            if not (self.wanted.is_log and self.wanted.keeps(str(key))):
                del counts[key]
        limits.check_width(self.name, self.width + len(counts))
        return {
            str(key): self.column([fields.get(key) for fields in objects], (*path, str(key)))
            for key in counts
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
        if dict in shapes and (
            keys := [*{str(k): 0 for v in values if type(v) is dict for k in v}]
        ):
            usual = [*ranked("item id", keys), *ranked("price", keys), "#text"]
            main = "#text" if "#text" in keys else label_field(path[-1], keys) or usual[0]
            objects = [v if v is None or isinstance(v, dict) else {main: v} for v in values]
            return pl.DataFrame(self.fields(objects, path)).to_struct()
        self.width += 1
        return pl.Series(values if shapes <= {str} else list(map(_text, values)), dtype=pl.String)


def _text(value: object) -> str | None:
    if value is None or value == {}:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def _unwrapped(value: object) -> object:
    """Google Analytics writes a parameter's value as {"int_value": 7, "string_value": null}."""
    inner = value.values() if isinstance(value, dict) else [value]
    return next((value for value in inner if value is not None), None)


def _parse(text: str, name: str, line: int) -> Record | None:
    if len(text) > limits.MOST_LINE_BYTES:
        raise limits.line_too_long(name, line)
    try:
        record = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if re.search("depth|recursion", error.msg):
            raise limits.too_deep(f"{name}, line {line:,}") from error
        return None
    return record if isinstance(record, dict) else None


def _split_document(text: str, name: str, wanted: WantedColumns) -> Iterator[tuple[int, str]]:
    """Each record and its line, from an array, a run of objects, or an API's {"data": [...]}."""
    decoder = json.JSONDecoder(parse_int=str)
    start = len(text) - len(text.lstrip())
    in_array = text.startswith("[", start)
    at, counted, line = start + in_array, 0, 1
    try:
        while (gap := _BETWEEN.match(text, at)) and (at := gap.end()) < len(text):
            if (text[at] == "]" and in_array) or (text[at] == "[" and not in_array):
                in_array, at = not in_array, at + 1
                continue
            line, counted = line + text.count("\n", counted, at), at
            record, end = decoder.raw_decode(text, at)
            alone = at == start and not text[end:].strip()
            if alone and (inner := _records_field(record, wanted)):
                opening = re.search(rf'"{re.escape(inner)}"\s*:\s*(?=\[)', text)
                if opening:
                    text = text[: decoder.raw_decode(text, opening.end())[1]]
                    at = opening.end()
                    continue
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


def _records_field(record: dict[str, Any], wanted: WantedColumns) -> str | None:
    """The key under which a lone object holds the real records, if it does."""
    scores = {
        field: wanted.score(value[0])
        for field, value in record.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    own = wanted.score(field for field in record if field not in scores)
    best = max(scores, key=scores.__getitem__, default=None)
    return best if best and (scores[best] > own or not own) else None
