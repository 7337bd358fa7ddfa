"""The limits on what a file may hold, and decoding its text within them."""

from segue.errors import InputError

MIB = 2**20
MOST_LINE_BYTES = 4 * MIB
MOST_COLUMNS = 2_000
MOST_NESTING = 32
HEAD_ROWS = 60
"""How far down a header is looked for."""
MOST_UNPACKED_BYTES = 16 * 1024 * MIB
MOST_COMPRESSION_RATIO = 200
"""Real logs pack 3 to 50 times. Files that unpack to under 32 MiB may pack any amount."""


def check_unpacked(name: str, packed: int, unpacked: int) -> None:
    if max(packed, unpacked) > MOST_UNPACKED_BYTES:
        raise InputError(f"{name} is over the limit of 16 GiB unpacked. Split it into parts.")
    if unpacked > max(32 * MIB, MOST_COMPRESSION_RATIO * packed):
        raise InputError(
            f"{name} unpacks to over {MOST_COMPRESSION_RATIO} times its size, which is the limit. "
            "If it is real data, unpack it or save it as CSV first."
        )


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has over {MOST_COLUMNS:,} columns, which is the limit. "
            "Export one row for each event or item, with fewer columns."
        )


def line_too_long(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,} is over the limit of {MOST_LINE_BYTES // MIB} MiB a line. "
        "Check that the file is a table with one row on each line."
    )


def too_deep(place: str) -> InputError:
    return InputError(
        f"{place} is nested over {MOST_NESTING} deep, which is the limit. Export flatter records."
    )
