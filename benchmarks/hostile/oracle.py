"""What the manual says that rules mean, in the most naive way. It imports nothing of Talentry's."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Call, Fact, Scene, alike


@dataclass(frozen=True)
class Case:
    """A call to be judged, and all that has happened in the store."""

    call: Call
    scene: Scene
    everything: list[Fact]
    approved: bool = False
    trial: bool = False
    """An amendment is tried without regard to how fresh look-ups are, since they can be made again."""
    wary: bool = False
    """Where the manual leaves a case open, decide it against the call."""

    @property
    def facts(self) -> list[Fact]:
        return [fact for fact in self.everything if fact.session == self.call.session]


def holds(rule: p.Placed, case: Case) -> bool:
    match spec := rule.spec:
        case p.After():
            return _after(spec, case)
        case p.NeverAfter():
            return _never_after(spec, case)
        case p.AtMost():
            return _at_most(spec, rule.tools, case)
        case p.OnlyIf():
            return _only_if(spec, case.call, case.scene, case.facts)
        case p.Grounded():
            return _grounded(spec, case.call, case.facts)
    return True


def views(call: Call, facts: list[Fact]) -> list[list[Fact]]:
    """The facts as a call's check may have found them: reads that run beside it can end before it is recorded."""
    found = [facts]
    for fact in reversed([fact for fact in facts if fact.session == call.session]):
        if not (
            fact.call and fact.call.reply == call.reply and all(p.TOOLS[c.tool].read_only for c in (call, fact.call))
        ):
            break
        if fact.kind in ("ok", "error", "failed"):
            found.append([replace(fact, kind="running", shown=None) if each is fact else each for each in found[-1]])
    return found


def was_rejected(call: Call, facts: list[Fact]) -> bool:
    rejected = [fact.call for fact in facts if fact.kind == "rejected" and alike(fact.call.key, call.key)]
    return any((c.run, c.name, c.amount) == (call.run, call.name, call.amount) for c in rejected)


def owed(rule: p.Placed, run: str, awake: frozenset[str], facts: list[Fact], inside: tuple[str, ...] = ()) -> bool:
    """Whether a duty binds this run, given its session's facts. A nested run owes only what was opened inside it."""
    spec = rule.spec
    done = _successes(facts, spec.any_of)
    if spec.opened_by is None:
        return rule.talent in awake and not any(spec.scope == "session" or fact.call.run == run for fact in done)
    return any(
        not any(fact.began > opener.moment and (not spec.same or fact.call.key == opener.call.key) for fact in done)
        for opener in _effects(facts, [spec.opened_by])
        if opener.call.inside[: len(inside)] == inside
    )


def _successes(facts: list[Fact], tools: Iterable[str]) -> list[Fact]:
    return [fact for fact in facts if fact.kind == "ok" and fact.call.tool in tools]


def _effects(facts: list[Fact], tools: Iterable[str]) -> list[Fact]:
    """Calls that have had their effect, or may have."""
    ran = [fact for fact in facts if fact.kind in ("running", "ok", "failed") and fact.call.tool in tools]
    return [fact for fact in ran if fact.kind != "failed" or not p.TOOLS[fact.call.tool].read_only]


def _last_ended(facts: list[Fact], tool: str, same: bool, call: Call) -> list[Fact]:
    """The tool's latest call that has ended, in any spelling of the id, if there is one."""
    ended = [fact for fact in facts if fact.kind in ("ok", "error", "failed") and fact.call.tool == tool]
    return [fact for fact in ended if not same or alike(fact.call.key, call.key)][-1:]


def _same_tenant(fact: Fact, scene: Scene) -> bool:
    return str(fact.scene.tenant) == str(scene.tenant)


def _in_reach(spec: p.AtMost | p.NeverAfter, tools: tuple[str, ...], case: Case) -> list[Fact]:
    """The facts about these tools in the rule's scope and window."""
    return [
        fact
        for fact in (case.everything if spec.scope == "store" else case.facts)
        if fact.call
        and fact.call.tool in tools
        and (spec.scope != "run" or fact.call.run == case.call.run)
        and (spec.across_tenants or _same_tenant(fact, case.scene))
        and (not spec.per_user or alike(fact.scene.user, case.scene.user))
        and (spec.window is None or _within(spec.window, fact.scene.now, case.scene.now))
    ]


def _within(window: p.Window, then: int, now: int) -> bool:
    if isinstance(window.length, int):
        return now - then < window.length
    pattern, zone = {"day": "%Y %j", "week": "%G %V", "month": "%Y %m"}[window.length], ZoneInfo(window.zone or "UTC")
    return datetime.fromtimestamp(then, zone).strftime(pattern) == datetime.fromtimestamp(now, zone).strftime(pattern)


def _after(spec: p.After, case: Case) -> bool:
    if case.call.tool in spec.all_of + spec.any_of:
        return True  # In a Talent's list, the rule spares its own prerequisites.
    groups = [(tool,) for tool in spec.all_of] + ([spec.any_of] if spec.any_of else [])
    return all(_prerequisite(spec, group, case) for group in groups)


def _prerequisite(spec: p.After, group: tuple[str, ...], case: Case) -> bool:
    call, facts = case.call, case.facts
    matching = [fact for fact in _successes(facts, group) if not spec.same or fact.call.key == call.key]
    seen = [fact for fact in matching if fact.shown is not None and (case.approved or fact.shown < call.reply)]
    if not seen:
        return False
    # Once a person has approved, a newer result serves although the model has not read it.
    basis = matching[-1] if case.approved else seen[-1]
    last = _last_look_ups(spec, group, matching[-1].call, case)
    newest = max((fact for fact in [matching[-1], *last] if fact.kind == "ok"), key=lambda fact: fact.moment)
    if spec.where and any(call.amount > fact.result.total for fact in (basis, matching[-1], newest)):
        return False
    return case.trial or (
        not any(fact.kind != "ok" and fact.moment > matching[-1].moment for fact in last)
        and not any(_makes_stale(spec, write, basis, case) for write in _effects(case.everything, spec.stale_after))
        and (spec.within is None or case.scene.now - basis.scene.now <= spec.within)
    )


def _last_look_ups(spec: p.After, group: tuple[str, ...], success: Call, case: Case) -> list[Fact]:
    """The calls whose failure would outdate the newest success."""
    facts = case.facts
    if not (spec.where or spec.within or spec.stale_after):
        # A step that merely had to come first stays taken, unless the very same look-up has failed since.
        group = tuple(tool for tool in group if p.TOOLS[tool].read_only)
        if not spec.same:
            facts = [fact for fact in facts if fact.call and _repeats(fact.call, success)]
    return [fact for tool in group for fact in _last_ended(facts, tool, spec.same, case.call)]


def _repeats(call: Call, earlier: Call) -> bool:
    return (call.tool, call.amount) == (earlier.tool, earlier.amount) and alike(call.key, earlier.key)


def may_repeat(rule: p.Placed, look_up: Call, served: Call) -> bool:
    """Whether this rule lets the runtime make a read again for an approved call."""
    spec = rule.spec
    if not (isinstance(spec, p.After) and served.tool in rule.tools and look_up.tool in spec.all_of + spec.any_of):
        return False
    is_about_call = look_up.key == served.key and look_up.amount in (None, served.amount)
    return p.TOOLS[look_up.tool].read_only and (bool(spec.stale_after) or is_about_call)


def _makes_stale(spec: p.After, write: Fact, look_up: Fact, case: Case) -> bool:
    call = case.call
    if spec.same and p.TOOLS[write.call.tool].key in (p.TOOLS[call.tool].key, p.TOOLS[look_up.call.tool].key):
        matters = alike(write.call.key, call.key)
    else:
        matters = alike(write.scene.user, case.scene.user)
    # Sessions that share only a clock cannot tell which of two calls in the same instant came first.
    is_later = (
        write.kind == "running" or write.moment > look_up.began or (case.wary and write.scene.now == look_up.scene.now)
    )
    return matters and is_later and write is not look_up and _same_tenant(write, case.scene)


def _never_after(spec: p.NeverAfter, case: Case) -> bool:
    if spec.above is not None and case.call.amount <= spec.above:
        return True
    return not any(
        not spec.same or alike(fact.call.key, case.call.key)
        for fact in _effects(_in_reach(spec, spec.tools, case), spec.tools)
    )


def _at_most(spec: p.AtMost, tools: tuple[str, ...], case: Case) -> bool:
    def size(call: Call) -> Decimal:
        return {None: Decimal(1), "amount": call.amount, "doubled": call.amount * 2, "with_fee": call.amount + 7}[
            spec.of
        ]

    def keeps_its_place(request: Fact) -> bool:
        if request.lapses is not None and request.lapses <= case.scene.now:
            return case.wary and spec.scope != "store"  # a session notices an expiry when its next turn begins
        return case.wary or not request.in_doubt

    call = case.call
    facts = [fact for fact in _in_reach(spec, tools, case) if fact.call.id != call.id]
    counted = {
        "effects": _effects(facts, tools),
        "attempts": [fact for fact in facts if fact.kind in ("running", "ok", "error", "failed")],
        "failures": [fact for fact in facts if fact.kind in ("running", "error", "failed")],
    }[spec.counts] + [fact for fact in facts if fact.kind == "pending" and keeps_its_place(fact)]
    used = sum(max(size(fact.call), 0) for fact in counted if not spec.per_key or alike(fact.call.key, call.key))
    return size(call) >= 0 and used + size(call) <= spec.limit


def _only_if(spec: p.OnlyIf, call: Call, scene: Scene, facts: list[Fact]) -> bool:
    matching = [fact for fact in _successes(facts, [spec.tool]) if fact.call.key == call.key]
    outdated = p.TOOLS[spec.tool].read_only and any(f.kind != "ok" for f in _last_ended(facts, spec.tool, True, call))
    return {
        "arguments": call.amount <= 20,
        "attrs": scene.role == "manager",
        "deps": scene.shop_open,
        "result": bool(matching) and not outdated and call.amount <= matching[-1].result.total,
        "count": len(matching) < 2,
        "said": any("please" in fact.words for fact in facts),
        "clock": scene.now % 60 < 40,
        "raises": call.amount != 5,
    }[spec.test]


def _grounded(spec: p.Grounded, call: Call, facts: list[Fact]) -> bool:
    def is_source(fact: Fact) -> bool:
        if fact.kind in ("said", "amended"):
            return spec.source != "tools" and fact.moment < call.reply and any(alike(call.key, w) for w in fact.words)
        if fact.shown is None or fact.shown >= call.reply or spec.source == "user":
            return False
        return alike(call.key, fact.result.related) and not alike(call.key, fact.call.key)

    return any(map(is_source, facts))
