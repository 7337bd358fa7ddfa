"""The one table of column names, as shops, analytics tools, databases and data sets spell them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

from segue.data.event_types import EventMeanings

_ID = "(id|ids|uuid|guid|key|code|no|nr|num|number|ref|idx|hash)"
_USER = (
    "(user|customer|cust|member|shopper|buyer|reviewer|reader|listener|viewer|subscriber|player"
    "|student|kunde|kunden|cliente|usuario|utilisateur)"
)
_ITEM = (
    "(item|product|prod|article|movie|film|book|song|track|video|game|news|recipe|course|anime"
    "|listing|goods|artikel|produkt|produit|producto|articulo)"
)
_LINE = "((order|cart|basket)?(line|item|lineitem|product)s?)"
_ACT = (
    "(event|order|invoice|purchase|transaction|trans|txn|sale|click|view|visit|review|rating"
    "|interaction|action|activity|log|play|hit|derived|diary|viewing|bestell)"
)
_ORDER = "((sales)?order|invoice|transaction|txn|receipt|basket|checkout|purchase|bill|ticket)"
_EVENT = "(event|action|interaction|behaviou?r|activity|engagement)"
_WHEN = "(timestamp|tstamp|datetime|date|time|ts|dt|datum)"
_UNIT = "(utc|gmt|local|iso|unix|epoch|s|sec|secs|seconds|ms|millis|us|usec|micros|ns)?"
_DONE = "(occurred|ordered|purchased|viewed|clicked|rated|played|watched|seen|read|placed)"
_ANOTHER_TIME = (
    "birth|dob|sign|regist|join|releas|publi|expir|deliver|ship|cancel|first|last|upd|modif|fulfil"
    "|export|sync|^etl|load|ingest|insert|refund|return"
)
_PRICE = "(price|cost|amount|preis|prix|precio|prezzo|preco|prijs|pris|cena|цена)"

# For each role, patterns from the surest name to the least sure. A row number goes by "id", "index"
# or no name at all, so none of those is a name for a log's user or item.
NAMES = {
    "user": (
        f"{_USER}(unique|user)?{_ID}|id{_USER}|uid|usertoken|kundennummer",
        f"{_USER}s?|(account|person|profile|contact|household|client){_ID}|client"
        f"|({_ACT}|external|app|billing){_USER}{_ID}",
        f"({_USER}|billing|contact)?e?mail(address)?",
        f"({_USER}|profile)(user)?(name|login)|login",
    ),
    "visitor": (
        f"(id|full)?visitor{_ID}?|(userpseudo|anonymous|anon|cookie|distinct|guest|domainuser){_ID}",
    ),
    "session": (
        f"(user|ga|browser|domain)?session(id|uuid|token)?|visit{_ID}|idvisit|sid",
        f"session{_ID}",
    ),
    "device": (f"device{_ID}",),
    "order": (
        "(?!.*(last|first)).*order(id|uuid|guid)",
        f"{_ORDER}(id|uuid|guid)|id{_ORDER}",
        f"{_ORDER}({_ID}|name|reference)|bestellnummer|rechnungsnummer",
        "order|invoice|receipt|basket",
        "name",  # Shopify's, which counts only if its cells look like "#1001".
    ),
    "sequence": (
        "(event|hit|action)?(seq|sequence|step)(no|num|number|index|id)?|timeframe|addtocartorder"
        "|(event|hit)(index|number|order)",
    ),
    "item": (
        f"{_ITEM}{_ID}|id{_ITEM}|({_ITEM}s?|{_LINE}|variant)?skus?{_ID}?|(parent)?asins?|stockcode"
        f"|iid|variants?{_ID}|artikelnummer|(?!item){_ITEM}s{_ID}|imdb(id)?|t?const",
        f"(content|business|venue|app|post|offer|artist|album|material|part){_ID}|aid|pid"
        "|(catalog)?objectids?|tmdb(id)?"
        f"|({_ITEM}|variant)?(isbn(10|13)?|ean(13)?|upc|gtin|barcode|handle|slug)"
        f"|(?!order|line|cart|basket|.*(last|(line|order)item)).+({_ITEM}1?id|sku)",
        _ITEM,
        # A list or a count. An item's ID or address, or that of an order's line or a diary's entry.
        f"{_ITEM}s|{_LINE}{_ID}|(letterboxd|.*{_ITEM})ur[il]",
        f"({_ITEM}s?|{_LINE})(name|title)",
        "title|name",
    ),
    "time": (
        f"{_DONE}(at|on|{_WHEN}){_UNIT}|{_WHEN}{_DONE}|watchdate",
        f"(unix|epoch|utc|local)?{_ACT}?{_WHEN}{_UNIT}|(unix|epoch){_UNIT}|uts|tdat|when"
        f"|{_WHEN}of{_ACT}|order(purchase|placed){_WHEN}|zeit|zeitstempel|uhrzeit|fecha|heure",
        f"{_ACT}?(created|creation|create)(at|on|{_WHEN})?{_UNIT}|date(created|add(ed)?){_UNIT}|day"
        f"|(original|client|device|dvcecreated){_ACT}?{_WHEN}|start{_WHEN}",
        f"(paid|processed|added|started|recorded|logged)(at|on|{_WHEN})|datepaid",
        f".*(sent|received|upload(ed)?|server|collector)(at|on|{_WHEN}){_UNIT}",
    ),
    "type": (
        f"({_EVENT}|transaction|feedback|reaction)(type|name|kind)|btag",
        _EVENT,
        "type|kind|feedback|reaction|signal|verb",
    ),
    "rating": (
        f"({_USER}|my|your|star|review)?ratings?(10)?|stars|overall",
        f"(review|my|{_USER})?score|rate|{_ITEM}rating",
    ),
    "quantity": (
        f"({_ITEM}|order)?(quantity|qty)(ordered|sold)?|units(sold)?|menge|cantidad|quantite",
    ),
    "status": (
        f"(display|current)?({_LINE}|{_ORDER}|financial|payment|fulfill?ment|post)?"
        "(status|state|result|outcome)(name|label|code|text)?",
    ),
    "undone": (
        f"(is|was|date|order|{_LINE})?(cancell?ed|refunded|returned|voided|failed)(at|on|date)?"
        "|(cancel(l?ation)?|refund|return)(date|reason)",
    ),
    "clicked": ("(is|was|has)?(click(ed)?|clk)|label",),
    "disliked": ("(is|was|has)?(hated?|disliked?|notinterested)",),
    "shown": ("isimpression",),
    "title": (
        f"({_ITEM}s?|{_LINE}|display)?title|({_ITEM}s?|{_LINE})name|titel|titre|titulo|bezeichnung",
        f"(display)?name|nom|nombre|{_ITEM}",
    ),
    "description": (f"({_ITEM}|short|long|detail)?(description|desc)|beschreibung|bodyhtml",),
    "facet": (
        f"({_ITEM}|main|sub)?(brand|category|categories|genres?)(name|code|path|[1-5])?"
        f"|{_ITEM}type|vendor|manufacturer",
    ),
    "list": (
        f"({_ITEM})?(tags|genres|categories|keywords|labels|colou?rs|topics|collections|brands"
        "|authors|artists|directors)",
    ),
    "price": (f".*{_PRICE}(.{{3}})?",),
    "currency": (".*(currency(code|id)?|wahrung|devise|moneda|waluta)",),
    "measure": (".*(weight|stock|quantity|rating)(.{3})?",),
    "product": (f"handle|(item|product)?group{_ID}|parent({_ITEM}|sku)?{_ID}?|product{_ID}",),
    "code": (".*(sku|asin|isbn(10|13)?|gtin|barcode|zip|zipcode|postcode|phone)|ean(13)?|upc",),
    "row number": (r"|index|level0|indexlevel0|unnamed\d*|row(id|no|num|number)?",),
}
# In an item file, a plain "id" is the item's.
NAMES["item id"] = (NAMES["item"][0], f"{_ID}|{NAMES['item'][1]}", *NAMES["item"][2:])

# The objects whose fields can't have a role: a customer's status is not an order's.
_PERSON = f"({_USER}|person|billing)(properties|details|address)?|traits"
_NOT_INSIDE = dict.fromkeys(("order", "status", "undone", "type", "title"), _PERSON)
_NOT_INSIDE["user"] = "(order)?lines?(items?)?"

VAGUE_FROM = {"item": 3, "item id": 3, "order": 4, "type": 2, "rating": 0}
"""From this rank on, a name counts only if the column's values bear it out."""
UNNAMED = 99
"""The rank of a column that only its values propose."""
ITEM_NAMES_FROM = 4
"""From this rank on, an item column holds names rather than IDs."""
UPLOAD_TIME = 4
"""The rank of a time at which an event was sent or received."""

WHO = ("user", "visitor", "session", "device")
"""The roles that can say whose history a row is in, with no flag."""

TEXT_ROLES = ("title", "description", "facet", "list")

DATE_AND_CLOCK = r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})[ T,]+\d\d?:\d\d"
"""A cell that shows a column to hold times, whatever the language of its name."""

_VERB = "(view|click|cart|add|play|watch|read|open|visit|share|rat|checkout|pv)(e?s|e?d|e|ing)?"
_NOUN = f"({_ITEM}|page|details?|content|list|to|basket|bag|begin|start(ed)?|pdp)"
_PLAIN_EVENT = re.compile(f"({_NOUN}|{_VERB}){{0,2}}{_VERB}({_NOUN}|{_VERB}){{0,3}}")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A name without its case, accents, punctuation or trailing unit, as in "Date (UTC)"."""
    bare = re.sub(r"(?<=\w)\s*[(\[][^()\[\]]*[)\]]$", "", name[:200].strip())
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", bare).casefold()))


@lru_cache(maxsize=16_384)
def rank(role: str, name: str) -> int:
    """How surely a name means a role, from 0 for surest to UNNAMED.

    A nested field counts by its path ("user.id") or by its last steps.
    """
    *parents, field = name.split(".")[-2:]
    if parents and role in _NOT_INSIDE and re.fullmatch(_NOT_INSIDE[role], key(parents[0])):
        return UNNAMED
    spellings = {key(name), key("".join([*parents, field])), key(field)}
    for tier, pattern in enumerate(NAMES[role]):
        if any(re.fullmatch(pattern, spelling) for spelling in spellings):
            return tier
    return UNNAMED


def has_role(name: str, *roles: str) -> bool:
    return any(rank(role, name) < UNNAMED for role in roles)


def ranked(role: str, names: Iterable[str]) -> list[str]:
    """The names that could mean a role, the surest and least nested first."""
    found = [name for name in names if has_role(name, role)]
    return sorted(found, key=lambda name: (rank(role, name), name.count(".")))


def is_event_word(text: str) -> bool:
    """Whether a cell names what a user did. An order's status, such as "paid", doesn't."""
    is_known = EventMeanings().kind(text[:60]) not in ("click", "fulfilment", "refund")
    return is_known or bool(_PLAIN_EVENT.fullmatch(key(text[:60])))


def last_step(name: str) -> str:
    """The key of a nested field's own name: "name" for "order.customer.name"."""
    return key(name.rpartition(".")[2])


def is_code(name: str) -> bool:
    """Whether a column's digits label something rather than measure it."""
    last_word = re.search(r"(?i:(^|[\W_])(id|code|no))$|[a-z](Id|ID|Code|No)$", name)
    return bool(last_word) or has_role(name, "code")


def is_date_name(name: str) -> bool:
    """Whether a name promises dates, so that a number or a short date under it is one."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold()
    dated = r"\b(date|datum|timestamp|published|released|expires)\b|( at| ts|created|updated)$"
    return bool(re.search(dated, words))


def may_be_time(name: str, holds_times: bool = False) -> bool:
    """Whether a column may be an event's time, and not another's, such as a delivery's."""
    timely = holds_times or re.search(r"(?i:date|time|stamp|[\W_](at|on|ts)$)|[a-z](At|On)$", name)
    return has_role(name, "time") or bool(timely and not re.search(_ANOTHER_TIME, key(name)))
