"""The import of the object that `MODULE:NAME` names."""

import contextlib
import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from talentry._support import described
from talentry.agents.agent import Agent
from talentry.cli.arguments import UsageError
from talentry.enforcement.enforcer import Enforcer
from talentry.errors import DefinitionError


def load_enforcer(target: str) -> Enforcer:
    """Return an Enforcer, which may be an agent."""
    module, name = _module_and_name(target)
    enforcer = getattr(module, name, None)
    if not isinstance(enforcer, Enforcer):
        others = ", ".join(found for found, value in vars(module).items() if isinstance(value, Enforcer)) or "none"
        raise UsageError(f"{module.__name__} has no agent or Enforcer named {name}. Its agents: {others}.")
    return enforcer


def load_agent(target: str) -> Agent:
    if not isinstance(agent := load_enforcer(target), Agent):
        raise UsageError(f"{target} is an Enforcer, which has no model. This command needs an agent.")
    return agent


def load_value(target: str | None) -> Any:
    if target is None:
        return None
    module, name = _module_and_name(target)
    if not hasattr(module, name):
        raise UsageError(f"{module.__name__} has nothing named {name}.")
    return getattr(module, name)


def _module_and_name(target: str) -> tuple[ModuleType, str]:
    place, _, name = target.rpartition(":")
    if not (place and name):
        raise UsageError(f"Name it as MODULE:AGENT, such as app:agent, not {target!r}.")
    if not place.endswith(".py"):
        return _import_from(place, Path.cwd()), name
    file = Path(place).resolve()
    if not file.is_file():
        raise UsageError(f"There is no file {place}.")
    module = _import_from(file.stem, file.parent)
    if not file.samefile(getattr(module, "__file__", None) or os.devnull):
        raise UsageError(f"{place} cannot be imported: its name is taken by {module!r}. Rename the file.")
    return module, name


def _import_from(name: str, folder: Path) -> ModuleType:
    sys.path.insert(0, str(folder))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is for the command's own output
            return importlib.import_module(name)
    except DefinitionError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise UsageError(f"{name} cannot be imported: {described(error)}{where}") from error
