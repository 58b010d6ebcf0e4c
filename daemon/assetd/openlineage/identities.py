"""Finds the asset that each dataset of a report is, and gives that asset the names that the report brings."""

from collections.abc import Iterable, Iterator, Mapping

from assetd.catalog.ledger import Ledger
from assetd.catalog.renaming import Claim
from assetd.model.actors import Actor
from assetd.model.assets import EXTERNAL, Declaration
from assetd.model.errors import Forbidden, Refused, TooLarge
from assetd.model.names import Dataset
from assetd.model.problems import Warnings
from assetd.model.values import Json

_OF_A_SPELLING = frozenset({"system", "name", "schema", "database", "openlineage_namespace", "openlineage_name"})
"""The metadata that says how a dataset was named."""


def keys_of(spelled: str, entry: Json) -> list[str]:
    """All the keys under which an entry's asset may be stored."""
    return [spelled, *(name[0] for name in entry.get("names", ()))]


def former_entries(outputs: Mapping[str, Json]) -> dict[str, Json]:
    """The entries of the datasets that these were renamed from."""
    return {entry["former"]["id"]: entry["former"] for entry in outputs.values() if "former" in entry}


def _dataset_in(metadata: Json) -> Dataset | None:
    namespace, name = metadata.get("openlineage_namespace"), metadata.get("openlineage_name")
    return Dataset(namespace, name) if name and isinstance(name, str) and isinstance(namespace, str) else None


def _claims(spelled: str, entry: Json) -> Iterator[tuple[Claim, bool]]:
    """An entry's keys, its own spelling's first, each with whether it is a symlink's."""
    own = _dataset_in(entry.get("metadata", {}))
    yield Claim(spelled, own, entry.get("namespace")), False
    for key, ruled, *symlink in entry.get("names", ()):
        yield Claim(key, Dataset(*symlink) if symlink else own, ruled), bool(symlink)


class Identities:
    """The assets of one report. A dataset is given by the id that it is `spelled` as, which is its entry's."""

    def __init__(self, ledger: Ledger, actor: Actor, inputs: Mapping[str, Json], outputs: Mapping[str, Json]) -> None:
        self._ledger = ledger
        self._actor = actor
        former = former_entries(outputs)
        self._entries = {**former, **inputs, **outputs}
        self._outputs = outputs
        self._claimed: dict[str, str] = {}
        """The asset that each key of this report will lead to, so that two spellings of a new dataset are one."""
        self._found_by: dict[str, str] = {}
        # One with symlinks goes first, since it may join two of the others.
        ordered = sorted((*outputs, *inputs, *former), key=lambda one: -len(self._entries[one].get("names", ())))
        self._ids = {spelled: self._find(spelled) for spelled in dict.fromkeys(ordered)}

    def __getitem__(self, spelled: str) -> str:
        return self._ids.get(spelled) or self._ledger.names.resolve(spelled)

    def keys(self, spelled: str) -> list[str]:
        return [self[spelled], *keys_of(spelled, self._entries.get(spelled, {}))]

    def _find(self, spelled: str) -> str:
        """The first asset that one of the keys leads to. Failing that it is a deleted one, or else a new one."""
        ledger, is_output = self._ledger, spelled in self._outputs
        if "names" not in self._entries[spelled] and spelled in ledger.entries:
            return spelled
        keys = [
            claim.key
            for claim, is_symlink in _claims(spelled, self._entries[spelled])
            if not (is_symlink and is_output and self._refusal(claim, claim.key))  # That must not cost the write.
        ]
        key = next((key for key in keys if ledger.has(key)), None)
        key = key or next((key for key in keys if key in self._claimed or key in ledger.names.known), spelled)
        asset_id = ledger.names.resolve(key) if ledger.has(key) else self._claimed.get(key, ledger.names.resolve(key))
        self._found_by[spelled] = key
        for one in keys:
            self._claimed.setdefault(one, asset_id)
        return asset_id

    def _refusal(self, claim: Claim, *keys: str) -> Forbidden | None:
        """Why the actor may not write in the claim's namespace, or not the assets that these keys lead to."""
        ledger = self._ledger
        try:
            for key in keys:
                ledger.require_right(ledger.entries.get(ledger.names.resolve(key)), claim.namespace, self._actor)
        except Forbidden as refusal:
            return refusal.with_traceback(None)
        return None

    def is_forbidden(self, spelled: str) -> bool:
        """Whether the actor lacks the right to write an output, under any of its names."""
        claims = _claims(spelled, self._entries.get(spelled, {}))
        return any(self._refusal(claim, self[spelled], claim.key) for claim, _ in claims)

    def has_symlinks(self, spelled: str) -> bool:
        return any(is_symlink for _, is_symlink in _claims(spelled, self._entries.get(spelled, {})))

    def is_another_table(self, spelled: str) -> bool:
        """Whether the dataset leads to an asset that is a different table, as a merged one's former table does.

        A path and a table are taken for one thing, since a symlink joins those.
        """
        stored = self._ledger.entries.get(self[spelled])
        if not stored or self[spelled] == spelled or not (own := _dataset_in(stored.asset["metadata"])):
            return False
        given = {one.dataset.canonical() for one, _ in _claims(spelled, self._entries.get(spelled, {})) if one.dataset}
        return own.canonical() not in given and own.is_file in {one.is_file for one in given}

    def release(self, spelled: str) -> None:
        """Frees the name that a table has left for another, but for the keys that people may know as ids."""
        names, asset_id = self._ledger.names, self[spelled]
        self._ledger.require_right(self._ledger.entries.get(asset_id), None, self._actor)
        for key in keys_of(spelled, self._entries.get(spelled, {})):
            if (name := names.known.get(key)) and name.asset_id == asset_id != key and not name.is_alias:
                names.remove(key)

    def as_input(self, spelled: str, entry: Json) -> Declaration:
        """It has no type, so that reading an asset never changes its type."""
        return Declaration.model_construct(**self._placed(spelled, entry | {"type": None}))

    def _placed(self, spelled: str, entry: Json) -> Json:
        """The entry with its asset's id. If no rule fits a new one's spelling, that of the canonical one places it."""
        entry = entry | {"id": self[spelled]}
        if "names" in entry and not entry["namespace"] and entry["id"] not in self._ledger.entries:
            ruled = (claim.namespace for claim, is_symlink in _claims(spelled, entry) if not is_symlink)
            entry["namespace"] = next(filter(None, ruled), None)
        return entry

    def as_output(self, spelled: str, partitions: list[str] | None = None) -> Declaration:
        """The entry is not validated again, since that was done when its event arrived.

        Under another of its names a dataset changes neither its asset's type nor its namespace, nor how it is shipped.
        """
        entry = self._placed(spelled, self._outputs[spelled] | {"partition": partitions})
        stored, name = (
            self._ledger.entries.get(entry["id"]),
            self._ledger.names.known.get(self._found_by.get(spelled, "")),
        )
        if stored and entry["id"] != spelled and not (name and name.key == spelled and not name.dataset):
            asset = stored.asset
            kept = _OF_A_SPELLING & asset["metadata"].keys()
            entry["metadata"] = {key: value for key, value in entry["metadata"].items() if key not in kept}
            entry["type"] = entry["type"] if asset["type"] == EXTERNAL else None
            if name and name.dataset:  # Whoever gave that name had the right to.
                entry["namespace"] = asset["namespace"] or entry["namespace"]
        return Declaration.model_construct(**entry)

    def as_spelled(self, refused: Mapping[str, Refused], spelled: Iterable[str]) -> dict[str, Refused]:
        """The ledger's refusals under the ids that the sender's own spellings give."""
        return {one: refused[self[one]] for one in spelled if self[one] in refused} if refused else {}

    def learn(self, spelled: Iterable[str], warnings: Warnings) -> dict[str, Refused]:
        """Gives the assets of these datasets the names that are new, and returns the refusals by name."""
        ledger, refused = self._ledger, dict[str, Refused]()
        for one in spelled:
            asset_id = self[one]
            for claim, is_symlink in _claims(one, self._entries[one]) if asset_id in ledger.entries else ():
                owner, known = ledger.names.resolve(claim.key), ledger.names.known.get(claim.key)
                if not claim.dataset or (known and owner == asset_id):
                    continue
                if refusal := self._refusal(claim, asset_id, owner):
                    # To read an asset under the name that leads to it takes no right.
                    if is_symlink or one in self._outputs:
                        refused[str(claim.dataset)] = refusal
                elif owner != asset_id and owner in ledger.entries:
                    ledger.names.shared.add(claim.name_of(asset_id))
                else:
                    try:
                        ledger.names.give(claim.name_of(asset_id), self._actor)
                    except TooLarge as error:
                        warnings.add(f"the name {claim.dataset!s:.160} is not kept: {error}")
                        break
        return refused
