"""The rule vocabulary. Rules are pure: they read the evidence that the Enforcer hands them."""

from talentry.rules.approvals import approval
from talentry.rules.clauses import clause
from talentry.rules.conditions import only_if
from talentry.rules.confirmations import confirmed
from talentry.rules.duties import before_answer
from talentry.rules.grounding import grounded
from talentry.rules.limits import at_most
from talentry.rules.marks import read_only, untrusted
from talentry.rules.order import after
from talentry.rules.prohibitions import never_after
from talentry.rules.shadowing import shadow
from talentry.rules.speech import must_say, never_say, say_only_after
from talentry.rules.withholding import withhold
from talentry.tools.claims import Claim
from talentry.tools.evidence import EarlierCall, Evidence, Subject
from talentry.tools.rule import Ask, Link, LookUp, Proposal, Refuse, Rule, Ruling, SpeechRule
from talentry.trace.events import Duty

__all__ = [
    "Ask",
    "Claim",
    "Duty",
    "EarlierCall",
    "Evidence",
    "Link",
    "LookUp",
    "Proposal",
    "Refuse",
    "Rule",
    "Ruling",
    "SpeechRule",
    "Subject",
    "after",
    "approval",
    "at_most",
    "before_answer",
    "clause",
    "confirmed",
    "grounded",
    "must_say",
    "never_after",
    "never_say",
    "only_if",
    "read_only",
    "say_only_after",
    "shadow",
    "untrusted",
    "withhold",
]
