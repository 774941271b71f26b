"""What the manual says that approvals mean: who may give one, and what it covers. It imports nothing of Talentry's."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.hostile import policy as p
from benchmarks.hostile.facts import Call, Person, alike


class Grant(NamedTuple):
    """One rule, met for one call's values."""

    rule: p.Approval
    call: Call
    time: int

    def covers(self, call: Call) -> bool:
        mine = self.call
        return (mine.session, mine.name, mine.key, mine.amount) == (call.session, call.name, call.key, call.amount)


@dataclass
class Request:
    """A call as it was put to people, and the rules that they were shown."""

    call: Call
    rules: list[p.Approval]
    requester: str
    time: int
    approvers: list[Person] = field(default_factory=list)
    is_amended: bool = False
    first_signed: int = 0

    @property
    def deadline(self) -> int | None:
        return min((self.time + rule.expires for rule in self.rules if rule.expires), default=None)

    @property
    def unmet(self) -> list[p.Approval]:
        return [rule for rule in self.rules if sum(self._counts(rule, one) for one in self.approvers) < rule.count]

    def allows(self, person: Person, amended: set[str]) -> bool:
        """Whether this person may approve, with these arguments changed. A repeat is allowed, and ignored."""
        if not amended:
            return self._has_approved(person) or any(self._counts(rule, person) for rule in self.unmet)
        limited = [rule for rule in self.rules if rule.amend or is_restricted(rule)]
        may_amend = all(amended <= set(rule.amend or ()) for rule in limited)
        return may_amend and any(self._counts(rule, person) for rule in self.rules)

    def approve(self, person: Person, amends: bool, now: int) -> None:
        if amends:
            self.approvers, self.is_amended = [], True  # the others approved another call
        if not self.approvers:
            self.first_signed = now
        if not self._has_approved(person):
            self.approvers.append(person)

    def _has_approved(self, person: Person) -> bool:
        return any(alike(person.name, earlier.name) for earlier in self.approvers)

    def _counts(self, rule: p.Approval, person: Person) -> bool:
        has_role = not rule.by or bool(set(rule.by) & set(person.roles))
        return not is_restricted(rule) or (has_role and bool(person.name) and not alike(person.name, self.requester))


def is_restricted(rule: p.Approval) -> bool:
    return bool(rule.by) or rule.count > 1


def missing(policy: p.Policy, call: Call, grants: list[Grant], now: int) -> list[p.Approval]:
    """The approval rules that apply to the call, and that none of the grants meets."""
    specs = [rule.spec for rule in policy.rules if call.tool in rule.tools and isinstance(rule.spec, p.Approval)]
    met = [g.rule for g in grants if g.covers(call) and (g.rule.expires is None or now < g.time + g.rule.expires)]
    return [spec for spec in specs if (spec.above is None or call.amount > spec.above) and spec not in met]
