"""Tools that check, draw and explain an agent's procedure, and audit logs against it, all without a model."""

from talentry.procedures.audit import Audit, Refused, audit
from talentry.procedures.catalog import Catalog, catalog_of
from talentry.procedures.check import Problem, check
from talentry.procedures.coverage import Clause, Coverage, coverage
from talentry.procedures.explain import Explanation, explain
from talentry.procedures.graph_mermaid import mermaid
from talentry.procedures.graph_svg import svg
from talentry.procedures.logs import LogError, read_logs
from talentry.procedures.policy_file import PolicyFileError, read_policy

__all__ = [
    "Audit",
    "Catalog",
    "Clause",
    "Coverage",
    "Explanation",
    "LogError",
    "PolicyFileError",
    "Problem",
    "Refused",
    "audit",
    "catalog_of",
    "check",
    "coverage",
    "explain",
    "mermaid",
    "read_logs",
    "read_policy",
    "svg",
]
