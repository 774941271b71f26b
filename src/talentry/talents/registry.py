"""The Talents of a model, an agent or one request."""

import threading
from collections.abc import Iterable, Iterator

from talentry.errors import DefinitionError
from talentry.talents.talent import Talent, metadata_of
from talentry.tools.names import check_tools


class Talents:
    """Talents by name, in the order of their registration. Safe to change while runs are under way."""

    def __init__(self, talents: Iterable[Talent] | Talent | None = None) -> None:
        self._by_name: dict[str, Talent] = {}
        self._lock = threading.Lock()
        for talent in talents if isinstance(talents, Iterable) else filter(None, [talents]):
            self.add(talent)

    def add(self, talent: Talent) -> None:
        if isinstance(talent, type):
            raise DefinitionError(f"{talent.__name__} is a class. Pass an instance: {talent.__name__}().")
        if not isinstance(talent, Talent):
            raise DefinitionError(f"A {type(talent).__name__} is not a Talent. Tools go in tools=.")
        metadata_of(talent)
        check_tools(talent.declared_tools())
        with self._lock:
            if self._by_name.setdefault(talent.name, talent) is not talent:
                raise DefinitionError(f"There is a Talent named {talent.name} already. Remove or rename one.")

    def remove(self, talent: Talent | str) -> Talent:
        """Remove a Talent from the next turn on. To stop one at once, set its `enabled` to False."""
        with self._lock:
            name = talent if isinstance(talent, str) else talent.name
            removed = self[name]
            del self._by_name[name]
        return removed

    def get(self, name: str) -> Talent | None:
        return self._by_name.get(name)

    def __getitem__(self, name: str) -> Talent:
        if (talent := self.get(name)) is None:
            raise KeyError(f"No Talent is named {name}. There are: {', '.join(self._by_name) or 'none'}.")
        return talent

    def __contains__(self, talent: object) -> bool:
        return talent in self._by_name if isinstance(talent, str) else any(talent is own for own in self)

    def __iter__(self) -> Iterator[Talent]:
        return iter(list(self._by_name.values()))

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"<Talents {', '.join(self._by_name)}>"
