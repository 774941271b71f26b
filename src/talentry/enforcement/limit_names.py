"""Finds what a store-wide limit is counted under, so that no change to the program resets it unnoticed."""

import logging
from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from talentry.enforcement.activation import Activation
from talentry.errors import DefinitionError
from talentry.rules.limits import AtMost
from talentry.stores import Store
from talentry.tools.claims import LimitRecord, OldCounts
from talentry.tools.evidence import Subject

logger = logging.getLogger("talentry")


@dataclass(frozen=True, slots=True)
class StoredLimitNames:
    store: Store
    agent: str
    activation: Activation

    async def resolve(self, limit: LimitRecord, others: Collection[Subject]) -> tuple[list[LimitRecord], bool]:
        key = limit, frozenset(others)
        if key not in self.store.known_definitions:
            stored = await self.store.define([])
            records = [record for record in stored if isinstance(record, LimitRecord)]
            counted, new = self._match(replace(limit, agent=self.agent), others, records)
            await self.store.define(new)
            self.store.known_definitions[key] = [*counted, *new], OldCounts() in stored
        found: tuple[list[LimitRecord], bool] = self.store.known_definitions[key]
        return found

    def _match(
        self, limit: LimitRecord, others: Collection[Subject], records: list[LimitRecord]
    ) -> tuple[list[LimitRecord], list[LimitRecord]]:
        """Return the stored records whose calls count for the limit, and the records to add for it."""
        is_named = limit.name != limit.description
        counted = [
            r for r in records if r.kind == limit.kind and (r.name == limit.name or _same_object(limit, r, others))
        ]
        if any((record.name, record.description) == (limit.name, limit.description) for record in counted):
            return counted, []
        gone = [record for record in records if record.kind == limit.kind and not self._is_declared(record)]
        if is_named:  # a limit that has just been given its name keeps its count
            counted += (record for record in gone if record.name == limit.description)
        elif not counted:
            self._check_not_renamed(limit, [record for record in gone if record.agent == self.agent], records)
        allowances = sorted({record.allowance for record in counted}) or [limit.name]
        return counted, [replace(limit, allowance=allowance) for allowance in allowances]

    def _is_declared(self, record: LimitRecord) -> bool:
        tools = self.activation.guarded_tools(also=record.subject.name)
        limits = ((tool, rule) for tool in tools for rule in tool.rules if isinstance(rule, AtMost))
        return any(rule.scope == "store" and rule.record(tool).name == record.name for tool, rule in limits)

    def _check_not_renamed(self, limit: LimitRecord, gone: list[LimitRecord], records: list[LimitRecord]) -> None:
        for old in gone:
            is_alike = (len(old.per), len(old.per_attr)) == (len(limit.per), len(limit.per_attr))
            lives_on = any(record.allowance == old.allowance and self._is_declared(record) for record in records)
            if (is_alike or old.subject == limit.subject) and not lives_on:
                message = (
                    f"The store-wide limit {limit.name!r} is new, and {old.name!r} is gone. If it is that one, "
                    f"renamed, give it name={old.name!r} to keep the count. If not, give it a name of its own."
                )
                logger.error("%s", message)
                raise DefinitionError(message)


def _same_object(limit: LimitRecord, record: LimitRecord, subjects: Collection[Subject]) -> bool:
    """Whether the record is that of the same unnamed rule on another of its tools."""
    is_unnamed = limit.name == limit.description and record.name == record.description
    same_options = record.description.removeprefix(_label(record)) == limit.description.removeprefix(_label(limit))
    return is_unnamed and record.subject in subjects and same_options


def _label(record: LimitRecord) -> str:
    return f"Talent {record.subject.name}" if record.subject.is_talent else record.subject.name
