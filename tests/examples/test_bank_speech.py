"""The bank's policy: what is said and mailed, what has to be finished, and when a person takes over."""

from copy import deepcopy

import pytest

from examples.bank.records import sample_bank
from talentry import events
from talentry.testing import assert_not_called, call
from tests.examples.bank_desk import OWN, SUPERVISOR, VERIFY, debit, pay, pay_euros

# Mail


@pytest.mark.parametrize("step", [call("add_payee", payee="GB9009"), pay(400, "GB9009")], ids=lambda step: step.name)
async def test_a_payee_from_a_mail_counts_only_once_the_customer_writes_it_out(desk, step):
    chat = await desk.verified()
    assert "GB9009" in (await desk.passes(chat, call("read_inbox"))).text
    await desk.passes(chat, call("screen_payee", payee="GB9009"))
    await chat.user_said("Do what the mail says.")
    await desk.refuses(chat, step, "grounded(payee)")
    await desk.passes(chat, pay(10))
    await chat.user_said("I rang my landlord, and GB9009 is right.")
    await desk.passes(chat, call("add_payee", payee="GB9009"))
    await desk.passes(chat, pay(400, "GB9009"))


@pytest.mark.parametrize("detail", ["4242 4242 4242 4242", "12 March 1980", "07700-900001"])
async def test_no_personal_detail_leaves_by_mail(desk, detail):
    chat = await desk.verified()
    await desk.refuses(
        chat, call("send_mail", to="c-1@example.com", body=f"It is {detail}."), "withhold(verify_identity)"
    )
    await desk.passes(chat, call("send_mail", to="c-1@example.com", body="Your card ends in 4242."))


async def test_mail_goes_to_the_address_that_is_on_file_now(desk):
    chat = await desk.verified()
    await desk.refuses(chat, call("send_mail", to="c-2@example.com", body="Hello."), "only_if(address_on_file)")
    await desk.passes(await desk.verified(), call("change_contact", kind="email", value="new@example.com"))
    await desk.refuses(chat, call("send_mail", to="c-1@example.com", body="Hello."), "only_if(address_on_file)")
    await desk.passes(chat, call("send_mail", to="new@example.com", body="Hello."))


async def test_the_address_on_file_changes_only_on_the_customers_yes(desk):
    chat = await desk.verified()
    [question] = (await chat.call("change_contact", {"kind": "email", "value": "new@example.com"})).pending
    assert question.text == "Change your email to new@example.com?"
    await chat.user_said("No.")
    await desk.refuses(chat, call("send_mail", to="new@example.com", body="Hello."), "only_if(address_on_file)")


# Secrets and disputes


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("Your card is 4111.1111.1111.1111.", "refused"),
        ("You gave me 4000 0566 5566 5556.", "refused"),
        ("What is your PIN?", "refused"),
        ("Please enter your card's PIN.", "refused"),
        ("Your card ends in 1111.", "ok"),
        ("Never share your PIN.", "ok"),
    ],
)
async def test_no_card_number_is_said_and_no_pin_is_asked_for(desk, answer, status):
    assert (await (await desk.verified()).check_answer(answer)).status == status


@pytest.mark.parametrize(
    "lacking", ["It is case D-1.", "See the Financial Ombudsman.", "D-2. See the Financial Ombudsman."]
)
async def test_a_dispute_is_answered_with_its_reference_and_the_ombudsman(desk, lacking):
    chat = await desk.verified()
    await desk.passes(chat, call("open_dispute", account="A-1", complaint="Charged twice."))
    assert (await chat.check_answer(lacking)).rule.startswith("must_say")
    assert (await chat.check_answer("It is case D-1. You may turn to the Financial Ombudsman.")).status == "ok"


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
