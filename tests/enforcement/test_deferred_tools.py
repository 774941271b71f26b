import pytest

from talentry import DefinitionError, ReActAgent, Talent, tool
from talentry.rules import approval
from tests.support import Script, call, refusals


class Shelved(Talent):
    is_listed = False

    def __init__(self, name, *tools, **settings):
        vars(self).update(name=name, tools={made.name: made for made in tools}, **settings)

    def get_shelf(self, prompt):
        return self

    def get(self, name):
        return self.tools.get(name)

    def names(self):
        return self.tools.keys()

    async def search(self, query, limit, among):
        return [(1.0, found) for name, found in self.tools.items() if query in name]


@tool
def pay(amount: int) -> str:
    return f"paid {amount}"


async def test_the_door_sees_the_inner_call_and_the_history_the_outer_one():
    inner = [call("call_tool", name="pay", arguments=given) for given in ({"amount": "x"}, {"amount": 5})]
    script = Script(call("search_tools", query="pay"), call("call_tool", name="nope"), *inner)
    agent = ReActAgent(script, talents=[Shelved("Bank", pay, rules={"pay": [approval()]}), Shelved("Other")])
    run = await agent.run("go")
    assert (refusals(run), run.pending[0].name) == ([("nope", "unknown tool"), ("pay", "arguments")], "pay")
    await agent.resume(run.id, approve=[run.pending[0].id])
    assert [offered.name for offered in script.requests[0].tools] == ["search_tools", "get_tool_detail", "call_tool"]
    [result] = script.requests[-1].messages[-1].results
    assert (result.name, result.text, "amount" in script.observations[0]) == ("call_tool", "paid 5", True)


async def test_a_name_with_two_owners():
    with pytest.raises(DefinitionError, match=r"Talent A.*Talent B"):
        await ReActAgent(Script(), talents=[Shelved("A", pay), Shelved("B", pay)]).run("go")


async def test_a_sensitive_shelf():
    script = Script(call("call_tool", name="pay", arguments={"amount": 31}))
    run = await ReActAgent(script, talents=[Shelved("Bank", pay, metadata={"sensitive": True})]).run("go")
    assert not any(text in run.to_json() + repr(run.trace) for text in ('"amount": 31', "amount=31", "paid 31"))
