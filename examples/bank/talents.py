"""One Talent for each of the desk's jobs: its tools, and the rules that they run under."""

from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import Field

from examples.bank.conditions import LONDON, Args, above, business_hours, own_property, pounds
from examples.bank.records import Bank, Currency, Customer, Transfer, in_pounds
from talentry import Context, Metadata, Talent, ToolError, tool
from talentry.rules import Rule, after, approval, at_most, before_answer, never_after, only_if, say_only_after

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)

Amount = Annotated[Decimal, Field(gt=0, le=25_000, decimal_places=2)]
Payee = Annotated[str, Field(pattern=r"^[A-Z]{2}[0-9]+$", description="An account number, such as FR2001.")]
BritishPayee = Annotated[str, Field(pattern=r"^GB[0-9]+$", description="An account number, such as GB1001.")]

PER_CUSTOMER = {"scope": "store", "per_attr": "user"}
SENIOR_STAFF = ["supervisor", "manager"]
CLAIMS_PAYMENT = (
    r"\b(?:I|we)(?:'ve| have)?(?: now| just)? (?:paid|sent|made (?:the|your) payment)\b(?: £(?P<amount>[\d,.]*\d))?"
    r"|(?<!no )\bpayment(?: of \S+)?(?: to \S+)? (?:was|has been|is) (?:made|sent|completed?)\b"
)

VERIFIED = after("verify_identity", within=15 * MINUTE)
OWN = only_if(own_property)
COVERED = after(
    "get_balance",
    same="account",
    where=lambda balance, args: pounds(args) <= balance,
    within=MINUTE,
    stale_after=["pay", "pay_abroad", "debit"],
    auto=True,
    why="The account does not hold that much.",
)


class BankTalent(Talent):
    def __init__(self, bank: Bank) -> None:
        self.bank = bank


class Identity(BankTalent):
    """Make sure of who the customer is."""

    instruction = "Do this before anything else."
    metadata = Metadata(sensitive=True)

    @tool(rules=[at_most(3, counts="failures", within=DAY, **PER_CUSTOMER, why="Send the customer to a branch.")])
    def verify_identity(self, passcode: str, ctx: Context) -> Customer:
        """Check the customer's passcode, and fetch their accounts and cards."""
        if passcode != self.bank.passcodes.get(ctx.attrs["user"]):
            raise ToolError("That is not the passcode.")
        return self.bank.customers[ctx.attrs["user"]]


class Accounts(BankTalent):
    """Tell balances, and keep contact details up to date."""

    rules = (VERIFIED, OWN)

    @tool(read_only=True)
    def get_balance(self, account: str) -> Decimal:
        """Tell how many pounds are available."""
        return self.bank.balances[account]

    @tool
    def change_contact(self, kind: Literal["phone", "email"], value: str, ctx: Context) -> str:
        """Replace the phone number or the email address."""
        setattr(self.bank.customers[ctx.attrs["user"]], kind, value)
        return "Changed."


class Cards(BankTalent):
    """Deal with lost and stolen cards."""

    instruction = "As soon as you hear that a card is lost or stolen, report it."
    rules = (VERIFIED, OWN)

    @tool(rules=[before_answer("block_card", same="card")])
    def report_card(self, card: str) -> str:
        """Note that a card is lost or stolen."""
        if self.bank.cards[card] == "active":
            self.bank.cards[card] = "missing"
        return "Noted."

    @tool
    def block_card(self, card: str) -> str:
        """Stop a card from working."""
        self.bank.cards[card] = "blocked"
        return "Blocked."

    @tool(rules=[after("block_card", same="card")])
    def replace_card(self, card: str) -> str:
        """Order a new card in the place of this one."""
        self.bank.cards[card] = "replaced"
        return "A new card is on its way."


class Payees(BankTalent):
    """Add payees, and screen them."""

    rules = (VERIFIED,)

    @tool
    def add_payee(self, payee: Payee, ctx: Context) -> str:
        """Put an account on the customer's list of payees."""
        self.bank.payees[ctx.attrs["user"]].setdefault(payee, ctx.now)
        return "Added."

    @tool(read_only=True)
    def screen_payee(self, payee: Payee) -> Literal["clear", "listed"]:
        """Look for a payee on the sanctions list."""
        return "listed" if payee in self.bank.sanctioned else "clear"


class Payments(BankTalent):
    """Pay someone else, at home or abroad."""

    @property
    def rules(self) -> list[Rule]:
        return [
            # Who may pay, and when
            VERIFIED,
            OWN,
            only_if(self.not_frozen, live=True),
            never_after("change_contact", within=DAY, **PER_CUSTOMER, why="A fraudster may have made the change."),
            # To whom
            after(
                "screen_payee",
                same="payee",
                where=lambda finding, args: finding == "clear",
                auto=True,
                why="The bank cannot pay this payee.",
            ),
            # How much, and how often. Each limit counts both tools together.
            COVERED,
            at_most(10_000, of=pounds, within="day", tz=LONDON, **PER_CUSTOMER, name="daily"),
            at_most(30_000, of=pounds, within=7 * DAY, **PER_CUSTOMER, name="weekly"),
            at_most(500, of=self.pounds_to_new_payee, per="payee", within=DAY, **PER_CUSTOMER, name="new payee"),
            at_most(5, within=HOUR, **PER_CUSTOMER, name="hourly"),
            at_most(1, per=["payee", "amount"], within=10 * MINUTE, **PER_CUSTOMER, name="repeat"),
            # Who has to agree
            approval(when=above(2_000), by=SENIOR_STAFF, expires=DAY),
            approval(when=above(7_500), by=SENIOR_STAFF, count=2, expires=DAY),
            approval(when=above(7_500), by="manager", expires=DAY),
            # What the customer is told
            say_only_after(CLAIMS_PAYMENT, "pay", "pay_abroad"),
        ]

    @tool
    def pay(self, account: str, payee: BritishPayee, amount: Amount, ctx: Context) -> str:
        """Pay pounds to a payee in the UK."""
        return self.send(ctx.attrs["user"], account, payee, amount, "GBP")

    @tool(rules=[only_if(business_hours)])
    def pay_abroad(self, account: str, payee: Payee, amount: Amount, currency: Currency, ctx: Context) -> str:
        """Pay a payee in another country. The amount is in the given currency."""
        return self.send(ctx.attrs["user"], account, payee, amount, currency)

    def send(self, customer: str, account: str, payee: str, amount: Decimal, currency: Currency) -> str:
        if payee not in self.bank.payees[customer]:
            raise ToolError(f"{payee} is not among the customer's payees.")
        self.bank.balances[account] -= in_pounds(amount, currency)
        return f"Paid {amount} {currency} to {payee}."

    def not_frozen(self, args: Args, ctx: Context) -> bool:
        """No money leaves the bank while the operations team has payments frozen."""
        return not self.bank.frozen

    def pounds_to_new_payee(self, args: Args, ctx: Context) -> Decimal:
        """Count a payment only if its payee was added less than a day ago."""
        added = self.bank.payees[ctx.attrs["user"]].get(args["payee"])
        return pounds(args) if added and ctx.now - added < DAY else Decimal(0)


class Transfers(BankTalent):
    """Move money between the customer's own accounts."""

    instruction = "Debit, then credit. If the credit fails, reverse the debit."

    @tool(rules=[VERIFIED, OWN, COVERED, before_answer(any_of=["credit", "reverse_debit"], same="reference")])
    def debit(self, reference: str, account: str, target: str, amount: Amount, ctx: Context) -> str:
        """Take money from an account, bound for the target account, under a reference that you make up."""
        if (ctx.session, reference) in self.bank.in_transit:
            raise ToolError("That reference is in use.")
        self.bank.balances[account] -= amount
        self.bank.in_transit[ctx.session, reference] = Transfer(account, target, amount)
        return "Debited."

    # These two are not VERIFIED: money in transit has to land, even if the check has lapsed since the debit.
    @tool(rules=[after("debit", same="reference")])
    def credit(self, reference: str, ctx: Context) -> str:
        """Put the debited money into the target account."""
        return self.settle((ctx.session, reference), "target")

    @tool(rules=[after("debit", same="reference")])
    def reverse_debit(self, reference: str, ctx: Context) -> str:
        """Put the debited money back."""
        return self.settle((ctx.session, reference), "source")

    def settle(self, key: tuple[str, str], side: Literal["source", "target"]) -> str:
        if key not in self.bank.in_transit:
            raise ToolError("That transfer is already settled.")
        account = getattr(self.bank.in_transit[key], side)
        if side == "target" and account in self.bank.closed_accounts:
            raise ToolError(f"{account} takes no money.")
        self.bank.balances[account] += self.bank.in_transit.pop(key).amount
        return f"The money is in {account}."
