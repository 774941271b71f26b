"""An option of a ChatModel or a child agent is used, or refused."""

import pytest
from pydantic import BaseModel

from talentry import ChatModel, Context, DefinitionError, MemoryStore, ReActAgent, SimpleAgent, TeamAgent, tool
from talentry.agents.agent import AgentOptions
from talentry.providers.model import Options
from tests.support import Clock, Script, call

USED = {"store": MemoryStore(), "clock": Clock(), "identity_attrs": ("org",), "max_steps": 3, "max_result_chars": 9}
USED |= {"max_depth": 1, "max_refusals": 2, "compaction": None, "planning": True, "ask_user": True}
REFUSED = {"shadow": True, "log_only": True, "output_key": "x", "output_type": int}


def test_every_option_is_accounted_for():
    added_up, labels = {"instruction", "talents", "tools", "rules", "interceptors"}, {"name", "description", "profile"}
    known = {*USED, *REFUSED, *added_up, *labels, "budget", "clauses", *Options.__optional_keys__}
    assert AgentOptions.__optional_keys__ - known == set()


@pytest.mark.parametrize("name", USED)
def test_an_agent_takes_its_models_option(name):
    assert getattr(ReActAgent(ChatModel(Script(), **{name: USED[name]})), name) == USED[name]


def test_its_own_option_comes_first():
    assert ReActAgent(ChatModel(Script(), max_steps=3), max_steps=4).max_steps == 4


@pytest.mark.parametrize("name", REFUSED)
def test_an_option_that_would_change_the_agent_unseen_is_refused(name):
    model = ChatModel(Script(), **{name: REFUSED[name]})
    with pytest.raises(DefinitionError, match=name):
        ReActAgent(model)
    own = {"output_type": str, "output_key": None}.get(name, False)
    assert getattr(ReActAgent(model, **{name: own}), name) == own


def test_a_fallback_takes_only_sampling_options():
    ChatModel(Script(), fallbacks=ChatModel(Script(), temperature=0))
    with pytest.raises(DefinitionError, match="instruction"):
        ChatModel(Script(), fallbacks=ChatModel(Script(), instruction="Be brief."))


def parent_of(kind, child, **options):
    if kind == "team":
        return TeamAgent(members=[child], protocol="sequential", **options)
    middle = ReActAgent(Script(), name="middle", tools=[child.as_tool()]) if kind == "grandchild" else child
    return ReActAgent(Script(), tools=[middle.as_tool()], **options)


@pytest.mark.parametrize("kind", ["tool", "team", "grandchild"])
@pytest.mark.parametrize(("name", "make"), [("store", MemoryStore), ("clock", Clock)])
def test_a_parent_takes_its_childs_store_and_clock_or_refuses_another(kind, name, make):
    child = ReActAgent(Script(), name="clerk", identity_attrs=["org"], **{name: (value := make())})
    parent = parent_of(kind, child)
    assert (getattr(parent, name), "org" in parent.identity_attrs) == (value, True)
    with pytest.raises(DefinitionError, match=f"a {name} of its own"):
        parent_of(kind, child, **{name: make()})


async def test_a_child_that_is_chosen_at_run_time_is_checked_then():
    inner = Script("done")

    @tool(delegates=True)
    async def delegate(ctx: Context):
        await ReActAgent(inner, name="clerk", store=MemoryStore()).run_inside(ctx, "go")

    await ReActAgent(outer := Script(call("delegate"), "ok"), tools=[delegate]).run("go")
    assert ("a store of its own" in outer.observations[0], inner.requests) == (True, [])


async def test_an_output_of_an_earlier_type_is_listed_as_json():
    class Old(BaseModel):
        mood: str

    class New(Old):
        score: int

    store = MemoryStore()
    await SimpleAgent(Script('{"mood": "ok"}'), output_type=Old, store=store).run("Hi")
    agent = SimpleAgent(Script('{"mood": "ok", "score": 1}'), output_type=New, store=store)
    await agent.run("Hi")
    assert [run.output for run in await agent.runs()] == [{"mood": "ok"}, New(mood="ok", score=1)]
