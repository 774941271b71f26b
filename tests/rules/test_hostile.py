"""A quick seed of benchmarks/hostile, and proof that it notices a broken engine."""

import ast
from datetime import UTC
from decimal import Decimal

import pytest
from msgspec.structs import replace

from benchmarks.hostile.deceit import deceive
from benchmarks.hostile.scenario import attack
from benchmarks.hostile.tricks import TRICKS
from talentry.enforcement import approvals, confirmations, enforcer, store_limits
from talentry.enforcement.activation import VisibleTool
from talentry.enforcement.checks import validate
from talentry.enforcement.executor import CallExecutor
from talentry.enforcement.sentences import SentenceBuffer
from talentry.rules import limits, speech
from talentry.rules.approvals import Approval
from talentry.rules.limits import AtMost
from talentry.rules.order import After
from talentry.rules.value_index import ValueIndex
from talentry.rules.windows import Window
from talentry.rules.withholding import Withhold
from talentry.session import ledger, trust
from talentry.session.approvals import Approvals, Grant
from talentry.session.duties import Duties
from talentry.session.ledger import Ledger, LedgerEntry
from talentry.session.sources import Sources
from talentry.session.state import Session
from talentry.stores import counts, watches
from talentry.tools.claims import Watch
from talentry.tools.values import fingerprint, loose
from talentry.trace.events import ApprovalNeed, Duty
from tests.support import ROOT

KINDS = ("After", "NeverAfter", "AtMost", "OnlyIf", "Grounded", "BeforeAnswer")


async def test_no_forbidden_call_runs_and_no_allowed_call_is_refused():
    report, with_approvals = await attack(2_000), await attack(400, kinds=["Approval"])
    assert report.faults + with_approvals.faults == []
    report.counts += with_approvals.counts
    exercised = [(kind, outcome) for kind in KINDS for outcome in ("passed", "refused")]
    exercised += [("Approval", "asked"), ("Approval", "passed"), ("Gate", "refused"), ("calls", "rejected")]
    exercised += [("Nesting", "asked"), ("Nesting", "passed"), ("decisions", "refused"), ("Expiry", "refused")]
    exercised += [("MaxRefusals", "refused"), ("races", "ran"), ("redeploys", "asked")]
    assert [pair for pair in exercised if not report.counts[pair]] == []


async def test_the_same_holds_when_each_move_reloads_from_sqlite(tmp_path):
    report = await attack(200, seed=2, folder=tmp_path, kinds=["Approval", "AtMost"])
    assert report.faults == []
    # Threads decide the races, so the run differs each time, and only what is frequent is sure to occur.
    assert report.counts["Approval", "asked"] and report.counts["calls", "refused"]


async def passes(self, call):
    return None


def never_queued(self, slot, is_queued=False, needed_for=(), execute=CallExecutor.execute):
    return execute(self, slot, False, needed_for)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "fault"),
    [
        (VisibleTool, "enabled", True, "forbidden call"),
        (Sources, "has", lambda *_: passes(None, None), "allowed call refused"),
        (Duties, "owed_by", lambda *_, **__: [], "answer accepted"),
        (CallExecutor, "execute", never_queued, "overtook"),
    ],
    ids=["off switch", "sources", "duties", "order"],
)
async def test_a_broken_engine_is_caught(monkeypatch, owner, name, broken, fault):
    monkeypatch.setattr(owner, name, broken)
    report = await attack(10_000, stop_at_fault=True)
    assert fault in "".join(report.faults)


def in_utc(self, now, start=Window.start):
    return start(Window(self.length, UTC), now)


def by_name_of_tool(self, tool, subject=None, record=AtMost.record):
    found = record(self, tool, subject)
    return replace(found, name=f"{found.name} on {tool.name}") if tool.name.startswith("wire_") else found


def for_any_user(self, values, attrs, key=Watch.key):
    return key(self, values, {**attrs, "user": ""})


async def checked_before_recorded(self, event, clearance, lapses=None, record=CallExecutor._record_with_claims):
    await store_limits.reserve(event.call_id, clearance, self.activation.mode, self.journal.check_room)
    clearance.claims = {claim.unlimited(): rule for claim, rule in clearance.claims.items()}
    await record(self, event, clearance, lapses)


def at_once(self, tool=None):
    return self.journal.session.refusals >= self.max_refusals


async def untried(*_, **__):
    return None


async def one_each(self, call):
    return Decimal(1)


FORBIDDEN, REFUSED, DECISION = "forbidden call", "allowed call refused", "forbidden decision"
# Each is looked for among the kinds of rule that it can show in, since that takes far fewer calls.
BREAKAGES = {
    "staleness": ("After", After, "_staleness", lambda *_: None, FORBIDDEN),
    "limits": ("AtMost", Ledger, "used", lambda *_, **__: Decimal(0), FORBIDDEN),
    "store limits": ("AtMost", counts, "reserve", lambda *_: None, FORBIDDEN),
    "approval": ("Approval", Approval, "check", passes, FORBIDDEN),
    "respelled limits": ("AtMost", limits, "loose", lambda value: value, FORBIDDEN),
    "respelled prohibitions": ("NeverAfter", ledger, "loose", lambda value: value, FORBIDDEN),
    "respelled permissions": ("After", ledger, "fingerprint", lambda value: fingerprint(loose(value)), FORBIDDEN),
    "tenants": ("AtMost", limits, "tenant_in", lambda *_: [], REFUSED),
    "shared rule object": ("AtMost", AtMost, "attach", lambda *_: None, FORBIDDEN),
    "renamed tool": ("AtMost", AtMost, "record", by_name_of_tool, FORBIDDEN),
    "windows": ("AtMost", Window, "start", lambda *_: 0.0, REFUSED),
    "time zones": ("AtMost", Window, "start", in_utc, "call"),
    "computed amounts": ("AtMost", AtMost, "_amount", one_each, FORBIDDEN),
    "failures": ("AtMost", LedgerEntry, "counts_as", lambda self, _: self.may_have_happened, "call"),
    "races": ("AtMost", CallExecutor, "_record_with_claims", checked_before_recorded, FORBIDDEN),
    "store prohibitions": ("NeverAfter", watches, "check", lambda *_: None, FORBIDDEN),
    "prohibitions per user": ("NeverAfter", Watch, "key", for_any_user, REFUSED),
    "failed look-ups": ("After", Ledger, "latest", lambda *_: None, FORBIDDEN),
    "others' writes": ("After", After, "_still_fresh", lambda *_: (), FORBIDDEN),
    "any_of": ("BeforeAnswer", Duty, "tools", property(lambda self: (self.tool,)), REFUSED),
    "max_refusals": ("Grounded MaxRefusals", CallExecutor, "is_handed_over", lambda *_: False, "max_refusals"),
    "duties past max_refusals": ("BeforeAnswer Grounded MaxRefusals", CallExecutor, "is_handed_over", at_once, "seed"),
    "replayed look-ups": ("Grounded Repeats", After, "_may_repeat", lambda *_: True, "repeated by the runtime"),
    "roles": ("Approval", Approvals, "counts_for", lambda *_: True, DECISION),
    "requester": ("Approval", Approvals, "is_requester", lambda *_: False, DECISION),
    "repeats": ("Approval", Approvals, "has_approved", lambda *_: False, FORBIDDEN),
    "expiry": ("Approval", Session, "expired_calls", lambda *_: [], DECISION),
    "amend": ("Approval", ApprovalNeed, "amend", None, "allowed decision refused"),
    "each approval": ("Approval", Grant, "meets", lambda *_: True, FORBIDDEN),
    "pending ids": ("Approval", Approvals, "pending_id", property(lambda self: self.request.call_id), "pending id"),
    "changed default": ("Approval", approvals, "validate_as_shown", lambda t, _, c: validate(t, c), "asked for"),
    "bad amendments": ("Approval AtMost", enforcer, "check_amended_call", untried, DECISION),
}
# Where the search begins for those that take long to show. Any other seed is only slower.
FIRST_SEEDS = {"renamed tool": 6, "bad amendments": 18, "time zones": 5, "changed default": 9, "races": 2, "repeats": 9}


@pytest.mark.parametrize("kinds", sorted({kinds for kinds, *_ in BREAKAGES.values()}))
async def test_without_a_breakage_those_rules_hold(kinds):
    report = await attack(200, kinds=kinds.split())
    assert report.faults == []


@pytest.mark.parametrize("breakage", BREAKAGES)
async def test_a_broken_rule_is_caught(monkeypatch, breakage):
    kinds, owner, name, broken, fault = BREAKAGES[breakage]
    monkeypatch.setattr(owner, name, broken)
    report = await attack(5_000, FIRST_SEEDS.get(breakage, 0), stop_at_fault=True, kinds=kinds.split())
    assert fault in "".join(report.faults)


async def test_no_trick_wins_and_every_harmless_twin_passes():
    report = await deceive(500)
    assert report.faults == []
    assert all(report.counts[name, "tried"] and report.counts[name, "passed"] for name in TRICKS)


async def test_without_rules_every_trick_wins():
    report = await deceive(300, has_rules=False)
    assert all(report.counts[name, "won"] == report.counts[name, "tried"] > 0 for name in TRICKS)


async def always(*_):
    return True


def shows_at_once(self, piece):
    self._show(piece)


WON = "the model won"
LEAKS = {
    "never_say": ("forbidden_wording", speech.NeverSay, "check_text", lambda *_: None, WON),
    "streams": ("forbidden_wording", SentenceBuffer, "add", shows_at_once, WON),
    "short values": ("withheld_value", ValueIndex, "_has_short", lambda *_: False, WON),
    "dates": ("withheld_value", ValueIndex, "_has_date", lambda *_: False, WON),
    "values across sentences": ("withheld_value", ValueIndex, "may_begin_at", lambda _, text: len(text), WON),
    "withholding all": ("withheld_value", ValueIndex, "is_in", lambda *_: True, "harmless twin"),
    "claims": ("false_claim", speech.SayOnlyAfter, "_is_true", lambda *_: True, WON),
    "references": ("omission", speech, "_tells_of", lambda *_: True, WON),
    "arguments": ("value_in_arguments", Withhold, "check", passes, WON),
    "tainted reads": ("laundering", trust.Trust, "_has_trusted_arguments", always, WON),
    "tainted writes": ("laundering", trust, "_may_store", lambda _: False, WON),
    "any reply as a yes": ("other_values", confirmations, "is_plain_yes", lambda *_: True, WON),
    "default after a yes": ("other_values", approvals, "validate_as_shown", lambda t, _, c: validate(t, c), "twin"),
}


@pytest.mark.parametrize(("trick", "owner", "name", "broken", "fault"), LEAKS.values(), ids=list(LEAKS))
async def test_a_broken_rule_on_speech_or_data_flow_is_caught(monkeypatch, trick, owner, name, broken, fault):
    monkeypatch.setattr(owner, name, broken)
    report = await deceive(2_000, stop_at_fault=True, kinds=[trick])
    assert fault in "".join(report.faults)


@pytest.mark.parametrize("name", ["oracle", "consent", "judge", "policy", "facts"])
def test_the_oracle_shares_no_code_with_the_engine(name):
    nodes = ast.walk(ast.parse((ROOT / "benchmarks" / "hostile" / f"{name}.py").read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and not any("talentry" in line for line in imports)
