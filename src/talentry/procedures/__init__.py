"""Tools that check, draw and explain an agent's procedure, and audit logs against it, all without a model."""

from talentry.procedures.audit import Audit, Refused, audit
from talentry.procedures.catalog import Catalog, catalog_of
from talentry.procedures.check import Problem, check
from talentry.procedures.explain import Explanation, explain
from talentry.procedures.graph_mermaid import mermaid
from talentry.procedures.graph_svg import svg
from talentry.procedures.logs import LogError, read_logs

__all__ = [
    "Audit",
    "Catalog",
    "Explanation",
    "LogError",
    "Problem",
    "Refused",
    "audit",
    "catalog_of",
    "check",
    "explain",
    "mermaid",
    "read_logs",
    "svg",
]
