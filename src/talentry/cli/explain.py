"""Show which Talents a request would wake, and what the model would be sent. No model is called."""

import argparse
import asyncio
import json

import msgspec

from talentry._support import printable
from talentry.cli.arguments import add_agent_arguments, attrs_in
from talentry.cli.loading import load_enforcer
from talentry.procedures import explain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("prompt", metavar="PROMPT")
    parser.add_argument("--json", action="store_true", help="print the same as JSON")


def execute(options: argparse.Namespace) -> int:
    found = asyncio.run(explain(load_enforcer(options.agent), options.prompt, attrs_in(options.attr)))
    if options.json:
        print(json.dumps(msgspec.to_builtins(found), indent=2))
        return 0
    states = [f"{'awake ' if state.active else 'asleep'}  {state.name}: {state.reason}" for state in found.talents]
    tools = [json.dumps(msgspec.to_builtins(spec), ensure_ascii=False) for spec in found.tools]
    share = found.tokens_saved / (found.tokens + found.tokens_saved or 1)
    tokens = f"About {found.tokens} in each request, and about {found.tokens_saved} saved ({share:.0%})."
    sections = {"Talents": states, "System message": [found.system], "Tools": tools, "Tokens": [tokens]}
    texts = (f"=== {title}\n" + ("\n".join(lines) or "(none)") for title, lines in sections.items())
    print(printable("\n\n".join(texts)))
    return 0
