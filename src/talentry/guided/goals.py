"""Finds the tools that a request asks for. Embeddings rank them; ids, verbs and negations correct the ranking."""

from collections.abc import Sequence
from dataclasses import dataclass

from talentry.guided import english
from talentry.guided.slots import slots_of
from talentry.search.embeddings import similarities
from talentry.tools.tool import Tool

# Cosine similarities, tuned on benchmarks/desk/tune.jsonl.
_READ_THRESHOLD = 0.3
_ASK_THRESHOLD = 0.5
_WRITE_THRESHOLD = 0.5
_SMALL_TALK_THRESHOLD = 0.4
_ID_BONUS = 0.25
_VERB_BONUS = 0.3
_NEGATED_WORDS = 6
_OPENING_WORDS = 6


@dataclass(frozen=True)
class Goal:
    tool: Tool
    text: str
    """The part of the request that asks for it, without what the user ruled out."""


@dataclass(frozen=True)
class Plan:
    goals: list[Goal]
    ruled_out: list[Tool]


def plan(text: str, tools: Sequence[Tool]) -> Plan:
    """Return the tools that the text asks for, and those that it rules out. Blocks while it embeds."""
    writes = [tool for tool in tools if not tool.read_only]
    wanted: list[str] = []
    ruled_out: list[Tool] = []
    corrections: list[Goal] = []
    negated: Tool | None = None
    for clause in english.clauses(english.RULED_OUT_ID.sub("", text)):
        if negated and _corrects(clause, negated):
            corrections.append(Goal(negated, clause))
            negated = None
            continue
        kept, negated = _without_negation(clause, writes)
        wanted += [kept] if english.WORD.search(kept) else []
        ruled_out += [negated] if negated else []

    goals = corrections
    for request in _requests(wanted, writes):
        request_text = " ".join(request)
        only_ids = not english.content_words(request_text)
        if goals and only_ids and _has_its_ids(goals[-1].tool, request_text) and not english.INQUIRY.search(request[0]):
            goals.append(Goal(goals[-1].tool, request_text))
            continue
        # What was ruled out may still be asked for by name, on something else.
        allowed = [
            t for t in tools if t not in ruled_out or (_mentions(request_text, t) and _has_its_ids(t, request_text))
        ]
        if tool := _choose(request, text, allowed, may_fall_back=not ruled_out or _asks(request)):
            goals.append(Goal(tool, request_text))
    return Plan(goals, ruled_out)


def _without_negation(clause: str, writes: Sequence[Tool]) -> tuple[str, Tool | None]:
    """Return the clause without its negated part, and the write that this part rules out."""
    for negation in english.NEGATION.finditer(clause):
        after = " ".join(clause[negation.end() :].split()[:_NEGATED_WORDS])
        if named := next((tool for tool in writes if _mentions(after, tool)), None):
            before = clause[: negation.start()]
            return before if any(_mentions(before, tool) for tool in writes) else "", named
    if writes and english.PROHIBITION.match(clause):
        return "", max(writes, key=lambda tool: _similarity(clause, tool))
    return clause, None


def _corrects(clause: str, tool: Tool) -> bool:
    """Return whether the clause corrects a negated call's number, as in "Don't refund all of it, only $50"."""
    takes_number = any(slot.kind == "number" and slot.candidates_in(clause) for slot in slots_of(tool))
    return takes_number and bool(english.CORRECTION.match(clause))


def _requests(clauses: list[str], writes: Sequence[Tool]) -> list[list[str]]:
    """Group the clauses by the thing asked for. Most of a message is context for one request."""
    requests: list[list[str]] = []
    joined = False
    for clause in clauses:
        while joiner := english.JOINER.match(clause):
            clause, joined = clause[joiner.end() :], True
        if not clause:
            continue
        so_far = " ".join(requests[-1]) if requests else ""
        ids, earlier_ids = _ids(clause), _ids(so_far)
        stands_alone = english.ASKING.match(clause) or any(_mentions(clause, tool) for tool in writes)
        follows_request = earlier_ids or (requests and _asks(requests[-1])) or any(_mentions(so_far, t) for t in writes)
        another = (earlier_ids and ids - earlier_ids) or (joined and (stands_alone or ids) and follows_request)
        if not requests or (another and not _continues(clause, so_far, writes)):
            requests.append([])
        requests[-1].append(f"and {clause}" if joined and requests[-1] and not stands_alone else clause)
        joined = False
    return requests


def _continues(clause: str, earlier: str, writes: Sequence[Tool]) -> bool:
    """Return whether the clause continues the earlier text, as in "how much is it and how long does it take"."""
    words = set(english.WORD.findall(clause.lower())[:_OPENING_WORDS])
    both_write = all(any(_mentions(text, tool) for tool in writes) for text in (clause, earlier))
    return bool(words & {"it", "they", "them"}) and not _ids(clause) and not both_write


def _choose(request: list[str], whole: str, tools: Sequence[Tool], may_fall_back: bool) -> Tool | None:
    text = " ".join(request)
    refers_back = not _ids(text) and bool({"it", "that", "them"} & set(english.WORD.findall(text.lower())))
    scores = {tool: score for tool in tools if (score := _score(request, whole if refers_back else text, tool))}
    best = max(scores, key=scores.__getitem__, default=None)
    small_talk = max(similarities(text, english.SMALL_TALK))
    if small_talk > max(_SMALL_TALK_THRESHOLD, scores[best] if best else 0) and not _ids(text):
        return None
    return best or next((tool for tool in tools if may_fall_back and _is_search(tool)), None)


def _score(request: list[str], id_source: str, tool: Tool) -> float:
    """Score how well the tool matches the request. Return 0 if it is no candidate."""
    has_ids = _has_its_ids(tool, id_source)
    bonus = _ID_BONUS if has_ids else 0
    if tool.read_only:
        score = max(_similarity(text, tool) for text in _excerpts(request))
        lacks_id = not has_ids and any(slot.kind == "id" and slot.required for slot in slots_of(tool))
        return score + bonus if has_ids or score >= (_ASK_THRESHOLD if lacks_id else _READ_THRESHOLD) else 0
    demands = [clause for clause in request if not english.INQUIRY.search(clause)]
    if not demands:
        return 0
    score = max(_similarity(text, tool) for text in _excerpts(demands))
    if any(_mentions(clause, tool) for clause in demands):
        score = max(score + _VERB_BONUS, _WRITE_THRESHOLD if has_ids else 0)
    return score + bonus if score >= _WRITE_THRESHOLD else 0


def _similarity(text: str, tool: Tool) -> float:
    purpose = f"{' '.join(english.words_of(tool.name))}: {tool.description}"
    return max(similarities(_without_ids(text), [purpose, *map(_without_ids, tool.examples)]))


def _mentions(text: str, tool: Tool) -> bool:
    """Return whether the text has the verb of the tool's name. A weak verb, as in open_ticket, needs its noun."""
    verb, *nouns = english.words_of(tool.name) or [tool.name]
    if nouns and verb in english.WEAK_VERBS:
        return english.mentions(text, nouns[-1]) and not _ids(text) & _ids_after(nouns[-1], text)
    return english.mentions(text, verb)


def _ids_after(noun: str, text: str) -> set[str]:
    """Return the ids just after the noun. "ticket T-201" is a ticket that exists, not one to open."""
    return _ids(" ".join(text.lower().partition(noun)[2].split()[:2]))


def _has_its_ids(tool: Tool, text: str) -> bool:
    needed = [slot for slot in slots_of(tool) if slot.kind == "id" and slot.required]
    return bool(needed) and all(slot.candidates_in(text) for slot in needed)


def _is_search(tool: Tool) -> bool:
    return tool.read_only and [slot.kind for slot in slots_of(tool) if slot.required] == ["prose"]


def _asks(request: list[str]) -> bool:
    return any(english.ASKING.match(clause.removeprefix("just ")) or clause.endswith("?") for clause in request)


def _excerpts(clauses: list[str]) -> set[str]:
    """Return the whole text, each clause and each clause's opening, since details dilute a long text's embedding."""
    split = [words for clause in clauses if len(words := clause.split()) >= 3]
    return {
        " ".join(clauses),
        *(" ".join(part) for words in split for part in (words, words[:_OPENING_WORDS])),
    }


def _ids(text: str) -> set[str]:
    return {found.lower() for found in english.IDENTIFIER.findall(text)}


def _without_ids(text: str) -> str:
    """Remove the ids, which would make any two requests look alike."""
    return " ".join(english.IDENTIFIER.sub("", text).replace("#", "").split())
