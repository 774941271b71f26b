"""Talentry's rules in other frameworks' agents. Each module needs the extra of its name."""
