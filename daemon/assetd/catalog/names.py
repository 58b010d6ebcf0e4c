"""The other names that one transaction knows, and those that it gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from assetd.model.actors import Actor
from assetd.model.assets import Declaration
from assetd.model.errors import TooLarge
from assetd.model.names import MOST_NAMES, OtherName
from assetd.model.reports import Bundle


@dataclass
class Names:
    known: dict[str, OtherName] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """How many each asset has. They are loaded only for a change that may give one."""
    given: dict[str, OtherName] = field(default_factory=dict)
    shared: set[OtherName] = field(default_factory=set)
    """The names that assets turned out to have, and that lead to other assets."""
    orphans: dict[str, str | None] = field(default_factory=dict)
    """The ids of deleted assets that have left names, each with its namespace."""
    removed: set[str] = field(default_factory=set)
    forgotten: set[str] = field(default_factory=set)
    """The stored names that are to go: by their keys, and by their assets' ids."""

    def resolve(self, key: str) -> str:
        """The id that a key leads to. The id of a deleted asset may itself have become a name just now."""
        while (name := self.known.get(key)) and name.asset_id != key:
            key = name.asset_id
        return key

    def take_id(self, asset_id: str, actor: Actor) -> None:
        """Notes that a free id is put to use. Names that it had come along only if the actor could see that asset."""
        if asset_id in self.orphans and not actor.sees(self.orphans.pop(asset_id)):
            self.forgotten.add(asset_id)
            self.known = {key: name for key, name in self.known.items() if name.asset_id != asset_id}
            self.given = {key: name for key, name in self.given.items() if name.asset_id != asset_id}

    def give(self, name: OtherName, actor: Actor) -> None:
        if name.key not in self.known or self.resolve(name.key) != name.asset_id:
            if self.counts[name.asset_id] >= MOST_NAMES:
                raise TooLarge(f"{name.asset_id} has {MOST_NAMES:,} aliases and spellings, which is the limit")
            self.counts[name.asset_id] += 1
        self.take_id(name.key, actor)
        self.known[name.key] = self.given[name.key] = name

    def remove(self, key: str) -> None:
        del self.known[key]
        self.given.pop(key, None)
        self.removed.add(key)

    def declared(self, declaration: Declaration) -> Declaration:
        """The declaration with its asset's id in the place of an alias."""
        asset_id = self.resolve(declaration.id)
        return declaration if asset_id == declaration.id else declaration.model_copy(update={"id": asset_id})

    def bundles(self, bundles: Sequence[Bundle]) -> Sequence[Bundle]:
        """The bundles with ids in the places of the aliases among their inputs and outputs."""
        if not self.known:
            return bundles
        return [
            Bundle.model_construct(
                inputs=[*map(self.declared, one.inputs)],
                outputs=[*map(self.declared, one.outputs)],
                schemas=one.schemas,
                checks=one.checks,
            )
            for one in bundles
        ]
