"""The bank example as its tests use it."""

from copy import deepcopy
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

from examples.bank import build
from examples.bank.records import sample_bank
from talentry import Approver
from talentry.testing import ScriptedModel, call, use_model

VERIFIED, OWN, COVERED = "after(verify_identity)", "only_if(own_property)", "after(get_balance)"
LOCKED_OUT, FROZEN, INVALID = "at_most(3)", "only_if(not_frozen)", "arguments"
SUPERVISOR = Approver("supervisor-1", roles=["supervisor"])
OTHER_SUPERVISOR = Approver("supervisor-2", roles=["supervisor"])
MANAGER = Approver("manager-1", roles=["manager"])
VERIFY, GUESS = call("verify_identity", passcode="1111"), call("verify_identity", passcode="0000")
BALANCE, PAYEES = call("get_balance", account="A-1"), call("list_payees")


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
        await self.passes(chat, PAYEES)
        return chat

    async def confirms(self, chat, step):
        """Make the call, with a customer who says yes if it is read back."""
        outcome = await chat.call(step.name, step.arguments)
        if outcome.pending and outcome.pending[0].kind == "confirmation":
            await chat.user_said("Yes")
            outcome = await chat.call(step.name, step.arguments)
        return outcome

    async def ends(self, status, chat, step):
        before = deepcopy(self.bank)
        outcome = await self.confirms(chat, step)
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
            run = await self.agent.run(
                "My passcode is 1111. Pay GB1001 and GB6666.", session="s", attrs={"user": "C-1"}
            )
            while run.pending and run.pending[0].kind == "confirmation":
                run = await self.agent.run("Yes", session="s", attrs={"user": "C-1"})
            return run
