"""Reserves a call's share of store-wide limits. The session's own limits are counted by its ledger."""

from collections.abc import Awaitable, Callable

from talentry.enforcement.checks import Clearance, Refusal, object_to
from talentry.stores import LimitReached, Reservation
from talentry.tools.rule import Mode, is_shadowed


async def reserve(
    call_id: str, clearance: Clearance, mode: Mode, store: Callable[[Reservation | None], Awaitable[None]]
) -> None:
    """Pass the call's claims to `store`, and raise Refusal if an enforced limit has no room for them."""
    claims = clearance.claims
    while True:
        try:
            return await store(Reservation(call_id, tuple(claims)) if claims else None)
        except LimitReached as full:
            claim = full.claim
        rule = claims.pop(claim)
        object_to(clearance, Refusal(rule.name, claim.reason, final=True), is_shadowed(rule, mode))
        claims[claim.unlimited()] = rule  # it still counts, so that the figure is right once the rule is enforced
