"""Whether a call has to wait for a person's approval."""

from talentry.enforcement.checks import Clearance, Refusal, object_to
from talentry.messages import ToolCall
from talentry.session.run_state import OpenCall
from talentry.tools.rule import Mode
from talentry.tools.values import fingerprint

_ALWAYS_CONFIRMED = "This model's writes have to be confirmed, whatever the rules say."


def apply_decisions(
    slot: OpenCall, call: ToolCall, clearance: Clearance, rejected: set[tuple[str, str]], mode: Mode
) -> None:
    """Leave in the clearance only the approvals that are still missing. Refuse a call that was rejected before."""
    if rejected and not slot.approved and (call.name, fingerprint(clearance.values)) in rejected:
        refusal = Refusal("approval", "A person has rejected this very call already. Do not ask again.")
        object_to(clearance, refusal, mode == "log_only")
    if call.confirm and not clearance.approvals:
        clearance.approvals.append(Refusal("approval", _ALWAYS_CONFIRMED))
    if clearance.approvals and slot.approved == fingerprint(call.arguments):
        clearance.approvals.clear()


def reason_to_wait(clearance: Clearance, mode: Mode) -> str | None:
    """Return why the call has to wait for approval, if it has to."""
    return (
        " ".join(needed.reason for needed in clearance.approvals)
        if clearance.approvals and mode != "log_only"
        else None
    )


def only_logged(clearance: Clearance) -> list[Refusal]:
    """Return all the objections that a call goes on in spite of."""
    waits = (Refusal(needed.rule, f"It would have waited for approval. {needed}") for needed in clearance.approvals)
    return [*clearance.shadowed, *waits]
