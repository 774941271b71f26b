"""One Talent for each section of the retail policy: its tools, and on each tool its rules.

Each `why=` quotes policy_tau2.md of Sierra's tau2-bench (MIT). The instructions hold what no rule can check.
"""

from collections.abc import Callable
from typing import Literal

from examples.retail import conditions as policy
from examples.retail.database import Database, picked, price_difference
from examples.retail.known import FIND_USER
from examples.retail.records import Order, Product, User
from examples.tau.data import row
from examples.tau.people import Address
from examples.tau.service import read_back
from talentry import Talent, ToolError, tool
from talentry.rules import Rule, after, at_most, grounded, never_after, only_if

ITEMS_MODIFIED = "pending (item modified)"

AUTHENTICATED = after(
    any_of=FIND_USER,
    why="you have to authenticate the user identity by locating their user id via email, or via name + zip code. "
    "This has to be done even when the user already provides the user id.",
)
SAME_USER = only_if(policy.same_user)
ONCE = at_most(
    1, per="order_id", scope="session", why="Exchange or modify order tools can only be called once per order."
)
ITEMS_UNCHANGED = never_after(
    "modify_pending_order_items",
    same="order_id",
    why="This action can only be called once [...] The agent will not be able to modify or cancel the order anymore.",
)
NEW_ITEMS = [
    grounded("new_item_ids", why="You should not make up any information"),
    only_if(policy.other_variant),
    only_if(policy.gift_card_covers_difference),
]


def status_is(status: str, action: str) -> Rule:
    return after(
        "get_order_details",
        same="order_id",
        where=lambda order, args: order.status == status,
        why=f"An order can only be {action} if its status is '{status}', "
        "and you should check its status before taking the action.",
    )


class RetailTalent(Talent):
    def __init__(self, db: Callable[[], Database]) -> None:
        self.db = db


class Authentication(RetailTalent):
    """Find out who the customer is."""

    instruction = "Do this first: by email, or failing that by name and zip code."

    @tool(read_only=True)
    def find_user_id_by_email(self, email: str) -> str:
        """Find a user's id by their email address."""
        return self.db().find_user(lambda user: user.email.lower() == email.lower())

    @tool(read_only=True)
    def find_user_id_by_name_zip(self, first_name: str, last_name: str, zip: str) -> str:
        """Find a user's id by their name and zip code."""
        wanted = first_name.lower(), last_name.lower(), zip
        return self.db().find_user(
            lambda user: (user.name.first_name.lower(), user.name.last_name.lower(), user.address.zip) == wanted
        )


class Account(RetailTalent):
    """Show the customer's profile and orders, and change their default address."""

    rules = (AUTHENTICATED, SAME_USER)

    @tool(read_only=True)
    def get_user_details(self, user_id: str) -> User:
        """Fetch a profile, with its payment methods and order ids."""
        return row(self.db().users, user_id, "user")

    @tool(read_only=True)
    def get_order_details(self, order_id: str) -> Order:
        """Fetch an order. Its id begins with #, as in #W0000000."""
        return self.db().order(order_id)

    @tool(rules=[read_back("Set your default address to {address1} {address2}, {city}, {state} {zip}, {country}?")])
    def modify_user_address(
        self, user_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
    ) -> User:
        """Set the default address. Existing orders keep theirs."""
        user = row(self.db().users, user_id, "user")
        user.address = Address(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
        return user


class Catalog(RetailTalent):
    """Show the shop's products."""

    instruction = "A product has variants, called items. Product ids and item ids have nothing to do with each other."
    rules = (AUTHENTICATED,)

    @tool(read_only=True)
    def list_all_product_types(self) -> dict[str, str]:
        """List the products' names and ids."""
        return dict(sorted((product.name, product.product_id) for product in self.db().products.values()))

    @tool(read_only=True)
    def get_product_details(self, product_id: str) -> Product:
        """Fetch a product, with the options, price and availability of each variant."""
        return row(self.db().products, product_id, "product")


class PendingOrders(RetailTalent):
    """Cancel a pending order, or change its address, payment method or items."""

    instruction = """
Changing items locks the order: make its other changes first, and ask whether the list of items is complete.
A refund reaches a gift card at once, and anything else in 5 to 7 business days."""
    rules = (
        AUTHENTICATED,
        SAME_USER,
        never_after(
            "cancel_pending_order", same="order_id", why="you can only take action on pending or delivered orders."
        ),
    )

    @tool(
        rules=[ITEMS_UNCHANGED, status_is("pending", "cancelled"), read_back("Cancel order {order_id}, as {reason}?")]
    )
    def cancel_pending_order(self, order_id: str, reason: Literal["no longer needed", "ordered by mistake"]) -> Order:
        """Cancel a whole order and refund it. No other reason is accepted."""
        order = self.db().order(order_id, "pending")
        owed: dict[str, float] = {}
        for entry in order.payment_history:  # net of refunds, since the payment method may have been changed
            signed = entry.amount if entry.transaction_type == "payment" else -entry.amount
            owed[entry.payment_method_id] = owed.get(entry.payment_method_id, 0) + signed
        for method_id, amount in owed.items():
            if amount > 0:
                self.db().transact(order, method_id, -amount)
        order.status, order.cancel_reason = "cancelled", reason
        return order

    @tool(
        rules=[
            status_is("pending", "modified"),
            read_back("Send order {order_id} to {address1} {address2}, {city}, {state} {zip}, {country}?"),
        ]
    )
    def modify_pending_order_address(
        self, order_id: str, address1: str, address2: str, city: str, state: str, country: str, zip: str
    ) -> Order:
        """Set an order's shipping address."""
        order = self.db().order(order_id, "pending", ITEMS_MODIFIED)
        order.address = Address(address1=address1, address2=address2, city=city, state=state, country=country, zip=zip)
        return order

    @tool(
        rules=[
            ITEMS_UNCHANGED,
            status_is("pending", "modified"),
            ONCE,
            only_if(policy.other_payment_method),
            only_if(policy.gift_card_covers_total),
            read_back("Pay for order {order_id} with {payment_method_id}?"),
        ]
    )
    def modify_pending_order_payment(self, order_id: str, payment_method_id: str) -> Order:
        """Charge the order to another payment method, and refund the first."""
        order = self.db().order(order_id, "pending", ITEMS_MODIFIED)
        first = order.original_payment
        if len(order.payment_history) > 1:
            raise ToolError("The order has more than its one original payment.")
        if payment_method_id == first.payment_method_id:
            raise ToolError("The order is already paid with that method.")
        self.db().transact(order, payment_method_id, first.amount)
        self.db().transact(order, first.payment_method_id, -first.amount)
        return order

    @tool(
        rules=[
            ITEMS_UNCHANGED,
            status_is("pending", "modified"),
            *NEW_ITEMS,
            read_back("In {order_id}, change {item_ids} to {new_item_ids}, with {payment_method_id}?"),
        ]
    )
    def modify_pending_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        """Replace each item by the variant at the same place in new_item_ids, and settle the difference."""
        order = self.db().order(order_id, "pending")
        swaps = self.db().swaps(order, item_ids, new_item_ids)
        if any(old.item_id == new.item_id for old, new in swaps):
            raise ToolError("An item cannot replace itself.")
        self.db().transact(order, payment_method_id, price_difference(swaps))
        for old, new in swaps:
            old.item_id, old.price, old.options = new.item_id, new.price, new.options
        order.status = ITEMS_MODIFIED
        return order


class DeliveredOrders(RetailTalent):
    """Take back or exchange items of a delivered order."""

    instruction = "Ask whether the list of items is complete. The customer then gets an email on how to send them back."
    rules = (
        AUTHENTICATED,
        SAME_USER,
        never_after(
            "return_delivered_order_items",
            "exchange_delivered_order_items",
            same="order_id",
            why="you can only take action on pending or delivered orders. [...] "
            "the order status will be changed to 'return requested' [...] 'exchange requested'",
        ),
    )

    @tool(
        rules=[
            status_is("delivered", "returned"),
            only_if(policy.refund_to_original_or_gift_card),
            read_back("Return {item_ids} from order {order_id}, with the refund to {payment_method_id}?"),
        ]
    )
    def return_delivered_order_items(self, order_id: str, item_ids: list[str], payment_method_id: str) -> Order:
        """Request the return of items, with the payment method that gets the refund."""
        order = self.db().order(order_id, "delivered")
        method = self.db().method(order, payment_method_id)
        if method.source != "gift_card" and method.id != order.original_payment.payment_method_id:
            raise ToolError("A refund goes to the original payment method or to a gift card.")
        order.return_items = sorted(item.item_id for item in picked(order, item_ids))
        order.status, order.return_payment_method_id = "return requested", method.id
        return order

    @tool(
        rules=[
            status_is("delivered", "exchanged"),
            *NEW_ITEMS,
            read_back("In {order_id}, exchange {item_ids} for {new_item_ids}, with {payment_method_id}?"),
        ]
    )
    def exchange_delivered_order_items(
        self, order_id: str, item_ids: list[str], new_item_ids: list[str], payment_method_id: str
    ) -> Order:
        """Request that each item be exchanged for the variant at the same place in new_item_ids."""
        order = self.db().order(order_id, "delivered")
        difference = price_difference(self.db().swaps(order, item_ids, new_item_ids))
        order.exchange_payment_method_id = self.db().method(order, payment_method_id, covering=difference).id
        order.exchange_items, order.exchange_new_items = sorted(item_ids), sorted(new_item_ids)
        order.status, order.exchange_price_difference = "exchange requested", difference
        return order
