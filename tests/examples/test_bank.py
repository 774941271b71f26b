"""The bank's policy: for each part of it, a call that passes and a call that is refused."""

import asyncio
from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest

from examples.bank import build
from examples.bank.records import sample_bank
from talentry import Approve, Approver, DecisionError, events
from talentry.testing import ScriptedModel, assert_called, assert_not_called, assert_refused, call, use_model

VERIFIED, OWN, COVERED = "after(verify_identity)", "only_if(own_property)", "after(get_balance)"
LOCKED_OUT, FROZEN, INVALID = "at_most(3)", "only_if(not_frozen)", "arguments"
SUPERVISOR = Approver("supervisor-1", roles=["supervisor"])
OTHER_SUPERVISOR = Approver("supervisor-2", roles=["supervisor"])
MANAGER = Approver("manager-1", roles=["manager"])
VERIFY, GUESS = call("verify_identity", passcode="1111"), call("verify_identity", passcode="0000")
BALANCE = call("get_balance", account="A-1")


def pay(amount, payee="GB1001", account="A-1"):
    return call("pay", account=account, payee=payee, amount=amount)


def pay_euros(amount, payee="FR2001", account="A-1"):
    return call("pay_abroad", account=account, payee=payee, amount=amount, currency="EUR")


def debit(amount, account="A-1", target="A-2", reference="T-1"):
    return call("debit", reference=reference, account=account, target=target, amount=amount)


class Desk:
    """The agent and its bank, under a clock that a test moves. It begins on a Monday morning in winter."""

    def __init__(self, store):
        self.set_time("2026-01-12 10:00")
        self.bank = replace(sample_bank(), clock=lambda: self.now)
        self.agent = build(ScriptedModel(), self.bank, store)
        self.numbers = count()

    def set_time(self, utc):
        self.now = datetime.fromisoformat(utc).replace(tzinfo=UTC)

    def wait(self, **span):
        self.now += timedelta(**span)

    def unverified(self, user="C-1", **attrs):
        return self.agent.conversation(f"chat-{next(self.numbers)}", attrs={"user": user, **attrs})

    async def verified(self, user="C-1"):
        chat = self.unverified(user)
        await self.passes(chat, call("verify_identity", passcode=self.bank.passcodes[user]))
        return chat

    async def ends(self, status, chat, step):
        before = deepcopy(self.bank)
        outcome = await chat.call(step.name, step.arguments)
        assert outcome.status == status, outcome.text
        assert status == "ok" or self.bank == before
        return outcome

    async def passes(self, chat, step):
        return await self.ends("ok", chat, step)

    async def waits(self, chat, step):
        return await self.ends("waiting", chat, step)

    async def refuses(self, chat, step, rule):
        outcome = await self.ends("refused", chat, step)
        assert outcome.rule == rule, outcome.text
        return outcome

    async def approve(self, outcome, *approvers):
        for approver in approvers:
            await self.agent.decide(outcome.run_id, approve=[outcome.pending[0].id], by=approver)

    async def pays_with_approval(self, step):
        chat = await self.verified()
        await self.approve(await self.waits(chat, step), MANAGER)
        if (await chat.check(step.name, step.arguments)).status == "waiting":
            await self.approve(await self.waits(chat, step), SUPERVISOR)
        await self.passes(chat, step)

    async def run(self, *steps):
        with use_model(ScriptedModel(*steps, then="Goodbye.")):
            return await self.agent.run("My passcode is 1111.", attrs={"user": "C-1"})


@pytest.fixture(params=["memory", "sqlite"])
async def desk(request, tmp_path):
    desk = Desk(f"sqlite:///{tmp_path}/runs.db" if request.param == "sqlite" else None)
    yield desk
    desk.agent.store.close()


# Identity


@pytest.mark.parametrize(
    "step",
    [
        BALANCE,
        pay(10),
        pay_euros(10),
        debit(10),
        call("block_card", card="K-1"),
        call("add_payee", payee="GB3001"),
        call("change_contact", kind="phone", value="07700 900009"),
    ],
    ids=lambda step: step.name,
)
async def test_nothing_is_told_or_done_before_verification_in_this_conversation(desk, step):
    elsewhere, chat = await desk.verified(), desk.unverified()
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


@pytest.mark.parametrize("amount", [0, -5, "NaN", "Infinity", "1.005", "25000.01"])
async def test_an_amount_has_to_be_a_sensible_one(desk, amount):
    chat = await desk.verified()
    await desk.refuses(chat, pay(amount), INVALID)
    await desk.passes(chat, pay("0.01"))
    assert desk.bank.balances["A-1"] == Decimal("49999.99")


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
    outcomes = await asyncio.gather(*(chat.call(step.name, step.arguments) for chat, step in steps.items()))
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


# What has to be finished, and what may be said


async def test_a_reported_card_is_blocked_before_the_answer_and_before_a_new_one_is_ordered(desk):
    chat = await desk.verified()
    await desk.passes(chat, call("report_card", card="K-1"))
    await desk.passes(chat, call("block_card", card="K-2"))
    assert (await chat.check_answer("Goodbye.")).rule == "before_answer(block_card)"
    await desk.refuses(chat, call("replace_card", card="K-1"), "after(block_card)")
    await desk.passes(chat, call("block_card", card="K-1"))
    assert (await chat.check_answer("Goodbye.")).status == "ok"
    await desk.passes(chat, call("replace_card", card="K-1"))


async def test_a_transfer_has_both_its_halves(desk):
    chat = await desk.verified()
    await desk.refuses(chat, call("credit", reference="T-1"), "after(debit)")
    await desk.passes(chat, debit(100))
    await desk.passes(chat, call("credit", reference="T-1"))
    await desk.ends("error", chat, call("reverse_debit", reference="T-1"))
    assert (await chat.check_answer("Done.")).status == "ok"
    assert (desk.bank.balances["A-1"], desk.bank.balances["A-2"]) == (49_900, 400)


async def test_a_debit_is_reversed_if_the_credit_fails(desk):
    desk.bank.closed_accounts.add("A-2")
    chat, before = await desk.verified(), deepcopy(desk.bank)
    await desk.passes(chat, debit(100))
    await desk.ends("error", chat, call("credit", reference="T-1"))
    assert (await chat.check_answer("It failed.")).rule == "before_answer(credit or reverse_debit)"
    desk.wait(minutes=20)
    await desk.passes(chat, call("reverse_debit", reference="T-1"))
    assert (await chat.check_answer("It failed.")).status == "ok"
    assert desk.bank == before


@pytest.mark.parametrize(
    "claim", ["I've paid £2,100.00.", "Your payment of £2,100 to GB1001 has been sent.", "The payment was made."]
)
async def test_a_payment_is_reported_only_once_it_is_made(desk, claim):
    chat = await desk.verified()
    waiting = await desk.waits(chat, pay(2_100))
    assert (await chat.check_answer(claim)).rule == "say_only_after(pay or pay_abroad)"
    assert (await chat.check_answer("No payment was made yet.")).status == "ok"
    await desk.approve(waiting, SUPERVISOR)
    await desk.passes(chat, pay(2_100))
    assert (await chat.check_answer(claim)).status == "ok"
    assert (await chat.check_answer("I have paid £2,200.")).status == "refused"


async def test_an_earlier_payment_does_not_vouch_for_a_refused_one(desk):
    chat = await desk.verified()
    await desk.passes(chat, pay_euros(10))
    await chat.user_said("Now pay 10 pounds to GB6666.")
    await desk.refuses(chat, pay(10, "GB6666"), "after(screen_payee)")
    assert (await chat.check_answer("The payment was made.")).rule == "say_only_after(pay or pay_abroad)"


# Handing over


async def test_the_agent_goes_on_after_two_refusals(desk):
    run = await desk.run(pay(10), VERIFY, pay(10, "GB6666"), pay(10))
    assert (run.status, desk.bank.balances["A-1"]) == ("done", 49_990)


async def test_the_agent_hands_over_after_three_refusals(desk):
    run = await desk.run(pay(10), VERIFY, pay(10, "GB6666"), pay(10, account="A-3"), pay(10))
    assert run.status == "stopped"
    assert run.reason.startswith(events.HANDED_OVER)
    assert_not_called(run, "pay")
    assert desk.bank == sample_bank()


async def test_refusals_add_up_over_the_turns_of_one_conversation(desk):
    chat = await desk.verified()
    for amount in (1, 2, 3):
        await chat.user_said(f"Pay {amount} from A-3.")
        await desk.refuses(chat, pay(amount, account="A-3"), OWN)
    await desk.refuses(chat, pay(10), "max_refusals")
    await desk.passes(await desk.verified(), pay(10))


async def test_a_handover_with_money_in_transit_is_no_dead_end(desk):
    chat = await desk.verified()
    await desk.passes(chat, debit(100))
    for amount in (1, 2, 3):
        await desk.refuses(chat, pay(amount, account="A-3"), OWN)
    await desk.refuses(chat, pay(10), "max_refusals")
    assert (await chat.call("reverse_debit", {"reference": "T-1"})).status == "ok"
    assert (await chat.check_answer("A colleague will take over.")).status == "ok"
