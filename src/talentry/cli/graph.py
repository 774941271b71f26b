"""Draw your agent's procedure as Mermaid or SVG."""

import argparse
import asyncio
from pathlib import Path

from talentry.cli.arguments import UsageError, add_agent_arguments, attrs_in
from talentry.cli.loading import load_enforcer
from talentry.procedures import catalog_of, mermaid, svg

_FORMATS = {".svg": "svg", ".mmd": "mermaid", ".mermaid": "mermaid", ".txt": "mermaid"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    parser.add_argument("--format", type=str.lower, choices=["mermaid", "svg"], help="default: by --output, or mermaid")
    parser.add_argument("-o", "--output", type=Path, help="a file to write instead of stdout")


def execute(options: argparse.Namespace) -> int:
    chosen = options.format or (_FORMATS.get(options.output.suffix.lower()) if options.output else "mermaid")
    if chosen is None:
        raise UsageError(f"A graph is SVG or Mermaid. End {options.output} in .svg or .mmd, or pass --format.")
    catalog = asyncio.run(catalog_of(load_enforcer(options.agent), attrs_in(options.attr)))
    drawing = (svg if chosen == "svg" else mermaid)(catalog)
    if options.output:
        options.output.write_text(drawing + "\n", encoding="utf-8")
    else:
        print(drawing)
    return 0
