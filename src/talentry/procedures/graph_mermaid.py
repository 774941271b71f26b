"""A procedure's graph as a Mermaid flowchart."""

import re

from talentry._support import printable
from talentry.procedures.catalog import Catalog
from talentry.procedures.graph import FILLS, Box, graph_of


def mermaid(catalog: Catalog) -> str:
    boxes, arrows = graph_of(catalog)
    ids = {name: f"n{number}" for number, name in enumerate(boxes)}
    lines = ["flowchart LR"]
    for number, talent in enumerate(dict.fromkeys(box.talent for box in boxes.values())):
        nodes = [f'    {ids[box.name]}["{_label(box)}"]:::{box.kind}' for box in boxes.values() if box.talent == talent]
        lines += [f'  subgraph t{number}["{_escaped(talent)}"]', *nodes, "  end"] if talent else nodes
    lines += (f'  {ids[a.start]} {"-->" if a.leads_on else "-.->"}|"{_escaped(a.label)}"| {ids[a.end]}' for a in arrows)
    lines += (f"  classDef {kind} fill:{fill},stroke:#555,color:#111" for kind, fill in FILLS.items())
    return "\n".join(lines)


def _label(box: Box) -> str:
    lines = (f"<i>{_escaped(line.text)}</i>" if line.explains else _escaped(line.text) for line in box.lines)
    return "<br/>".join([_escaped(box.name), *lines])


def _escaped(text: str) -> str:
    """Escape punctuation as entity codes, since Mermaid reads almost any of it as syntax."""
    return re.sub(r"[^\w (),.]", lambda found: f"#{ord(found[0])};", printable(text))
