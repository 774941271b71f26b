"""Find faults in your agent's rules: unknown names, cycles, dead tools, impossible duties, open writes."""

import argparse
import asyncio
from collections import Counter

from talentry._support import printable
from talentry.cli.arguments import add_agent_arguments, attrs_in
from talentry.cli.loading import load_enforcer
from talentry.procedures import Clause, catalog_of, check, coverage, read_policy

_LEVELS = ("error", "warning", "note")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("--policy", metavar="FILE", help="list which of the file's numbered sentences are enforced")
    parser.add_argument("--strict", action="store_true", help="fail on warnings too, such as a clause in prose only")


def execute(options: argparse.Namespace) -> int:
    sentences = None if options.policy is None else read_policy(options.policy)
    agent, attrs = load_enforcer(options.agent), attrs_in(options.attr)
    version = agent.policy_version
    catalog = asyncio.run(catalog_of(agent, attrs))
    problems = check(catalog)
    if sentences:
        covered = asyncio.run(coverage(agent, sentences, attrs))
        _print_clauses(covered.clauses)
        problems = sorted([*problems, *covered.problems], key=lambda problem: _LEVELS.index(problem.level))
    for problem in problems:
        print(printable(f"{problem.level}: {problem.message}"))
    levels = Counter(problem.level for problem in problems)
    errors, warnings = levels["error"], levels["warning"]
    rules = sum(len(tool.rules) for tool in catalog.tools) + len(catalog.procedure.speech)
    print(f"Policy version: {version}")
    print(f"Tools: {len(catalog.tools)}. Rules: {rules}. Errors: {errors}. Warnings: {warnings}.")
    return 1 if errors or (warnings and options.strict) else 0


def _print_clauses(clauses: list[Clause]) -> None:
    for clause in clauses:
        means = [
            *(f"enforced by {rule}" for rule in clause.rules),
            *(f"by the runtime, not by a rule: {what}" for what in clause.runtime),
            *(f"declared, not verified: {what}" for what in clause.declared),
            *(f"shadowed, so not enforced: {rule}" for rule in clause.shadowed),
        ]
        print(printable(f"{clause.number}. {clause.text}"))
        for line in means or ["prose only"]:
            print(printable(f"    {line}"))
    counts = Counter(clause.status for clause in clauses)
    print(f"Clauses: {len(clauses)}.", *(f"{status.capitalize()}: {count}." for status, count in counts.items()))
