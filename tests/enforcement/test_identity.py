import httpx2
import pytest
from mcp import Client

from talentry import Approver, DecisionError, Enforcer, OutcomeUnknown, ReActAgent, SessionError, tool
from talentry.gateways import TalentServer
from talentry.gateways.mcp.callers import Callers
from talentry.library.memory import Memory
from talentry.rules import approval, at_most
from talentry.server import Caller, Server
from talentry.testing import ScriptedModel, call
from talentry.trace.owners import kind_of

ANN, OTHER_ANN = {"user_id": "ann", "tenant_id": "acme"}, {"user_id": "ann", "tenant_id": "globex"}
AS_BEFORE = ("user", "tenant", "role")
SAVE = {"key": "pay", "fact": "Earns 91000", "importance": 10}


def pay():
    return "paid"


def agent_with(**options):
    return ReActAgent(ScriptedModel(then="ok"), **options)


@pytest.mark.parametrize(
    "name",
    ["user_id", "userId", "USER-ID", "X-Tenant-Id", "org", "customer", "account.id", "clientID", "slack_user_id"],
)
async def test_a_session_is_held_to_its_owner(name):
    agent = agent_with()
    await agent.run("Hi", session="s", attrs={name: 7})
    for attrs in ({name: 8}, {}):
        with pytest.raises(SessionError, match=name):
            await agent.run("Hi", session="s", attrs=attrs)
    assert (await agent.run("Hi", session="s", attrs={name: "7"})).status == "done"
    assert (await agent.run("Hi", session="s", attrs={name: 8}, switch_identity=True)).status == "done"


def test_other_names_say_nothing():
    names = ["user_agent", "client_ip", "account_balance", "customer_tier", "order_id", "request_id", "is_member"]
    assert not list(filter(kind_of, names))


async def test_a_session_may_learn_more_of_its_owner_but_not_move_to_a_tenant():
    agent = agent_with()
    for attrs in ({}, {"user_id": "ann"}, {"user_id": "ann", "account": {"id": 1, "balance": 5}}):
        await agent.run("Hi", session="s", attrs=attrs)
    await agent.run("Hi", session="s", attrs={"user_id": "ann", "account": {"id": 1, "balance": 6}})
    with pytest.raises(SessionError, match="tenant_id"):
        await agent.run("Hi", session="s", attrs={"account": 1, **ANN})


async def test_explicit_attrs_decide_and_an_older_session_goes_on_for_its_owner():
    before = agent_with(identity_attrs=AS_BEFORE)
    await before.run("Hi", session="s", attrs=OTHER_ANN)
    await before.run("Hi", session="s", attrs=ANN)
    with pytest.raises(SessionError):
        await agent_with(store=before.store).run("Hi", session="s", attrs=OTHER_ANN)
    assert (await agent_with(store=before.store).run("Hi", session="s", attrs=ANN)).status == "done"


async def test_the_requester_cannot_approve_and_nobody_else_can_take_the_run():
    agent = ReActAgent(ScriptedModel(call("pay"), "ok"), tools=[tool(pay, rules=[approval(by="lead")])])
    run = await agent.run("Pay", attrs=ANN | {"account_id": "lena"})
    ids = [run.pending[0].id]
    with pytest.raises(DecisionError, match="has requested"):
        await agent.resume(run.id, approve=ids, by=Approver("Ann", ["lead"]))
    with pytest.raises(SessionError, match="user_id"):
        await agent.resume(run.id, attrs={"user_id": "bob"})
    assert (await agent.resume(run.id, approve=ids, by=Approver("lena", ["lead"]))).status == "done"


async def test_a_write_of_unknown_outcome_holds_in_the_same_users_conversations():
    made = []

    def send():
        made.append(1)
        raise OutcomeUnknown

    enforcer = Enforcer(tools=[send])
    for session, attrs in [("a", ANN), ("b", ANN), ("c", OTHER_ANN)]:
        await enforcer.conversation(session, attrs=attrs).call("send")
    assert len(made) == 2


async def test_store_wide_limits_count_within_a_tenant_and_across_organisations():
    enforcer = Enforcer(tools=[tool(pay, rules=[at_most(1, scope="store")])])
    callers = [ANN, OTHER_ANN, {"tenant": "acme"}, {"org_id": 1}, {"org_id": 2}]
    outcomes = [await enforcer.conversation(str(n), attrs=attrs).call("pay") for n, attrs in enumerate(callers)]
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "refused", "ok", "refused"]


async def knows(memory, attrs):
    return "91000" in await Enforcer(talents=[memory]).conversation("s", attrs=attrs).instructions()


@pytest.mark.parametrize("url", ["memory://", "sqlite:///{}/runs.db"])
async def test_memory_and_erasure_keep_owners_apart(tmp_path, url):
    memory = Memory(tmp_path / "memory.db")
    enforcer = Enforcer(talents=[memory], store=url.format(tmp_path))
    bob = {"user_id": "bob", "tenant_id": "acme", "customer_id": "ann"}
    for session, attrs in [("a", ANN), ("b", OTHER_ANN), ("c", bob)]:
        assert not await knows(memory, attrs)
        await enforcer.conversation(session, attrs=attrs).call("memory_extract", SAVE)
    assert await enforcer.erase_user("ann") == (0, 0, 0)
    assert await enforcer.erase_user("ann", tenant="acme") == (1, 1, 1)
    assert [await knows(memory, attrs) for attrs in (ANN, OTHER_ANN, bob, {})] == [False, True, True, False]
    assert url == "memory://" or (await enforcer.verify()).problems == []
    assert memory.forget(**OTHER_ANN) == 1


async def test_a_users_older_facts_stay_theirs(tmp_path):
    before, memory = Memory(tmp_path / "m.db", owner_attrs=("tenant", "user")), Memory(tmp_path / "m.db")
    attrs = {"user": "ann", "account_id": 1}
    await Enforcer(talents=[before]).conversation("s", attrs=attrs).call("memory_extract", SAVE)
    assert await knows(memory, attrs)
    assert not await knows(memory, attrs | {"tenant_id": "globex"})
    await Enforcer(talents=[memory]).conversation("s", attrs=attrs).call("memory_extract", SAVE)
    assert not await knows(memory, {"user": "ann", "account_id": 2})
    assert memory.forget(user="ann") == 1


async def test_the_server_keeps_apart_tenants_that_are_named_in_attrs():
    app = Server(
        agent_with(), authenticate=lambda request: Caller("ann", attrs={"tenant_id": request.headers["tenant"]})
    )
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
        body = {"prompt": "Hi", "session": "s", "wait": True}
        run = (await http.post("/api/runs", json=body, headers={"tenant": "acme"})).json()
        for tenant, status in [("acme", 200), ("globex", 404)]:
            assert (await http.get(f"/api/runs/{run['id']}", headers={"tenant": tenant})).status_code == status
        assert run["id"] not in (await http.get("/api/runs", headers={"tenant": "globex"})).text


async def test_mcp_callers_have_a_history_each_and_keep_an_older_one():
    enforcer = Enforcer(name="T", tools=[tool(pay, rules=[at_most(1, scope="session")])])
    meta = {"talentry/conversation": "c"}
    older = Callers("T", ANN, ()).identify(meta, None).as_in_first_release.session
    stored = Enforcer(name="mcp:T", tools=enforcer.tools, store=enforcer.store)
    await stored.conversation(older, attrs=ANN).call("pay")
    refused = []
    for attrs in (ANN, OTHER_ANN, OTHER_ANN):
        async with Client(TalentServer(enforcer, attrs=attrs).protocol()) as client:
            refused.append((await client.call_tool("pay", {}, meta=meta)).is_error)
    assert refused == [True, False, True]
