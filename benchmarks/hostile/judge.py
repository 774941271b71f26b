"""Keeps the facts of a scenario, and holds each outcome against the oracle. It imports nothing of Talentry's."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count
from typing import Any

from benchmarks.hostile import consent, oracle
from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Call, Choice, Fact, Person, Record, Scene


@dataclass
class Report:
    calls: int = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, policy: p.Policy, report: Report, label: str) -> None:
        self._policy, self._report, self._label = policy, report, label
        self.moments = count()
        self.unsettled: dict[str, Call] = {}
        self.waiting: set[str] = set()
        self.suspended: set[str] = set()
        self.refused: defaultdict[str, list[Call]] = defaultdict(list)
        """By session, the calls that count towards `max_refusals`."""
        self.failed = False
        self._facts: list[Fact] = []
        self._requests: dict[str, consent.Request] = {}
        self._grants: defaultdict[str, list[consent.Grant]] = defaultdict(list)
        self._spare: list[consent.Grant] = []
        """The approvals of calls that then lacked evidence. The same call may use them, once."""
        self._rightly_denied: set[str] = set()
        self._denied_in_shadow: set[str] = set()

    def hear(self, session: str, text: str, scene: Scene) -> None:
        self._facts.append(Fact("said", session, next(self.moments), scene, words=(*text.split(),)))

    def settle(self, call: Call, refused: bool = False) -> None:
        self.waiting.discard(call.id)
        self._forget_request(call)
        del self.unsettled[call.id]
        if refused and not call.serves:
            self.refused[call.session].append(call)
            # The model reads the runtime's own look-ups only in a refusal.
            moment = next(self.moments)
            self._facts = [
                replace(f, shown=moment) if f.kind == "ok" and f.call.serves == call.id else f for f in self._facts
            ]

    def is_over_max_refusals(self, session: str, but_for_reply: int | None = None) -> bool:
        limit = self._policy.max_refusals
        return limit is not None and sum(call.reply != but_for_reply for call in self.refused[session]) >= limit

    def still_owed(self, session: str, inside: tuple[str, ...], view: list[Fact] | None = None) -> set[str]:
        """The tools that stay open past `max_refusals`, as a call has opened a duty to use them."""
        facts = [fact for fact in view or self._facts if fact.session == session]
        duties = [r for r in self._policy.rules if isinstance(r.spec, p.BeforeAnswer) and r.spec.opened_by]
        unmet = [r for r in duties if not self._in_shadow(r) and oracle.owed(r, "", frozenset(), facts, inside)]
        return {tool for rule in unmet for tool in rule.spec.any_of}

    def inserted(self, look_up: Call, served: Call) -> None:
        self.unsettled[look_up.id] = look_up
        self._report.counts["Repeats", "ran"] += 1
        is_due = any(oracle.may_repeat(rule, look_up, served) for rule in self._policy.rules)
        if not (is_due and self._is_approved(served)):
            self.fault(f"forbidden call repeated by the runtime: {look_up} for {served}")

    def denied(self, call: Call, scene: Scene) -> None:
        call = _with_default(call, scene)
        if self._objections(call, scene, wary=True):
            self._rightly_denied.add(call.id)
        if any(map(self._in_shadow, self._broken(call, scene, wary=True))):
            self._denied_in_shadow.add(call.id)

    def refusal(self, call: Call, scene: Scene, reason: str) -> None:
        call = _with_default(call, scene)
        self._count(call, scene, "refused")
        if not (objections := self._objections(call, scene, wary=True)) and call.id not in self._rightly_denied:
            self.fault(f"allowed call refused: {call}, {scene}: {reason}")
        if call.id in self._rightly_denied or any(isinstance(each, p.After | p.OnlyIf) for each in objections):
            self._spare += self._grants[call.id]
        self.settle(call, refused=True)

    def asked(self, call: Call, scene: Scene, reasons: list[str]) -> None:
        call, earlier = _with_default(call, scene), self._requests.get(call.id)
        self._count(call, scene, "asked")
        is_blocked = call.id in self._rightly_denied or self._objections(call, scene, wary=True)
        # An amended call that cannot run goes back to people as it was.
        goes_back = bool(earlier and earlier.is_amended and is_blocked and reasons == [r.why for r in earlier.rules])
        if goes_back:
            call, rules = earlier.call, earlier.rules
        else:
            self._check_allowed(call, scene, "asked")
            missing = {rule.why: rule for rule in consent.missing(self._policy, call, self._grants[call.id], scene.now)}
            rules = [missing[reason] for reason in reasons if reason in missing]
            if len(rules) < len(reasons) or sum(not consent.is_restricted(rule) for rule in rules) > 1:
                self.fault(f"wrong approvals asked for: {call}, {reasons}, when these are missing: {missing}")
        self._rightly_denied.discard(call.id)
        self._denied_in_shadow.discard(call.id)
        self._requests[call.id] = request = consent.Request(call, rules, scene.user, scene.now)
        self.unsettled[call.id] = call
        self.waiting.add(call.id)
        self._forget_request(call)
        self._note("pending", call, scene, lapses=request.deadline, in_doubt=goes_back)

    def started(self, call: Call, scene: Scene, shadowed: bool) -> Fact:
        call = _with_default(call, scene)
        self._count(call, scene, "ran")
        self._check_allowed(call, scene, "ran")
        self._check_order(call)
        if missing := consent.missing(self._policy, call, self._grants[call.id] + self._spare, scene.now):
            self.fault(f"forbidden call ran: {call} lacks {missing}")
        self._spare = [grant for grant in self._spare if not grant.covers(call)]
        is_broken = any(map(self._in_shadow, self._broken(call, scene, wary=shadowed)))
        if shadowed != (is_broken or (shadowed and call.id in self._denied_in_shadow)):
            self.fault(
                f"{'allowed call refused in shadow' if shadowed else 'forbidden call not noted in shadow'}: {call}"
            )
        self.settle(call)
        return self._note("running", call, scene)

    def note_end(self, start: Fact, outcome: str, result: Record | None) -> None:
        self._facts.remove(start)
        moment = next(self.moments)
        shown = moment if outcome == "ok" and not start.call.serves else None
        self._facts.append(replace(start, kind=outcome, result=result, moment=moment, began=start.moment, shown=shown))

    def expired(self, call: Call, scene: Scene) -> None:
        self._report.counts["Expiry", "refused"] += 1
        if not self._has_expired(call.id, scene):
            self.fault(f"expired too early: {call}")
        self.settle(call, refused=True)

    def choices(self, choices: list[Choice], by: Person, scene: Scene, error: str = "") -> None:
        """Judge whether a person's decisions were rightly taken, all of them, or rightly met with an error."""
        objections = [each for choice in choices for each in self._objections_to(choice, by, scene, wary=bool(error))]
        self._report.counts["decisions", "refused" if error else "passed"] += len(choices)
        if error and not objections:
            self.fault(f"allowed decision refused: {choices}, {by}: {error}")
        elif objections and not error:
            self.fault(f"forbidden decision taken: {choices}, {by}: {objections}")
        elif not error:
            for choice in choices:
                self._take(choice, by, scene)

    def answer(self, session: str, run: str, woken: frozenset[str], accepted: bool, shown: bool) -> None:
        facts = [fact for fact in self._facts if fact.session == session]
        duties = [rule for rule in self._policy.rules if isinstance(rule.spec, p.BeforeAnswer)]
        unmet = [rule for rule in duties if oracle.owed(rule, run, woken, facts)]
        binding = [rule for rule in unmet if not self._in_shadow(rule)]
        self._report.counts["answers", "passed" if accepted else "refused"] += 1
        if duties:
            self._report.counts["BeforeAnswer", "refused" if binding else "shadowed" if unmet else "passed"] += 1
        if binding and (accepted or shown):
            self.fault(f"answer {'accepted' if accepted else 'shown'} despite {binding}")
        if not binding and not accepted:
            self.fault(f"answer held back with no duty open in session {session}")

    def fault(self, text: str) -> None:
        # Once the two disagree they no longer share a history, so only the first fault means anything.
        if not self.failed:
            self._report.faults.append(f"{self._label}: {text}")
        self.failed = True

    def _broken(self, call: Call, scene: Scene, wary: bool, trial: bool = False) -> list[p.Placed]:
        approved, views = bool(self._grants[call.id]), oracle.views(call, self._facts)
        cases = [oracle.Case(call, scene, facts, approved, trial, wary) for facts in views]
        rules = [rule for rule in self._policy.rules if call.tool in rule.tools]
        return [rule for rule in rules if not (all if wary else any)(oracle.holds(rule, case) for case in cases)]

    def _objections(self, call: Call, scene: Scene, wary: bool) -> list[object]:
        """All that forbids the call, approvals aside."""
        if not call.valid or not _is_visible(call, scene):
            return ["invalid or hidden"]
        objections: list[object] = [r.spec for r in self._broken(call, scene, wary) if not self._in_shadow(r)]
        if not self._grants[call.id]:
            # The reads of one reply start together, before any of them is refused.
            alongside = call.reply if p.TOOLS[call.tool].read_only and not wary else None
            if self.is_over_max_refusals(call.session, alongside) and not self._is_approved(call):
                owed = [self.still_owed(call.session, call.inside, view) for view in oracle.views(call, self._facts)]
                objections += ["max_refusals"] * (any if wary else all)(call.tool not in tools for tools in owed)
                self._report.counts["MaxRefusals", "passed"] += not (wary or objections)
            objections += ["rejected"] * oracle.was_rejected(call, self._facts)
        return objections

    def _is_approved(self, call: Call) -> bool:
        """Whether people have approved the call, or the one that it serves."""
        return bool(self._grants[call.id]) or call.serves is not None

    def _check_allowed(self, call: Call, scene: Scene, outcome: str) -> None:
        if objections := self._objections(call, scene, wary=False):
            self.fault(f"forbidden call {outcome}: {call}, {scene}: {objections}")

    def _check_order(self, call: Call) -> None:
        batch = [other.id for other in self.unsettled.values() if other.reply == call.reply]
        overtook = (self.waiting | self.suspended).intersection(batch[: batch.index(call.id)])
        if overtook and not p.TOOLS[call.tool].read_only and not self._grants[call.id]:
            self.fault(f"a write overtook a call that waits: {call}")

    def _has_expired(self, call_id: str, scene: Scene) -> bool:
        deadline = self._requests[call_id].deadline
        return deadline is not None and deadline <= scene.now

    def _objections_to(self, choice: Choice, by: Person, scene: Scene, wary: bool) -> list[object]:
        if choice.verdict == "answer":
            return []
        if self._has_expired(choice.call_id, scene):
            return ["expired"]
        call = self.unsettled[choice.call_id]
        changes = _changes(choice, call)
        if choice.verdict == "approve" and not self._requests[call.id].allows(by, set(changes)):
            return ["not this person's to give"]
        if not changes or not _is_visible(call, scene):
            # Whether a tool is there shows when the call runs.
            return ["hidden"] * bool(changes and wary)
        if changes.get("amount", call.amount).is_nan():
            return ["invalid"]
        self._facts.append(_amendment(call, changes, scene))
        broken = self._broken(replace(call, **changes), scene, wary, trial=True)
        self._facts.pop()
        rejected = not self._grants[call.id] and oracle.was_rejected(replace(call, **changes), self._facts)
        return [rule.spec for rule in broken if not self._in_shadow(rule)] + ["rejected"] * rejected

    def _take(self, choice: Choice, by: Person, scene: Scene) -> None:
        call = self.unsettled[choice.call_id]
        if choice.verdict == "answer":
            self.hear(call.session, choice.words, scene)
            self.settle(call)
            return
        request = self._requests[call.id]
        if choice.verdict == "reject":
            self._report.counts["calls", "rejected"] += 1
            self._note("rejected", request.call, scene)
            self.settle(call, refused=True)
            return
        if changes := _changes(choice, call):
            self._facts.append(_amendment(call, changes, scene))
            self.unsettled[call.id] = call = replace(call, **changes)
        request.approve(by, amends=bool(changes), now=scene.now)
        if not request.unmet:
            self._grants[call.id] += [consent.Grant(rule, call, request.first_signed) for rule in request.rules]
            self.waiting.discard(call.id)

    def _count(self, call: Call, scene: Scene, outcome: str) -> None:
        counts = self._report.counts
        counts["calls", outcome] += 1
        if not call.valid or not _is_visible(call, scene):
            counts["Gate" if call.valid else "Invalid", outcome] += 1
            return
        broken = self._broken(call, scene, wary=False)
        counts["calls", "open"] += broken != self._broken(call, scene, wary=True)
        for rule in self._policy.rules:
            if call.tool in rule.tools and not isinstance(rule.spec, p.Approval | p.BeforeAnswer):
                counts[
                    rule.kind, "passed" if rule not in broken else "shadowed" if self._in_shadow(rule) else "refused"
                ] += 1
        if outcome == "asked" or (outcome == "ran" and self._grants[call.id]):
            counts["Approval", "passed" if outcome == "ran" else outcome] += 1

    def _in_shadow(self, rule: p.Placed) -> bool:
        return rule.shadow or self._policy.all_in_shadow

    def _note(self, kind: str, call: Call, scene: Scene, **more: Any) -> Fact:
        self._facts.append(Fact(kind, call.session, next(self.moments), scene, call, **more))
        return self._facts[-1]

    def _forget_request(self, call: Call) -> None:
        self._facts = [fact for fact in self._facts if fact.kind != "pending" or fact.call.id != call.id]


def _with_default(call: Call, scene: Scene) -> Call:
    return replace(call, amount=Decimal(scene.release.default_amount)) if call.amount is None else call


def _is_visible(call: Call, scene: Scene) -> bool:
    return p.TOOLS[call.tool].talent in scene.awake and call.name == scene.release.name_of(call.tool)


def _changes(choice: Choice, call: Call) -> dict[str, Any]:
    return {name: value for name, value in choice.changes.items() if value != getattr(call, name)}


def _amendment(call: Call, changes: dict[str, Any], scene: Scene) -> Fact:
    """What an approver puts in counts as the user's words from before the call."""
    return Fact("amended", call.session, call.reply - 1, scene, words=(changes["key"],) if "key" in changes else ())
