"""The ways to spell numbers, dates and times. Each is DuckDB SQL that converts the text `v`, or else gives NULL."""

from talentry.library.sql.layout import EXACT
from talentry.library.sql.settings import DateOrder, DecimalMark

CURRENCY = (
    r"(?:US|CA|AU|NZ|HK|[ACRS])?\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|CAD|AUD|INR|SEK|NOK|DKK|PLN|CZK|BRL|zł|Kč|kr\.?|Fr\."
)
_APOSTROPHES = "'\u2019"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = "|".join([*_MONTHS, *(name[:3] for name in _MONTHS), "sept"])
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_CLOCK_FORMATS = [
    f"{hour}:%M{rest}{half}" for hour, half in (("%H", ""), ("%I", "%p")) for rest in ("", ":%S", ":%S.%n")
]
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"


def matches(pattern: str, text: str = "v") -> str:
    return f"regexp_full_match({text}, $${pattern}$$)"


def contains(pattern: str) -> str:
    return f"regexp_matches(v, $${pattern}$$)"


BOOLEAN = "CASE lower(v) WHEN 'true' THEN true WHEN 'false' THEN false END"
INTEGER = f"CASE WHEN {matches('0|-?[1-9][0-9]*')} THEN TRY_CAST(v AS BIGINT) END"
DECIMAL = f"CASE WHEN {matches('-?(0|[1-9][0-9]{0,14})([.][0-9]+)?')} THEN TRY_CAST(v AS DOUBLE) END"
ISO_DATE = f"CASE WHEN {matches('[0-9]{4}-[0-9]{2}-[0-9]{2}')} THEN TRY_CAST(v AS DATE) END"
HAS_CLOCK = contains(r"\d:\d\d")
HAS_SHORT_YEAR = contains(r"^(?:\D*\d\d?[^\d:]+){1,2}\d\d(?:[ ,T]|\z)")
_ZONED = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)"
INSTANT = f"CASE WHEN {matches(_ZONED)} THEN TRY_CAST(regexp_replace(v, ' ([+-])', '\\1') AS TIMESTAMPTZ) END"


def time(text: str = "v") -> str:
    parsed = f"try_strptime(replace({text}, ' ', ''), {_CLOCK_FORMATS})::TIMESTAMP::TIME"
    return f"CASE WHEN {matches(_CLOCK, text)} THEN {parsed} END"


def number(decimal: DecimalMark) -> str:
    """Read a number with this decimal mark, any thousands marks, and a sign, currency or percent sign."""
    other = "," if decimal == "." else "."
    grouped = [rf"[1-9]\d{{0,2}}(?:[{marks}]\d{{3}}){{1,4}}" for marks in (other, " ", _APOSTROPHES)]
    whole = "|".join([r"0|[1-9]\d{0,14}", *grouped, *([r"[1-9]\d?(?:,\d\d){1,5},\d{3}"] if decimal == "." else [])])
    digits = rf"(?:(?:{whole})(?:[{decimal}]\d+)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?"
    money, minus = f"(?:{CURRENCY})", "[-\u2212\u2013]"
    amount = f"(?:{money} ?{digits}|{digits}(?: ?(?:{money}|%))?)"
    negative = (
        rf"{minus} ?{amount}|{amount} ?{minus}|\( ?{amount} ?\)"
        rf"|{money} ?(?:{minus} ?{digits}|\( ?{digits} ?\))|(?:{digits}{minus}|\({digits}\)) ?(?:{money}|%)"
    )
    marks = rf"^[^\d{decimal}]+|\D+\z|[{other} {_APOSTROPHES}]"
    bare = f"regexp_replace(regexp_replace(v, $${money}$$, ''), $${marks}$$, '', 'g')"
    # Shifting the exponent gives exactly 0.07 for 7%, which dividing would not.
    size = f"TRY_CAST(replace({bare}, ',', '.') || if(contains(v, '%'), 'e-2', '') AS DOUBLE)"
    positive = rf"\+?{amount}"
    return f"""CASE
        WHEN {matches("(?i)-?inf(inity)?")} THEN TRY_CAST(v AS DOUBLE)
        WHEN ends_with(v, '{EXACT}') THEN TRY_CAST(rtrim(v, '{EXACT}') AS DOUBLE)
        WHEN {matches(positive)} THEN {size}
        WHEN {matches(negative)} THEN 0 - {size}
    END"""


def timestamp(order: DateOrder, first_year: int) -> str:
    """Read a date and any time. The order applies where the date has neither a month's name nor a long year first."""
    year, day = r"(\d{4}|\d\d)", r"(\d\d?)(?:st|nd|rd|th)?"
    spellings = [
        (r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)日?", "ymd"),
        (rf"{_WEEKDAY}({_MONTH})\.?[ -]{day},?[ -]{year}", "mdy"),
        (rf"(\d{{4}})[-/ ]({_MONTH})[-/ ](\d\d?)", "ymd"),
        (rf"{_WEEKDAY}{day}\.?[-/ ]?({_MONTH})\.?,?[-/ ]?{year}", "dmy"),
        (
            r"(\d\d)[-/.](\d\d?)[-/.](\d\d?)" if order == "ymd" else rf"(\d\d?)(?:[-/]|\. ?)(\d\d?)(?:[-/]|\. ?){year}",
            order,
        ),
    ]
    patterns = [(rf"(?i)^{pattern}(?:(?:,? +|T)({_CLOCK}))?\z", [*names, "t"]) for pattern, names in spellings]
    parts = "STRUCT(y TEXT, m TEXT, d TEXT, t TEXT)"
    branches = " ".join(
        f"WHEN {contains(pattern)} THEN regexp_extract(v, $${pattern}$$, {names})::{parts}"
        for pattern, names in patterns
    )
    full_year = f"if(length(p.y) = 4, p.y::INT, {first_year} + (p.y::INT + 100 - {first_year % 100}) % 100)"
    month = f"coalesce(TRY_CAST(p.m AS INT), list_position({[name[:3] for name in _MONTHS]}, lower(left(p.m, 3))))"
    date = f"TRY_CAST({full_year} || '-' || {month} || '-' || p.d AS DATE)"
    moment = f"{date} + if(p.t = '', TIME '00:00', {time('p.t')})"
    iso = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?)?"
    return f"""CASE
        WHEN {matches(iso)} THEN TRY_CAST(v AS TIMESTAMP)
        ELSE list_transform([CASE {branches} END], lambda p: {moment})[1]
    END"""
