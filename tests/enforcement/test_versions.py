"""The version of a policy follows what is declared, and nothing else."""

import os
import runpy
import subprocess
import sys

import pytest

from talentry import Enforcer, ReActAgent, Talent, TalentDesc, gates, tool
from talentry.rules import approval, at_most, shadow
from talentry.testing import ScriptedModel

PROGRAM = """
import functools, os, re
from dataclasses import dataclass
from typing import Annotated
from pydantic import Field
from talentry import ReActAgent, Talent, TalentDesc, gates, tool
from talentry.rules import *
from talentry.testing import ScriptedModel

CEILING = 111
RATES = {"gbp": 112}
BALANCES = {"a": 1}
HERE = os.path.dirname(os.path.abspath(__file__))
frozen = False

def above(n): return lambda args: args["amount"] > n
def under(n, args, ctx): return args["amount"] < n
@functools.cache
def fee(): return 113

class Bank:
    FLOOR = 114
    def __init__(self): self.balance = 5
    def spare(self): return self.balance - self.FLOOR
    def covers(self, args, ctx): return self.spare() > args["amount"] + 115

class Mine(Rule):
    def __init__(self, most, words): self.most, self.words, self.bank, self._seen = most, words, bank, []
    def describe(self): return "mine"
    async def check(self, call): return None if call.args["amount"] < self.most + 116 else Refuse("no")

bank, limit = Bank(), at_most(117, scope="session")
mine = Mine(118, {"w119", "x", "y"})

@tool(rules=[
    approval(when=lambda args: args["amount"] > 120 and args["to"] in {"p", "q", "r121"}),
    approval(when=above(122), by="role123"),
    only_if(lambda args, ctx: args["amount"] * RATES["gbp"] + fee() < CEILING and BALANCES and HERE and not frozen),
    only_if(bank.covers), only_if(functools.partial(under, 124)), mine, limit, grounded("to"),
])
def pay(to: str, amount: Annotated[int, Field(le=125)]): ...
@tool(rules=[limit])
def wire(): ...

class Desk(Talent):
    instruction = "say 126"
    rules = [say_only_after("paid127", "pay")]
    def is_supported(self, prompt): return prompt.attrs.get("level") == 128

inner = ReActAgent(ScriptedModel(), name="inner", instruction="say 129")
gate = gates.roles("r130") & gates.attrs(plan=["p131"]) | gates.keywords("k132")
agent = ReActAgent(
    ScriptedModel(), instruction="say 133", max_refusals=134, tools=[wire, inner.as_tool()],
    talents=[Desk(), TalentDesc("Pay", is_supported=gate, tools=[pay], instruction=lambda prompt: "say 135")],
)
"""


def version_of(program, file):
    file.write_text(program)
    return runpy.run_path(str(file))["agent"].policy_version


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((str(number), "999") for number in range(111, 136)),
        ("> 120", ">= 120"),
        ('grounded("to")', 'shadow(grounded("to"))'),
        ("rules=[limit]", 'rules=[at_most(117, scope="session")]'),
        ("max_refusals", "shadow=True, max_refusals"),
    ],
)
def test_it_changes_with_what_is_declared(old, new, tmp_path):
    assert version_of(PROGRAM, tmp_path / "a.py") != version_of(PROGRAM.replace(old, new), tmp_path / "b.py")


def test_it_is_the_same_in_other_processes_and_folders_and_with_other_live_state(tmp_path):
    live = "bank.balance = 9; BALANCES['b'] = 2; globals().update(frozen=True); mine._seen.append(1)\n"
    printed = set()
    for seed, program in enumerate([PROGRAM, f"# moved\n\n{PROGRAM}{live}"], 1):
        (folder := tmp_path / str(seed)).mkdir()
        (folder / "app.py").write_text(f"{program}print(agent.policy_version)")
        env = {**os.environ, "PYTHONHASHSEED": str(seed)}
        printed.add(subprocess.check_output([sys.executable, folder / "app.py"], env=env, text=True).strip())
    assert printed == {version_of(PROGRAM, tmp_path / "other.py")}


@tool
def pay(): ...


async def test_each_run_names_it_whoever_the_user_is():
    talent = TalentDesc("Pay", is_supported=gates.roles("clerk"), tools=[pay], rules=[approval()])
    agent = ReActAgent(ScriptedModel("a", "b", "c"), talents=[talent])
    runs = [await agent.run("hi", attrs={"role": role, "user": role}) for role in ("clerk", "guest")]
    assert [run.policy_version for run in runs] == [agent.policy_version] * 2
    replaced = await agent.run("hi", talents=[TalentDesc("Pay", tools=[pay])])
    assert replaced.policy_version.startswith(f"{agent.policy_version}+")


def test_it_is_made_once_and_again_when_a_nested_agent_changes():
    rule = at_most(1, scope="run")
    inner = ReActAgent(ScriptedModel(), talents=[talent := TalentDesc("Pay", tools=[pay], rules=[rule])])
    outer = Enforcer(tools=[inner.as_tool()])
    first = outer.policy_version
    assert outer.policy_version is first
    talent.rules = [shadow(rule)]
    assert outer.policy_version != first


def test_it_is_made_once_for_rules_that_a_property_makes_anew():
    class Desk(Talent):
        @property
        def rules(self):
            return {"pay": [approval()]}

    agent = Enforcer(talents=[Desk()], tools=[pay])
    first = agent.policy_version
    assert agent.policy_version is first
