"""Rules name their clauses, and `check --policy` matches them with a written policy."""

import random
import subprocess
import sys
import textwrap
from typing import Annotated

import pytest
from pydantic import Field

from talentry import DefinitionError, Enforcer, ReActAgent, TalentDesc, tool
from talentry.procedures import PolicyFileError, coverage, read_policy
from talentry.rules import approval, at_most, before_answer, say_only_after, shadow
from talentry.rules.clauses import clause
from talentry.testing import ScriptedModel, call


@tool
def pay(amount: Annotated[int, Field(gt=0, le=25000)] = 1): ...
@tool
def wire(): ...


def read(tmp_path, text):
    (file := tmp_path / "policy.md").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_policy(file)


@pytest.mark.parametrize("scope", ["session", "store"])
async def test_a_limit_stays_one_allowance_and_keeps_its_count(scope):
    limit = at_most(2, scope=scope)
    before = Enforcer(tools=[pay, wire], rules={pay: [limit], wire: [limit]})
    assert (await before.conversation("s").call("pay", {"amount": 1})).status == "ok"
    limit = at_most(2, scope=scope)
    rules = {pay: [clause(7, limit)], wire: [clause([8, "4.2"], limit)]}
    after = Enforcer(tools=[pay, wire], rules=rules, store=before.store).conversation("s")
    assert (await after.call("wire", {})).status == "ok"
    assert (await after.call("pay", {"amount": 2})).status == "refused"


async def test_a_pending_approval_survives_the_naming_of_its_clause():
    before = ReActAgent(ScriptedModel(call("pay")), tools=[pay.with_rules(approval())])
    run = await before.run("pay")
    after = ReActAgent(ScriptedModel("Paid."), tools=[pay.with_rules(clause("7A", approval()))], store=before.store)
    run = await after.resume(run.id, approve=[run.pending[0].id])
    assert run.status == "done"
    assert [event.passed for event in run.trace if hasattr(event, "passed")] == [("approval [7a]",)]


@pytest.mark.parametrize("number", [4.1, True, "", [], "seven", -1, None])
def test_a_wrong_number_is_an_error(number):
    with pytest.raises(DefinitionError, match="A clause has a number"):
        clause(number, approval())


async def test_each_sentence_gets_its_status():
    inner = ReActAgent(ScriptedModel(), name="inner", tools=[wire.with_rules(clause(4, at_most(1, scope="run")))])
    rules = [clause(1, approval()), clause(2, say_only_after("paid", pay)), clause(3, before_answer(pay))]
    rules += [clause(6, shadow(at_most(1, scope="run"))), shadow(clause(99, at_most(2, scope="run")))]
    agent = Enforcer(
        talents=[TalentDesc("Pay", tools=[pay], rules=rules)],
        tools=[inner.as_tool()],
        rules={"wire": [clause(5, approval())]},
        clauses={7: ["pay.amount", "recheck"], 8: "the hash chain", 9: ["max_refusals", "pay.sum"]},
    )
    covered = await coverage(agent, {str(number): "Text." for number in range(1, 10)})
    assert [c.status for c in covered.clauses] == ["enforced"] * 5 + ["shadowed", "runtime", "declared", "prose only"]
    assert covered.clauses[3].rules == ["at_most(1) on wire in inner"]
    assert '"maximum": 25000' in covered.clauses[6].runtime[0]
    assert [problem.level for problem in covered.problems] == ["error"] * 3 + ["warning"] * 2
    assert "names clause 99, which the policy does not have" in covered.problems[0].message


async def test_nothing_is_enforced_by_an_agent_that_only_logs():
    agent = Enforcer(tools=[pay], rules={pay: [clause(1, approval())]}, log_only=True)
    assert (await coverage(agent, {"1": "Text."})).clauses[0].status == "shadowed"


def test_a_policy_reads_the_same_however_it_is_saved(tmp_path):
    words = ["pay", "within", "24 hours", "2.5 percent", "25,000", "the", "limit", "08:00"]
    for chance in map(random.Random, range(200)):
        numbers = ["1", "2", "3.1", "3.2", "4a", "5"]
        sentences = {number: f"We {' '.join(chance.choices(words, k=12))} today." for number in numbers}
        style, lines = chance.choice(["{}. ", "{}) ", "({}) ", "**{}.** ", "- {}.\t"]), ["# 1. Policy", ""]
        for number, text in sentences.items():
            indent = chance.choice(["", "   "])
            lines += textwrap.wrap(style.format(number) + text, chance.randint(20, 70), subsequent_indent=indent)
            lines += chance.choice([[], [""], ["", "## 2. Section", ""], ["", "Section", "-------"]])
        assert read(tmp_path, chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join(lines)) == sentences


def test_titles_comments_and_code_are_no_sentences(tmp_path):
    text = "4. Payments\n4.1 At most\n    500.\n<!--\n4.2 Old.\n-->\n```\n9. Code.\n```\n4.3 New.\n"
    assert read(tmp_path, text) == {"4.1": "At most 500.", "4.3": "New."}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1. A.\n\n1. B.", "lines 1 and 3 both have the number 1"),
        ("1. At most\n500. No more.", "line 2: 500 may be a new clause"),
        ("Be kind.", "no numbered sentence"),
        ("1. A.".encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, text, cause):
    with pytest.raises(PolicyFileError, match=cause):
        read(tmp_path, text)


def test_strict_fails_on_a_sentence_that_is_prose_only(tmp_path):
    program = "from talentry import ReActAgent\nfrom talentry.testing import ScriptedModel\n"
    (tmp_path / "app.py").write_text(f"{program}agent = ReActAgent(ScriptedModel())")
    (tmp_path / "policy.md").write_text("1. Be kind.")
    command = [sys.executable, "-m", "talentry", "check", "app:agent", "--policy", "policy.md"]
    for options, code in ([], 0), (["--strict"], 1):
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "1. Be kind.\n    prose only\n" in done.stdout) == (code, True)
