"""XML, such as a Google product feed in RSS or Atom, as records."""

from typing import Any
from xml.parsers.expat import ExpatError

import xmltodict

from segue.errors import InputError
from segue.readers.formats.header import Part, WantedColumns
from segue.readers.formats.limits import MOST_NESTING, too_deep
from segue.readers.formats.records import Record, records_part
from segue.readers.wording import cause

_RECORD_TAGS = ("item", "entry", "product", "offer", "shopitem", "row", "record", "event", "order")


def read_xml(data: bytes, name: str, wanted: WantedColumns, encoding: str | None) -> Part:
    """Reads the outermost elements that have a record's usual name, such as `item`."""
    records: list[Record] = []

    def collect(path: list[tuple[str, Any]], key: str, value: Any) -> tuple[str, Any] | None:
        if len(path) > MOST_NESTING:
            raise too_deep(name)
        around = [tag.rpartition(":")[2].casefold() in _RECORD_TAGS for tag, _ in path[1:]]
        if isinstance(value, dict) and around[-1:] == [True] and sum(around) == 1:
            # A feed may give both <title> and <g:title>.
            twice = (tag for tag, v in value.items() if isinstance(v, list) and v[0] == v[-1])
            records.append(value | {tag: value[tag][0] for tag in twice if len(value[tag]) == 2})
            return None
        return None if key.startswith("xmlns") else (key.rpartition(":")[2], value)

    try:
        # Entities are refused, as they can read other files or fill memory.
        xmltodict.parse(
            data.lstrip(), encoding, attr_prefix="", postprocessor=collect, disable_entities=True
        )
    except (ExpatError, ValueError, LookupError) as error:
        raise InputError(
            f"{name} is not valid XML ({cause(error)}). Mend it, or pass "
            f"{wanted.flag('encoding')} if it is not in the encoding that it declares."
        ) from error
    if not records:
        raise InputError(
            f"{name} is XML, but has no <item>, <entry> or <product> elements. Export it as CSV."
        )
    return records_part(records, name, "XML", wanted)
