"""Chat Completions without a session's name."""

import asyncio

import openai
import pytest

from tests.server.bank import CHAT, Bank, bank_desk, do, history, say
from tests.server.desk import script
from tests.support import call

FIRST = do("verify", "close", "bonus", answer="Ok")
CHANGED = {
    "trimmed": lambda last: {"texts": ["Thanks", "Thanks", last]},
    "cut after an answer": lambda last: {"texts": [None, "Thanks", last]},
    "an edited answer": lambda last: {"texts": [FIRST, "Fine", "Thanks", "Thanks", last]},
    "an edited question": lambda last: {"texts": [FIRST, "Ok", last]},
    "another system prompt": lambda last: {"texts": [FIRST, "Ok", "Thanks", "Thanks", last], "system": "It is noon."},
}


@pytest.fixture
async def desk():
    async with bank_desk() as desk:
        yield desk


@pytest.mark.parametrize("stream", [False, True])
async def test_a_history_leads_back_to_its_session(desk, stream):
    said = []
    async with openai.AsyncOpenAI(base_url=f"{desk.url}/v1", api_key="ann") as client:
        for text in (FIRST, do("statement"), do("transfer"), do("bonus")):
            reply = await client.chat.completions.create(model="bank", messages=history(*said, text), stream=stream)
            pieces = [c.choices[0].delta.content or "" async for c in reply] if stream else None
            said += [text, "".join(pieces) if stream else reply.choices[0].message.content]
    assert [answer.split()[0] for answer in said[1::2]] == ["Ok", "Balance", "Refused", "Refused"]
    assert len(await desk.agent.sessions()) == 1


@pytest.mark.parametrize("change", CHANGED)
async def test_a_changed_history_keeps_prohibitions_and_limits_and_no_evidence(desk, change):
    await say(desk, FIRST)
    await say(desk, FIRST, "Ok", "Thanks")
    for name, rule in {"statement": "after(", "transfer": "never_after(", "bonus": "at_most("}.items():
        sent = CHANGED[change](do(name))
        assert (await say(desk, *sent.pop("texts"), **sent)).startswith(f"Refused ({rule}")


async def test_a_turn_that_has_failed_is_part_of_the_chat(desk):
    failing = do("verify", "close", answer="OUTAGE")
    await desk.post("ann", CHAT, {"messages": history(failing)}, expect=502)
    assert "never_after" in await say(desk, failing, None, do("transfer"))
    assert len(await desk.agent.sessions()) == 1


async def test_a_new_chat_and_another_user_start_afresh(desk):
    await say(desk, FIRST)
    assert await say(desk, do("transfer", "bonus")) == "Granted."
    for other in ({"who": "abe"}, {"user": "customer-2"}):
        assert await say(desk, FIRST, "Ok", do("transfer"), **other) == "Transferred."
        assert "Refused" in await say(desk, FIRST, "Ok", do("statement"), **other)


async def test_chats_that_open_alike_share_nothing(desk):
    for _ in range(2):
        await say(desk, "Hi")
    await say(desk, "Hi", "Hi", FIRST)
    assert "Refused" in await say(desk, "Hi", "Hi", do("statement"))
    assert FIRST not in [message.text for message in desk.model.requests[-1].messages]
    assert await say(desk, "Hi", "Hi", FIRST, "Ok", do("statement")) == "Balance"


async def test_equal_histories_with_different_results_give_no_evidence(desk):
    for _ in range(2):
        await say(desk, opening := do("verify", answer="Ok"))
    assert "Refused" in await say(desk, opening, "Ok", do("statement"))


async def test_one_session_goes_on_in_one_chat(desk):
    await say(desk, FIRST)
    answers = await asyncio.gather(*(say(desk, FIRST, "Ok", do("statement", answer=f"RESULT {n}")) for n in range(3)))
    assert sorted(answer.split()[0] for answer in answers) == ["Balance", "Refused", "Refused"]


async def test_unknown_outcomes_hold_in_all_chats_on_all_servers(store_url):
    wire = script(call("wire", amount=1))
    async with bank_desk(bank := Bank(), store_url) as one, bank_desk(bank, store_url) as other:
        await say(one, wire)
        await say(one, do("post"))
        assert "Refused (unknown outcome)" in await say(other, wire, system="It is noon.")
        assert "waiting for approval" in await say(other, "Hi", "Hello", do("post"))
        assert bank.done == ["wire", "post"]
        await one.decide("boss", (await one.get("boss", "/api/inbox"))["runs"][-1], "did_not_happen")
        await say(other, "Hi", "Hello", wire)
        assert bank.done == ["wire", "post", "wire"]


async def test_a_deleted_session_leaves_no_pointer(store_url):
    async with bank_desk(store=store_url) as desk:
        await say(desk, FIRST)
        await desk.agent.delete_session(*await desk.agent.sessions())
        assert await desk.agent.store._select("SELECT * FROM talentry_pointers", []) == []
        assert "Refused" in await say(desk, FIRST, "Ok", do("statement"))
