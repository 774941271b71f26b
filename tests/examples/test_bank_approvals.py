"""The bank's policy: who has to agree to a payment, and what is kept on record."""

import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest

from examples.bank.records import sample_bank
from talentry import Approve, Approver, DecisionError
from talentry.testing import ScriptedModel, call, use_model
from tests.examples.bank_desk import (
    COVERED,
    FROZEN,
    MANAGER,
    OTHER_SUPERVISOR,
    SUPERVISOR,
    VERIFIED,
    VERIFY,
    Desk,
    pay,
    pay_euros,
)

# The read-back


async def test_a_payment_is_read_back_and_waits_for_the_customers_yes(desk):
    chat, step = await desk.verified(), pay_euros(1_250)
    [question] = (await chat.call(step.name, step.arguments)).pending
    assert question.text == "Pay 1,250.00 EUR to FR2001 from A-1?"
    assert (await chat.call(step.name, step.arguments)).status == "waiting"
    await chat.user_said("Yes, please.")
    assert (await chat.call(step.name, step.arguments)).status == "ok"
    assert desk.bank.balances["A-1"] == 49_000


@pytest.mark.parametrize(
    ("reply", "step"), [("No.", pay(10)), ("Yes, but 5", pay(10)), ("Yes", pay(11)), ("Yes", pay(10, "GB1002"))]
)
async def test_only_a_plain_yes_to_these_very_details_counts(desk, reply, step):
    chat = await desk.verified()
    await chat.call("pay", pay(10).arguments)
    await chat.user_said(reply)
    assert (await chat.call(step.name, step.arguments)).status != "ok"
    assert desk.bank == sample_bank()


# Approvals


async def test_above_2000_pounds_a_supervisor_has_to_agree(desk):
    chat = await desk.verified()
    await desk.passes(chat, pay(2_000))
    await desk.passes(chat, pay_euros(2_500))
    waiting = await desk.waits(chat, pay("2000.01"))
    with pytest.raises(DecisionError, match="supervisor"):
        await desk.approve(waiting, Approver("teller-1", roles=["teller"]))
    await desk.waits(chat, pay("2000.01"))
    await desk.approve(waiting, SUPERVISOR)
    await desk.passes(chat, pay("2000.01"))


@pytest.mark.parametrize(
    ("too_few", "last"),
    [([SUPERVISOR], MANAGER), ([MANAGER, MANAGER], SUPERVISOR), ([SUPERVISOR, OTHER_SUPERVISOR], MANAGER)],
    ids=["one supervisor", "a manager twice", "two supervisors"],
)
async def test_above_7500_pounds_it_takes_two_people_and_one_is_a_manager(desk, too_few, last):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay("7500.01"))
    await desk.approve(waiting, *too_few)
    await desk.waits(chat, pay("7500.01"))
    await desk.approve(waiting, last)
    await desk.passes(chat, pay("7500.01"))


async def test_a_manager_cannot_approve_their_own_payment(desk):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(3_000))
    with pytest.raises(DecisionError, match="has requested"):
        await desk.approve(waiting, Approver("C-1", roles=["manager"]))
    await desk.waits(chat, pay(3_000))
    await desk.approve(waiting, MANAGER)
    await desk.passes(chat, pay(3_000))


async def test_a_request_for_approval_lapses_after_a_day(desk):
    chat = await desk.verified()
    prompt, late = await desk.waits(chat, pay(3_000)), await desk.waits(chat, pay(4_000))
    desk.wait(hours=23, minutes=59)
    await desk.approve(prompt, SUPERVISOR)
    desk.wait(minutes=2)
    with pytest.raises(DecisionError, match="expired"):
        await desk.approve(late, SUPERVISOR)
    assert (await chat.collect(late.run_id)).status == "refused"
    assert desk.bank.balances["A-1"] == 50_000


async def test_an_approval_covers_one_exact_payment(desk):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(2_100))
    amended = Approve(waiting.pending[0].id, arguments=pay(2_200).arguments)
    with pytest.raises(DecisionError, match="amend"):
        await desk.agent.decide(waiting.run_id, decisions=[amended], by=SUPERVISOR)
    await desk.approve(waiting, SUPERVISOR)
    await desk.waits(chat, pay(2_101))
    await desk.waits(chat, pay(2_100, "GB1002"))
    await desk.passes(chat, pay(2_100))
    desk.wait(minutes=10)
    await desk.waits(chat, pay(2_100))


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda desk: setattr(desk.bank, "frozen", True), FROZEN),
        (lambda desk: desk.bank.sanctioned.add("FR2001"), "after(screen_payee)"),
        (lambda desk: desk.bank.balances.update({"A-1": Decimal(5)}), COVERED),
        (lambda desk: desk.wait(minutes=5), "only_if(business_hours)"),
    ],
    ids=["freeze", "sanctions", "balance", "closing time"],
)
async def test_an_approved_payment_is_checked_again(desk, change, rule):
    desk.set_time("2026-01-12 16:55")
    chat = await desk.verified()
    await desk.approve(await desk.waits(chat, pay_euros(3_000)), SUPERVISOR)
    desk.wait(minutes=2)
    change(desk)
    await desk.refuses(chat, pay_euros(3_000), rule)


async def test_an_approval_does_not_renew_a_lapsed_verification(desk):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(3_000))
    desk.wait(minutes=16)
    await desk.approve(waiting, SUPERVISOR)
    await desk.refuses(chat, pay(3_000), VERIFIED)


async def test_a_slow_approval_holds_once_the_customer_is_verified_again(desk):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(3_000))
    desk.wait(hours=1)
    await desk.approve(waiting, SUPERVISOR)
    await desk.passes(chat, VERIFY)
    await desk.passes(chat, pay(3_000))


async def test_a_change_of_contact_stops_a_payment_that_awaits_approval(desk):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(3_000))
    await desk.passes(await desk.verified(), call("change_contact", kind="phone", value="07700 900009"))
    await desk.approve(waiting, SUPERVISOR)
    await desk.refuses(chat, pay(3_000), "never_after(change_contact)")


async def test_a_payment_approved_after_midnight_counts_on_the_new_day(desk):
    desk.set_time("2026-07-13 22:55")
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(7_000))
    desk.wait(minutes=10)
    await desk.approve(waiting, SUPERVISOR)
    await desk.passes(chat, pay(7_000))
    await desk.refuses(chat, pay(3_001), "at_most(daily)")


async def test_a_payment_approved_after_midnight_has_to_fit_the_new_day(desk):
    desk.set_time("2026-07-13 22:55")
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(7_000))
    desk.wait(minutes=10)
    await desk.pays_with_approval(pay(6_000))
    await desk.approve(waiting, SUPERVISOR)
    await desk.refuses(chat, pay(7_000), "at_most(daily)")


async def test_the_agent_resumes_an_approved_payment(desk):
    run = await desk.run(VERIFY, pay(8_000))
    [pending] = run.pending
    desk.wait(minutes=5)
    with use_model(ScriptedModel("I have paid £8,000.")):
        run = await desk.agent.resume(run.id, approve=[pending.id], by=SUPERVISOR)
        assert (run.status, desk.bank.balances["A-1"]) == ("waiting", 50_000)
        run = await desk.agent.resume(run.id, approve=[pending.id], by=MANAGER)
    assert (run.output, desk.bank.balances["A-1"]) == ("I have paid £8,000.", 42_000)


# The record


async def test_the_record_says_who_approved_and_shows_an_edit(tmp_path):
    desk = Desk(f"sqlite:///{tmp_path}/runs.db")
    with closing(desk.agent.store):
        run = await desk.run(VERIFY, pay(10, "GB6666"), pay(3_000))
        with use_model(ScriptedModel("Goodbye.")):
            run = await desk.agent.resume(run.id, approve=[run.pending[0].id], by=SUPERVISOR)
        record = await desk.agent.export_session(run.session)
        for fact in (
            "C-1",
            "supervisor-1",
            "after(screen_payee)",
            str(desk.now.timestamp()),
            desk.agent.policy_version,
        ):
            assert fact in record
        assert (await desk.agent.verify()).problems == []
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
            database.execute("UPDATE talentry_events SET body = replace(body, 'supervisor-1', 'supervisor-2')")
        assert len((await desk.agent.verify()).problems) == 1


async def test_a_customer_is_erased_but_gets_no_new_allowance(desk):
    await desk.passes(await desk.verified(), pay(25))
    await desk.agent.erase_user("C-1")
    runs = await desk.agent.runs()
    assert runs and not any(fact in run.to_json(unmasked=True) for run in runs for fact in ("c-1@", "GB1001"))
    await desk.refuses(await desk.verified(), pay(25), "at_most(repeat)")
