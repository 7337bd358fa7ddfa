"""A filter, boost or pin that is well formed, but does nothing. The list is still made."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import orjson

from segue.ranking.conditions import Condition

Rule = Literal["filter", "boost", "pin"]
LONGEST_QUOTE = 200


class Mistake(NamedTuple):
    rule: Rule
    message: str

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


def nothing_matches(rule: Rule, *filters: Mapping[str, Condition]) -> Mistake:
    written = [
        {name: own[name].model_dump(by_alias=True, exclude_none=True, warnings=False)}
        for own in filters
        for name in own
    ]
    return Mistake(rule, f"no item matches {' and '.join(map(quoted, written))}.")


def quoted(value: object) -> str:
    text = orjson.dumps(value).decode()
    return text if len(text) <= LONGEST_QUOTE else f"{text[:LONGEST_QUOTE]}..."
