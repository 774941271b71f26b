"""Hooks for MkDocs. The README is the front page, and its table of pages is the navigation.

Each module in the table of api.md gets a reference page.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent
_LEAVING = re.compile(r"\]\(\.\./([^)#]+)")
_MODULE_ROW = re.compile(r"^\| `(talentry[\w.]*)`", re.MULTILINE)
_BEYOND_ALL = {
    "talentry": [
        "enforcement.runs.RunManager",
        "agents.agent.AgentOptions",
        "agents.requests.RunOptions",
        "agents.requests.ResumeOptions",
        "tools.tool.ToolOptions",
    ],
    "talentry.gateways": ["MCPGateway", "MCPProxy", "RemoteTalent", "TalentServer"],
    "talentry.integrations": ["pydantic_ai.Rules", "langchain.Rules", "openai_agents.Rules"],
    "talentry.library": ["SQLAnalysis"],
    "talentry.stores": ["sqlite.SQLiteStore", "postgres.PostgresStore"],
}
"""What a page needs besides its module's `__all__`: base classes, keyword options, and what loads on use."""
_MEMBER = "::: {}\n    options: {{ heading_level: 2, show_root_full_path: false, inherited_members: {} }}\n\n"


def _read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def _modules():
    return _MODULE_ROW.findall(_read("docs/api.md"))


def on_config(config):
    config.nav = [{"Overview": "index.md"}]
    manual = _read("README.md").partition("\n## Manual\n")[2]
    for title, pages in re.findall(r"^\| ([^|\[]+) \| (\[.*) \|$", manual, re.MULTILINE):
        config.nav.append({title: [{name: page} for name, page in re.findall(r"\[(.+?)\]\(docs/(.+?)\)", pages)]})
    config.nav.append({"Modules": [{module: f"api/{module}.md"} for module in _modules()]})


def on_files(files, config):
    readme = re.sub(r"\]\((?!https?:|#|docs/)", "](../", _read("README.md"))
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for module in _modules():
        more = (_MEMBER.format(f"{module}.{name}", name.endswith("Options")) for name in _BEYOND_ALL.get(module, ()))
        files.append(File.generated(config, f"api/{module}.md", content=f"::: {module}\n\n{''.join(more)}"))
    # Files of the repository that a page links to are published beside it, as text.
    for path in {path for page in files.documentation_pages() for path in _LEAVING.findall(page.content_string)}:
        source = str(ROOT / path)
        files.append(
            File.generated(config, f"files/{path}.txt", abs_src_path=source, inclusion=InclusionLevel.NOT_IN_NAV)
        )


def on_page_markdown(markdown, page, **context):
    if page.file.src_uri == "api.md":
        markdown = _MODULE_ROW.sub(r"| [`\1`](api/\1.md)", markdown)
    return _LEAVING.sub(r"](files/\1.txt", markdown)
