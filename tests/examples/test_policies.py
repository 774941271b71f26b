"""What holds for both policies, without the shared data."""

import json
import os
import subprocess
import sys

import pytest

from examples import airline, retail
from examples.tau.data import lazily
from examples.tau.service import Service
from talentry import ToolError
from talentry.procedures import catalog_of
from tests.examples import test_airline, test_retail
from tests.support import ROOT, wire_call, wire_calls


@pytest.mark.parametrize(
    ("domain", "tested"),
    [
        (
            airline,
            [*(case[-1] for case in test_airline.CASES), "only_if(reservation_seen)", "only_if(owner_gave_user_id)"],
        ),
        (retail, [*(case[-1] for case in test_retail.CASES), test_retail.AUTHENTICATED]),
    ],
)
async def test_every_rule_refuses_in_some_test(domain, tested):
    rules = {rule.name for tool in (await catalog_of(domain.agent)).tools for rule in tool.rules}
    assert rules - set(tested) == {"confirmed"}  # it asks, and refuses nothing


@pytest.mark.parametrize(("domain", "unasked"), [(airline, {"send_certificate"}), (retail, set())])
async def test_every_change_is_read_back(domain, unasked):
    writes = [tool for tool in (await catalog_of(domain.agent)).tools if not tool.read_only]
    without = {tool.name for tool in writes if all(rule.name != "confirmed" for rule in tool.rules)}
    assert without == unasked


@pytest.mark.parametrize(
    ("domain", "tool", "argument"),
    [("airline", "cancel_reservation", "reservation_id"), ("retail", "get_order_details", "order_id")],
)
def test_the_commands_need_no_data(domain, tool, argument, tmp_path):
    def talentry(command, *more):
        words = [sys.executable, "-m", "talentry", command, f"examples.{domain}:agent", *more]
        env = os.environ | {"TALENTRY_DATA": str(tmp_path)}
        return subprocess.run(words, cwd=ROOT, env=env, capture_output=True, encoding="utf-8", check=True).stdout

    log = tmp_path / "log.json"
    log.write_text(json.dumps([{"role": "user", "content": "Hi"}, wire_calls(wire_call(tool, {argument: "X"}))]))
    assert "Errors: 0. Warnings: 0." in talentry("check")
    assert tool in talentry("graph")
    assert [refused["tool"] for refused in json.loads(talentry("audit", str(log), "--json"))] == [tool]


def test_the_database_is_read_when_first_needed_and_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TALENTRY_DATA", str(tmp_path))
    db = lazily("retail", retail.Database)
    with pytest.raises(ToolError, match="Set TALENTRY_DATA"):
        db()
    (folder := tmp_path / "procedures" / "retail").mkdir(parents=True)
    (folder / "db.json").write_text(test_retail.database().model_dump_json())
    assert db() == test_retail.database()
    assert db() is db()


def test_calculate():
    assert Service().calculate(" -(1 + 2) * 10 / 7") == "-4.29"


@pytest.mark.parametrize("expression", ["1 / 0", "2 ** 3", "abs(1)", "1 +", "1e308 * 10"])
def test_calculate_takes_only_arithmetic(expression):
    with pytest.raises(ToolError):
        Service().calculate(expression)
