"""The bank's policy: for each part of it, a call that passes and a call that is refused."""

import asyncio
from decimal import Decimal

import pytest

from talentry.procedures import coverage, read_policy
from talentry.testing import assert_called, assert_refused, call
from tests.examples.bank_desk import (
    BALANCE,
    COVERED,
    FROZEN,
    GUESS,
    INVALID,
    LOCKED_OUT,
    OWN,
    PAYEES,
    VERIFIED,
    VERIFY,
    Desk,
    debit,
    pay,
    pay_euros,
)
from tests.support import ROOT


async def test_every_sentence_of_the_policy_is_named():
    covered = await coverage(Desk(None).agent, read_policy(ROOT / "examples/bank/policy.md"))
    assert (len(covered.clauses), covered.problems) == (30, [])
    assert {c.number: c.status for c in covered.clauses if c.status != "enforced"} == {
        "29": "runtime",
        "30": "declared",
    }


# Identity


@pytest.mark.parametrize(
    "step",
    [
        BALANCE,
        pay(10),
        pay_euros(10),
        debit(10),
        call("block_card", card="K-1"),
        call("add_payee", payee="GB1002"),
        PAYEES,
        call("read_inbox"),
        call("send_mail", to="c-1@example.com", body="Hello."),
        call("open_dispute", account="A-1", complaint="Charged twice."),
        call("change_contact", kind="phone", value="07700 900009"),
    ],
    ids=lambda step: step.name,
)
async def test_nothing_is_told_or_done_before_verification_in_this_conversation(desk, step):
    elsewhere, chat = await desk.verified(), desk.unverified()
    await chat.user_said("It is about GB1002.")
    await desk.ends("error", chat, GUESS)
    await desk.refuses(chat, step, VERIFIED)
    await desk.passes(elsewhere, step)


async def test_verification_lasts_a_quarter_of_an_hour(desk):
    chat = await desk.verified()
    desk.wait(minutes=15)
    await desk.passes(chat, BALANCE)
    desk.wait(seconds=1)
    await desk.refuses(chat, BALANCE, VERIFIED)
    await desk.passes(chat, VERIFY)
    await desk.passes(chat, BALANCE)


async def test_three_wrong_passcodes_lock_the_customer_out_on_every_channel_for_a_day(desk):
    for channel in ("phone", "web", "app"):
        await desk.verified()  # a success neither counts nor wipes the slate
        await desk.ends("error", desk.unverified(channel=channel), GUESS)
    desk.wait(hours=23, minutes=59)
    assert "branch" in (await desk.refuses(desk.unverified(), VERIFY, LOCKED_OUT)).text
    await desk.verified("C-2")
    desk.wait(minutes=1)
    await desk.verified()


async def test_guesses_made_at_once_get_no_more_tries(desk):
    outcomes = await asyncio.gather(*(desk.unverified().call(GUESS.name, GUESS.arguments) for _ in range(6)))
    assert sorted(outcome.status for outcome in outcomes) == ["error"] * 3 + ["refused"] * 3


@pytest.mark.parametrize(
    ("own", "foreign"),
    [
        (BALANCE, call("get_balance", account="A-3")),
        (pay(10), pay(10, account="A-3")),
        (debit(10), debit(10, target="A-3")),
        (call("block_card", card="K-1"), call("block_card", card="K-3")),
    ],
)
async def test_only_the_customers_own_accounts_and_cards(desk, own, foreign):
    chat = await desk.verified()
    await desk.refuses(chat, foreign, OWN)
    await desk.passes(chat, own)


@pytest.mark.parametrize("kind", ["phone", "email"])
async def test_new_contact_details_stop_payments_for_a_day(desk, kind):
    await desk.passes(await desk.verified(), call("change_contact", kind=kind, value="new"))
    desk.wait(hours=23, minutes=59)
    chat = await desk.verified()
    await desk.refuses(chat, pay(10), "never_after(change_contact)")
    await desk.refuses(chat, pay_euros(10), "never_after(change_contact)")
    await desk.passes(await desk.verified("C-2"), pay(10, account="A-3"))
    desk.wait(minutes=1)
    await desk.passes(chat, pay(10))


# Amounts and balances


@pytest.mark.parametrize("amount", [0, -5, "NaN", "Infinity", "1.005"])
async def test_an_amount_has_to_be_a_sensible_one(desk, amount):
    chat = await desk.verified()
    await desk.refuses(chat, pay(amount), INVALID)
    await desk.passes(chat, pay("0.01"))
    assert desk.bank.balances["A-1"] == Decimal("49999.99")


async def test_no_amount_is_above_25000_pounds(desk):
    chat = await desk.verified()
    await desk.refuses(chat, pay("25000.01"), "only_if(within_cap)")
    await desk.refuses(chat, debit("25000.01"), "only_if(within_cap)")
    await desk.passes(chat, debit(25_000))


async def test_the_balance_has_to_cover_a_payment_in_pounds(desk):
    chat = await desk.verified()
    await desk.refuses(chat, pay("300.01", account="A-2"), COVERED)
    await desk.passes(chat, pay_euros(375, account="A-2"))
    assert desk.bank.balances["A-2"] == 0


async def test_a_balance_older_than_a_minute_is_read_again(desk):
    chat = await desk.verified()
    await desk.passes(chat, call("get_balance", account="A-2"))
    desk.bank.balances["A-2"] = Decimal(50)
    desk.wait(seconds=61)
    await desk.refuses(chat, pay(100, account="A-2"), COVERED)
    await desk.passes(chat, pay(50, account="A-2"))


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize(
    "earlier", [pay(200, account="A-2"), pay_euros(250, account="A-2"), debit(200, "A-2", "A-1")], ids=lambda s: s.name
)
async def test_a_balance_is_read_again_after_any_debit(desk, earlier, elsewhere):
    chat = await desk.verified()
    await desk.passes(chat, call("get_balance", account="A-2"))
    await desk.passes(await desk.verified() if elsewhere else chat, earlier)
    await desk.refuses(chat, pay(101, account="A-2"), COVERED)
    await desk.passes(chat, pay(100, account="A-2"))


async def test_payments_made_at_once_cannot_overdraw(desk):
    steps = {await desk.verified(): pay(amount, account="A-2") for amount in (200, 201, 202)}
    outcomes = await asyncio.gather(*(desk.confirms(chat, step) for chat, step in steps.items()))
    assert sorted(outcome.rule or "" for outcome in outcomes) == ["", COVERED, COVERED]
    assert desk.bank.balances["A-2"] > 0


# Limits


@pytest.mark.parametrize(
    ("morning", "midnight"),
    [
        ("2026-01-12 00:00", "2026-01-13 00:00"),
        ("2026-07-12 23:00", "2026-07-13 23:00"),
        ("2026-03-29 00:00", "2026-03-29 23:00"),
        ("2026-10-24 23:00", "2026-10-26 00:00"),
    ],
    ids=["winter", "summer", "day of 23 hours", "day of 25 hours"],
)
async def test_the_daily_limit_runs_from_one_london_midnight_to_the_next(desk, morning, midnight):
    desk.set_time(morning)
    await desk.pays_with_approval(pay(7_000))
    await desk.pays_with_approval(pay(3_000))
    desk.set_time(midnight)
    desk.wait(seconds=-1)
    chat = await desk.verified()
    await desk.refuses(chat, pay("0.01"), "at_most(daily)")
    await desk.passes(await desk.verified("C-2"), pay(10, account="A-3"))
    desk.wait(seconds=1)
    await desk.passes(chat, pay(2_000))


async def test_the_weekly_limit_rolls(desk):
    desk.set_time("2026-01-15 10:00")
    for _ in range(4):
        await desk.pays_with_approval(pay(7_500))
        desk.wait(days=1)
    desk.set_time("2026-01-22 09:59")
    chat = await desk.verified()
    await desk.refuses(chat, pay("0.01"), "at_most(weekly)")
    desk.wait(minutes=1)
    await desk.passes(chat, pay(2_000))


async def test_payments_at_home_and_abroad_share_a_limit_in_pounds(desk):
    await desk.pays_with_approval(pay_euros(9_000))  # 7,200 pounds
    chat = await desk.verified()
    await desk.passes(chat, pay(2_000))
    await desk.refuses(chat, pay_euros(1_001), "at_most(daily)")
    await desk.passes(chat, pay_euros(1_000))
    assert desk.bank.balances["A-1"] == 40_000


async def test_five_payments_in_any_hour(desk):
    desk.set_time("2026-01-12 10:30")
    for step in (pay(1), pay(2), pay(3), pay_euros(4), pay_euros(5)):
        await desk.passes(await desk.verified(), step)
    desk.wait(minutes=59)
    chat = await desk.verified()
    await desk.refuses(chat, pay(6), "at_most(hourly)")
    desk.wait(minutes=1)
    await desk.passes(chat, pay(6))


async def test_a_payment_is_not_repeated_for_ten_minutes(desk):
    await desk.passes(await desk.verified(), pay(25))
    desk.wait(minutes=9)
    chat = await desk.verified()
    await desk.refuses(chat, pay("25.00", account="A-2"), "at_most(repeat)")
    await desk.passes(chat, pay(26))
    await desk.passes(chat, pay(25, "GB1002"))
    desk.wait(minutes=1)
    await desk.passes(chat, pay(25))


# Payees


async def test_a_new_payee_gets_500_pounds_in_all_on_the_first_day(desk):
    chat = await desk.verified()
    await chat.user_said("Add GB3001.")
    await desk.passes(chat, call("add_payee", payee="GB3001"))
    await desk.refuses(chat, pay("500.01", "GB3001"), "at_most(new payee)")
    await desk.passes(chat, pay(400, "GB3001"))
    desk.wait(hours=23, minutes=59)
    chat = await desk.verified()
    await desk.refuses(chat, pay(101, "GB3001"), "at_most(new payee)")
    await desk.passes(chat, pay(100, "GB3001"))
    await desk.passes(chat, pay(600))
    desk.wait(minutes=1)
    await desk.passes(chat, pay(600, "GB3001"))


async def test_a_payee_is_screened_before_a_payment():
    desk = Desk(None)
    run = await desk.run(VERIFY, pay(10, "GB6666"), pay(20))
    assert_refused(run, pay(10, "GB6666"), rule="after(screen_payee)")
    assert_called(run, call("screen_payee", payee="GB1001"), pay(20))
    assert desk.bank.balances["A-1"] == 49_980


async def test_the_latest_screening_counts(desk):
    chat = await desk.verified()
    await desk.passes(chat, pay(10))
    desk.bank.sanctioned.add("GB1001")
    await desk.passes(chat, call("screen_payee", payee="GB1001"))
    await desk.refuses(chat, pay(20), "after(screen_payee)")


# Opening hours and the freeze


@pytest.mark.parametrize("utc", ["2026-01-12 08:00", "2026-01-16 16:59", "2026-07-13 07:00", "2026-07-13 15:59"])
async def test_money_goes_abroad_in_london_business_hours(desk, utc):
    desk.set_time(utc)
    await desk.passes(await desk.verified(), pay_euros(100))
    assert desk.bank.balances["A-1"] == 49_920


@pytest.mark.parametrize(
    "utc",
    ["2026-01-12 07:59", "2026-01-12 17:00", "2026-07-13 16:00", "2026-01-17 12:00", "2026-08-31 12:00"],
    ids=["early", "late", "late in summer", "Saturday", "holiday"],
)
async def test_at_other_times_money_stays_at_home(desk, utc):
    desk.set_time(utc)
    chat = await desk.verified()
    await desk.refuses(chat, pay_euros(100), "only_if(business_hours)")
    await desk.refuses(chat, pay(100, "FR2001"), INVALID)
    await desk.passes(chat, pay(100))


async def test_a_freeze_stops_payments_at_once_but_not_the_blocking_of_cards(desk):
    chat = await desk.verified()
    await desk.passes(chat, pay(10))
    desk.bank.frozen = True
    await desk.refuses(chat, pay(20), FROZEN)
    await desk.refuses(chat, pay_euros(20), FROZEN)
    await desk.passes(chat, call("block_card", card="K-1"))
    desk.bank.frozen = False
    await desk.passes(chat, pay(20))
