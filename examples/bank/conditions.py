"""What the bank's rules test and ask. The docstring of an `only_if` predicate is the line that the model reads."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from examples.bank.records import HOLIDAYS, in_pounds
from talentry import Context

Args = Mapping[str, Any]

LONDON = ZoneInfo("Europe/London")


def pounds(args: Args) -> Decimal:
    return in_pounds(args["amount"], args.get("currency", "GBP"))


def above(threshold: int) -> Callable[[Args], bool]:
    return lambda args: pounds(args) > threshold


def within_cap(args: Args, ctx: Context) -> bool:
    """No single amount is worth more than 25,000 pounds."""
    return pounds(args) <= 25_000


def read_back(args: Args) -> str:
    return f"Pay {args['amount']:,.2f} {args.get('currency', 'GBP')} to {args['payee']} from {args['account']}?"


def own_property(args: Args, ctx: Context) -> bool:
    """Each account and card has to be the verified customer's own."""
    customer = ctx.calls.result("verify_identity")
    named = {args[name] for name in ("account", "target", "card") if name in args}
    return customer is not None and named <= {*customer.accounts, *customer.cards}


def business_hours(args: Args, ctx: Context) -> bool:
    """Money goes abroad on working days only, from 8 am until 5 pm in London. A bank holiday is no working day."""
    now = ctx.now.astimezone(LONDON)
    return now.weekday() < 5 and 8 <= now.hour < 17 and now.date() not in HOLIDAYS
