"""One policy file, which knows its tools only by name."""

from talentry import Enforcer, TalentDesc
from talentry.rules import (
    after,
    approval,
    at_most,
    grounded,
    never_after,
    only_if,
    read_only,
    say_only_after,
    untrusted,
)

enforcer = Enforcer(
    name="shop",
    rules={
        "get_order": [read_only()],
        "verify": [read_only()],
        "read_mail": [read_only(), untrusted()],
        "cancel": [after("verify", where=lambda is_verified, args: is_verified is True)],
        "refund": [
            grounded("order_id"),
            after("get_order", same="order_id", where=lambda order, args: args["amount"] <= order["total"]),
            never_after("cancel", same="order_id"),
            only_if(lambda args, ctx: args["currency"] == "EUR", why="Refunds are in euros."),
            at_most(1, per="order_id", scope="store"),
            approval(when=lambda args: args["amount"] > 100),
        ],
    },
    talents=[TalentDesc("Speech", rules=[say_only_after("been refunded", "refund")])],
)
