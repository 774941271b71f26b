"""A schema's `pattern` as GBNF for a JSON string. The two notations differ little, so it goes token by token."""

import re

JSON_CHARACTER = r"""([^"\\\x00-\x1f] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4}))"""
MAX_PATTERN_CHARS = 1_000
_MAX_REPEATS = 1_000
"""The cap on repetitions. llama.cpp writes each one out, and rejects a grammar that has too many."""
_TOKEN = re.compile(
    r"(?P<open>\((?:\?:|\?P?<\w+>)?(?!\?))|(?P<repeat>[*+?]|\{\d+(?:,\d*)?\})\??"
    r"|(?P<set>\[(?:\\.|[^\]\\\[])+\]|\\[dDwWsS]|\.)|(?P<literal>\\[^0-9A-Za-z<>]|[^\\\[\]{}()|^$])|(?P<other>.)",
    re.DOTALL,
)
# A character class with none of these in it matches no character beyond ASCII.
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]|^\.$|^\[\^|\\[DwWsS]")
_UNCLEAR_SET = re.compile(r"\\[^dDwWsSnrt\W]|--|&&|~~|\|\|")
_ESCAPED = {'"': r'"\\\""', "\\": r'"\\\\"', "\n": r'"\\n"', "\r": r'"\\r"', "\t": r'"\\t"'}


class _UnsupportedPattern(Exception):
    pass


def string_matching(pattern: str) -> str | None:
    """Return the GBNF for `pattern`, or None if a grammar cannot express it, as with a look-ahead or back-reference."""
    try:
        if len(pattern) > MAX_PATTERN_CHARS:
            raise _UnsupportedPattern
        branches = " | ".join(map(_branch, _branches(list(_TOKEN.finditer(pattern)))))
    except _UnsupportedPattern:
        return None
    return rf'"\"" ({branches}) "\""'


def _branches(tokens: list[re.Match[str]]) -> list[list[re.Match[str]]]:
    branches: list[list[re.Match[str]]] = [[]]
    depth = 0
    for token in tokens:
        depth += bool(token["open"]) - (token["other"] == ")")
        if depth < 0:
            raise _UnsupportedPattern
        if token["other"] == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(token)
    if depth:
        raise _UnsupportedPattern
    return branches


def _branch(tokens: list[re.Match[str]]) -> str:
    """Convert one alternative of a pattern. It may match anywhere in the string, unless it is anchored."""
    starts, ends = bool(tokens) and tokens[0][0] == "^", bool(tokens) and tokens[-1][0] == "$"
    pieces, repeats, previous = [], 1, "open"
    for token in tokens[starts : len(tokens) - ends]:
        kind = {")": "close", "|": "open"}.get(token[0], token.lastgroup)
        if kind == "repeat":
            count = max(map(int, re.findall(r"\d+", token[0])), default=1)
            repeats = repeats * max(count, 1) if previous == "close" else repeats + count
            if previous in ("open", "repeat") or repeats > _MAX_REPEATS:
                raise _UnsupportedPattern
        pieces.append(_piece(token))
        previous = kind or ""
    if _may_repeat_nothing(pieces):
        raise _UnsupportedPattern
    anything = f"{JSON_CHARACTER}*"
    return " ".join(['""' if starts else anything, *pieces, '""' if ends else anything])


def _may_repeat_nothing(pieces: list[str]) -> bool:
    """Return whether a group that may be empty is repeated endlessly, as in `(a?)*`, which llama.cpp rejects."""
    # For each open group: whether an earlier branch may be empty, and which items of this branch may be.
    groups: list[tuple[bool, list[bool]]] = [(False, [])]
    for piece in pieces:
        earlier, items = groups[-1]
        if piece == "(":
            groups.append((False, []))
        elif piece == "|":
            groups[-1] = earlier or all(items), []
        elif piece == ")":
            groups.pop()
            groups[-1][1].append(earlier or all(items))
        elif piece[0] not in "*+?{":
            items.append(False)
        elif items[-1] and piece.endswith(("*", "+", ",}")):
            return True
        else:
            items[-1] |= bool(re.match(r"[*?]|\{0+\b", piece))
    return False


def _piece(token: re.Match[str]) -> str:
    if token["open"]:
        return "("
    if token["repeat"] or token["other"] in (")", "|"):
        return token["repeat"] or token["other"]
    if token["literal"]:
        return _one_of([token["literal"][-1]], beyond_ascii=False)
    if token["set"] and not _UNCLEAR_SET.search(token["set"]):
        try:
            members = re.findall(token["set"], "".join(map(chr, range(128))))
        except re.error:
            raise _UnsupportedPattern from None
        return _one_of(members, beyond_ascii=bool(_BEYOND_ASCII.search(token["set"])))
    raise _UnsupportedPattern


def _one_of(characters: list[str], beyond_ascii: bool) -> str:
    """Return GBNF for one of `characters` as JSON writes them. `beyond_ascii` admits all non-ASCII characters too."""
    plain = "".join(c if c.isalnum() else rf"\U{ord(c):08x}" for c in characters if c >= " " and c not in _ESCAPED)
    plain += r"\x80-\U0010ffff" if beyond_ascii else ""
    choices = [f"[{plain}]"] * bool(plain) + [_ESCAPED[c] for c in characters if c in _ESCAPED]
    if not choices:
        raise _UnsupportedPattern
    return choices[0] if len(choices) == 1 else f"({' | '.join(choices)})"
