"""Rule-based parsing of English for guided mode, since a tiny model cannot do it."""

import difflib
import re
from decimal import Decimal

SMALL_TALK = (
    "Hello there", "Hi, good morning", "How are you today?", "Thank you very much", "Thanks, that is all",
    "Goodbye, have a nice day", "Who are you?", "Are you a human or a robot?", "What can you do?",
    "OK, great", "Yes", "No", "Never mind", "Nice weather today", "Tell me a joke", "You have been very helpful",
)  # fmt: skip

STOP_WORDS = frozenset(
    """a about all also am an and any are as at be been but by can could did do does for from get give had has have
    he hello her hi him his how i i'd i'm i've if in is it it's its just know let like me my need no not now of on one
    or our please she should show so some tell than thanks that the their them then there these they this those to
    today up us want was we were what what's whats when where which who why will with would you your""".split()  # noqa: SIM905
)

WEAK_VERBS = frozenset(["open", "create", "add", "make", "new", "set", "send", "issue", "do", "get", "update"])

WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")
IDENTIFIER = re.compile(r"(?<![\w.-])(?=[\w-]{0,40}\d)[A-Za-z]\w*(?:-\w+)*|(?<![\w.-])\d+(?:-\w+)+|(?<=#)\d+")
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
WHOLE = re.compile(
    r"\b(full|fully|whole|entire|entirely|everything|complete|completely|total"
    r"|all (of|the|my|our|his|her|their)|100 ?%)",
    re.I,
)
PART = re.compile(r"\b(half|third|quarter|part|some|percent|minus|less|except|apart from)\b|(?<!100)(?<!100 )%", re.I)
RULED_OUT_ID = re.compile(
    rf"\b(?:but |and )?(?:not|except|instead of|rather than) (?:\w+ )?#?(?:{IDENTIFIER.pattern})", re.I
)
DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")
LITERAL = re.compile(r'"([^"\n]+)"|`([^`\n]+)`|(?<!\S)([\w.~-]*(?:/[\w.-]*\w)+/?)')
JOINER = re.compile(r"(and|also|then|plus|as well|while you'?re at it|oh and|btw|separately|second(ly)?)\b[ ,]*", re.I)
ASKING = re.compile(
    r"(please|pls|can|could|would|will|do|does|did|is|are|has|have|was|what'?s?|where'?s?|when|which|who|why|how"
    r"|tell|show|check|look|find|give|let me know|remind|i need|i want|i'd like)\b",
    re.I,
)
# About what has happened or how things work: never a request to act.
INQUIRY = re.compile(
    r"^(so |and |also |hi |hey )?"
    r"(is|are|was|were|has|have|did|does|why|when|where'?s?|what'?s?|how(?! about)|which|who)\b"
    r"|\b(whether|wondering if|know if|check if|tell me (if|how)|(do|can|should) i (need to|have to))\b",
    re.I,
)
NEGATION = re.compile(
    r"\b(do ?n'?o?t|does ?n'?o?t|should ?n'?o?t|must ?n'?o?t|need ?n'?t|won'?t be|never|not|no|without"
    r"|hold off|instead of|rather than|forget( about)?|skip|avoid)\b",
    re.I,
)
PROHIBITION = re.compile(
    r"(please |pls |but |just )*(do ?n'?o?t|never|no need|hold off)\b"
    r"(?! (have|know|see|remember|think|understand))",
    re.I,
)
CORRECTION = re.compile(r"(but |make it |just |only )", re.I)

_BOUNDARY = re.compile(r"(?<=[.?!;:,])\s+|\n+|\s[-\u2013\u2014]\s|\s(?=(?:and|but|also|then|just|plus)\s)", re.I)
_NUMBER = re.compile(
    r"(?<![\w.,-])(?P<sign>-)?(?P<unit>[$€£])?(?P<digits>\d+(?:[.,]\d+)*|\.\d+)(?![\d%]|[.,]\d|(?!usd|eur|gbp)[a-z]|\s?(?:%|percent)|-)",
    re.I,
)
_CURRENCY = re.compile(r"\s?([$€£]|(dollars?|bucks|usd|euros?|eur|pounds?|gbp|quid)\b)", re.I)
_CENTS = re.compile(r"\s?(cents?|pence)\b", re.I)
_UNITS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_NUMBER_WORDS = {word: value for value, word in enumerate(_UNITS)} | {word: 20 + 10 * i for i, word in enumerate(_TENS)}
_ANY_NUMBER_WORD = "|".join([*_NUMBER_WORDS, "hundred", "thousand"])
_SPELLED = re.compile(
    rf"\b(?:{_ANY_NUMBER_WORD})\b(?:(?:[ -]|(?:(?<=hundred)|(?<=thousand)) and )(?:{_ANY_NUMBER_WORD})\b)*",
    re.I,
)


def clauses(text: str) -> list[str]:
    text = _SPELLED.sub(lambda found: found[0].replace(" and ", " "), text.replace("\u2019", "'"))
    return [clause.strip() for clause in _BOUNDARY.split(text) if WORD.search(clause)]


def content_words(text: str) -> set[str]:
    """Return the words that are left without ids, amounts and stop words."""
    bare = _CURRENCY.sub(" ", _SPELLED.sub(" ", WHOLE.sub(" ", IDENTIFIER.sub(" ", EMAIL.sub(" ", text)))))
    return {word for word in WORD.findall(bare.lower()) if not word.isdigit()} - STOP_WORDS - {"order", "number", "id"}


def words_of(name: str) -> list[str]:
    """Split into words an identifier such as `refund_order` or `refundOrder`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def mentions(text: str, word: str) -> bool:
    """Return whether the text has the word, also in another inflection or with a typo."""
    stem = word.removesuffix("e")
    return any(
        found == word or (len(stem) > 3 and found.startswith(stem)) or (len(word) > 5 and _is_typo(found, word))
        for found in WORD.findall(text.lower())
    )


def _is_typo(found: str, word: str) -> bool:
    swapped = sorted(found) == sorted(word) and found[:3] == word[:3]
    return swapped or (found[0] == word[0] and difflib.SequenceMatcher(None, found, word).ratio() > 0.82)


def numbers(text: str) -> list[tuple[Decimal, bool]]:
    """Return each number outside an identifier, and whether it is marked as money."""
    text = IDENTIFIER.sub(" ", text)
    found = [(_parse_digits(m["digits"], m["sign"]), m["unit"], m.end()) for m in _NUMBER.finditer(text)]
    found += [(_parse_words(m[0]), None, m.end()) for m in _SPELLED.finditer(text)]
    return [
        (value / 100, True) if _CENTS.match(text, end) else (value, bool(unit or _CURRENCY.match(text, end)))
        for value, unit, end in found
        if value is not None
    ]


def _parse_digits(digits: str, sign: str | None) -> Decimal | None:
    if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", digits):
        digits = digits.replace(",", "")
    elif re.fullmatch(r"\d+,\d\d", digits):
        digits = digits.replace(",", ".")
    return Decimal(f"{sign or ''}{digits}") if re.fullmatch(r"\d{0,15}(\.\d{1,15})?", digits) else None


def _parse_words(phrase: str) -> Decimal | None:
    """Parse a spelled-out number. Return None if it has two readings, as "twelve fifty" has."""
    total, group, limit = 0, 0, 1000
    for word in re.findall(r"[a-z]+", phrase.lower().replace(" and ", " ")):
        if word == "thousand":
            total, group, limit = total + (group or 1) * 1000, 0, 1000
        elif word == "hundred":
            group, limit = (group or 1) * 100, 100
        elif (value := _NUMBER_WORDS[word]) < limit:
            group, limit = group + value, 10 if value >= 20 else 0
        else:
            return None
    return Decimal(total + group)
