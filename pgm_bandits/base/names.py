"""What a column's name says of its contents, where the values alone leave that open."""

import re

_KINDS = {
    "moment": r"(day|date|datetime|time|timestamp|ts|dt|week|period|round)s?",
    "time": r"(hour|minute|month|year|quarter|weekday)s?",  # which says when only beside a date
    "place": r"position|slot",
    "label": r"id|uuid|uid|guid|key|code|zip|zipcode|postcode|sku|type|category|class|group|segment"
    r"|household|user|customer|visitor|member|account|session|store|shop|site|branch|campaign"
    r"|channel|device|country|region|state|city|market|brand|cluster|variant",
    "quantity": r"age|price|cost|count|num|n|amount|size|length|duration|distance|income|score"
    r"|rating|tenure|quantity|qty|total|spend|discount|percent|pct|rank|temperature|weight|height"
    r"|visits|views|clicks|orders|purchases|days|weeks|months|years|minutes|seconds|[xz]\d*",
    "trials": r"impr\w*|imps?|trials|\w*views|shown|exposures?|visit\w*|sessions|sends|sent"
    r"|delivered",
    "outcome": r"(click|conver|purchas|order|transact|reward|respon)\w*",
    "money": r"revenue|sales?|spen[dt]|amount|price|paid|profit|margin|gmv|turnover|basket|total"
    r"|(purchas|order|transact|payment)\w*|usd|eur|gbp",
    "upkeep": r"(export|fetch|updat|modif|load|sync|download|ingest|retriev|extract|process)\w*",
}
_EVENT = re.compile(
    r"(event|impression|request|decision|view|row|log|record) ?(id|uuid)|id|event|uuid|guid"
)


def words(name: str) -> list[str]:
    """``["user", "id"]`` for ``user_id``, ``User ID`` and ``userId``."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def suggests(name: str, *kinds: str) -> bool:
    """Whether a word of the name is of one of these kinds."""
    return any(re.fullmatch(_KINDS[kind], word) for kind in kinds for word in words(name))


def names_labels(name: str) -> bool:
    """Whether whole numbers under it are labels. The last word decides, as in ``store_size``."""
    return suggests("".join(words(name)[-1:]), "label", "place")


def names_events(name: str) -> bool:
    """Whether it is the usual name for a row's own id."""
    return bool(_EVENT.fullmatch(" ".join(words(name))))


def term_name(column: str) -> str:
    """As a formula takes it."""
    return column if column.isidentifier() and column.isascii() else f"`{column}`"
