"""The result of a query on PostgreSQL. No message made here holds the password."""

import re
from urllib.parse import quote, unquote

import polars as pl

from segue.errors import InputError, needs_extra
from segue.readers.wording import cause, printable, without_password

CONNECT_SECONDS = 5

_SCHEME = re.compile(r"(?i)postgres(ql)?(\+\w+)?://")
# A password may hold anything, so it runs to the first @ that a host can follow.
_PARTS = re.compile(
    r"(?s)(?:(?P<user>[^:/?]*?)(?::(?P<password>.*?))?@)??"
    r"(?P<place>(?:\[[^]@]*\]|:\d+|[^@:/?\[])*+(?:/[^@?]*)?)(?:\?(?P<query>\w+=.*)?)?"
)


def is_postgres(source: object) -> bool:
    return isinstance(source, str) and bool(_SCHEME.match(source))


def read_query(url: str, name: str, query: str | None, flag: str) -> pl.DataFrame:
    """Run a query in a read-only transaction. `name` and `flag` are for messages."""
    if not query:
        raise InputError(f'{name} needs a query. Pass {flag} "SELECT * FROM your_table".')
    with needs_extra("postgres"):
        from adbc_driver_postgresql import dbapi

    uri = _libpq_uri(url)
    remedy = "Check the URL, and that the server is running."
    try:
        with dbapi.connect(uri) as connection, connection.cursor() as cursor:
            remedy = f"Check {flag}."
            cursor.execute("SET TRANSACTION READ ONLY")
            table = pl.DataFrame(cursor.execute(query).fetch_arrow())
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"{name}: the result can't be read ({cause(error).partition('. ')[0]}). In {flag}, "
            "give each column its own name, and cast those of rare types, like interval, to text."
        ) from None
    except dbapi.Error as error:
        said = re.sub(r"^[A-Z_]+: (\[libpq\] )?", "", str(error).replace(uri, name))
        said = without_password(said.strip().partition("\n")[0])
        raise InputError(f"{name}: {printable(said, 300).rstrip('.')}. {remedy}") from None
    return table.with_columns(map(_as_in_a_file, table))


def _as_in_a_file(cells: pl.Series) -> pl.Series:
    """The driver gives a uuid as bytes, a numeric as text, and types it doesn't know as bytes."""
    if cells.dtype == pl.Binary:
        return pl.select(_uuid_text(pl.lit(cells))).to_series().alias(cells.name)
    if cells.dtype == pl.List(pl.Binary):
        return cells.list.eval(_uuid_text(pl.element()))
    if not isinstance(cells.dtype, pl.BaseExtension):
        return cells
    kind, cells = cells.dtype.ext_metadata() or "", cells.ext.storage()
    if cells.dtype == pl.Binary:
        return cells.cast(pl.String) if '"citext"' in kind else cells.clear(len(cells))
    if '"numeric"' not in kind:
        return cells
    if cells.str.contains(r"\.\d*[1-9]").any():
        return cells.cast(pl.Float64, strict=False)
    return cells.str.replace(r"\.0+$", "")  # Whole numbers may be IDs too long for a float.


def _uuid_text(cells: pl.Expr) -> pl.Expr:
    groups = cells.bin.encode("hex").str.replace(r"^(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
    return pl.when(cells.bin.size() == 16).then(groups)


def _libpq_uri(url: str) -> str:
    """Escape every value, as libpq would take a part of `p@ss/word` for the host and quote it."""
    if not (parts := _PARTS.fullmatch(_SCHEME.sub("", url, count=1))):
        raise InputError("Write the database's URL like postgresql://user@host:5432/name.")
    given = (pair.partition("=")[::2] for pair in (parts["query"] or "").split("&"))
    values = {"connect_timeout": str(CONNECT_SECONDS), "user": parts["user"]}
    values |= {"password": parts["password"], **dict(given)}
    pairs = (f"{name}={quote(unquote(text), safe='')}" for name, text in values.items() if text)
    return f"postgresql://{parts['place']}?{'&'.join(pairs)}"
