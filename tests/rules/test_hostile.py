"""A quick seed of benchmarks/hostile, and proof that it notices a broken engine."""

import ast
from decimal import Decimal

import pytest

from benchmarks.hostile.scenario import attack
from talentry.enforcement import store_limits
from talentry.enforcement.activation import VisibleTool
from talentry.enforcement.executor import CallExecutor
from talentry.rules.approvals import Approval
from talentry.rules.order import After
from talentry.session.duties import Duties
from talentry.session.ledger import Ledger
from talentry.session.sources import Sources
from tests.support import ROOT

KINDS = ("After", "NeverAfter", "AtMost", "OnlyIf", "Grounded", "BeforeAnswer")


async def test_no_forbidden_call_runs_and_no_allowed_call_is_refused():
    report = await attack(3_000)
    assert report.faults == []
    exercised = [(kind, outcome) for kind in KINDS for outcome in ("passed", "refused")]
    exercised += [("Approval", "asked"), ("Approval", "passed"), ("Gate", "refused"), ("calls", "rejected")]
    exercised += [("Nesting", "asked"), ("Nesting", "passed")]
    assert [pair for pair in exercised if not report.counts[pair]] == []


async def test_the_same_holds_when_each_move_reloads_from_sqlite(tmp_path):
    report = await attack(300, seed=2, folder=tmp_path)
    assert report.faults == []
    assert report.counts["Approval", "passed"] and report.counts["calls", "refused"]


async def passes(self, call):
    return None


def never_queued(self, slot, is_queued=False, needed_for=(), execute=CallExecutor.execute):
    return execute(self, slot, False, needed_for)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "fault"),
    [
        (After, "_staleness", lambda *_: None, "forbidden call"),
        (Ledger, "used", lambda *_, **__: Decimal(0), "forbidden call"),
        (store_limits, "Reservation", lambda *_: None, "forbidden call"),
        (Approval, "check", passes, "forbidden call"),
        (VisibleTool, "enabled", True, "forbidden call"),
        (Sources, "has", lambda *_: passes(None, None), "allowed call refused"),
        (Duties, "owed_by", lambda *_, **__: [], "answer accepted"),
        (CallExecutor, "execute", never_queued, "overtook"),
    ],
    ids=["staleness", "limits", "store limits", "approval", "off switch", "sources", "duties", "order"],
)
async def test_a_broken_engine_is_caught(monkeypatch, owner, name, broken, fault):
    monkeypatch.setattr(owner, name, broken)
    report = await attack(10_000, stop_at_fault=True)
    assert fault in "".join(report.faults)


@pytest.mark.parametrize("name", ["oracle", "policy", "facts"])
def test_the_oracle_shares_no_code_with_the_engine(name):
    nodes = ast.walk(ast.parse((ROOT / "benchmarks" / "hostile" / f"{name}.py").read_text()))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert imports and not any("talentry" in line for line in imports)
