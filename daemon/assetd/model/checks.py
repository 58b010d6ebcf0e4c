"""The results of data checks, as a report, an `assets` block or a task gives them."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema
from typing_extensions import TypedDict

from assetd.model.errors import BadInput
from assetd.model.fields import ANY_CASE, AssetId, Model, Name, Prose
from assetd.model.partitions import read_partitions
from assetd.model.problems import read_entries, validate

LONGEST_MESSAGE = 2000


def _keys(given: Any) -> list[str]:
    keys, problem = read_partitions(given)
    if problem or not (keys or given is None):
        raise BadInput(problem or "lists no key. For the whole table, leave it out")
    return keys


class CheckJson(TypedDict):
    name: str
    passed: bool
    severity: str
    partition: str | None
    message: str | None


class DataCheck(Model):
    """An entry of `checks`."""

    asset: AssetId
    name: Name
    passed: bool
    severity: Annotated[Literal["ERROR", "WARN"], ANY_CASE] = "ERROR"
    partition: Annotated[
        list[str], BeforeValidator(_keys), WithJsonSchema({"type": ["string", "number", "array"]})
    ] = []
    """With none, the result is about the whole table."""
    message: Annotated[Prose, AfterValidator(lambda text: text[:LONGEST_MESSAGE])] | None = None

    @property
    def has_failed(self) -> bool:
        """Whether it holds anything, which a WARN never does."""
        return not self.passed and self.severity == "ERROR"

    def to_json(self) -> Iterator[CheckJson]:
        """The result for each of its partitions."""
        for key in self.partition or [""]:
            yield CheckJson(
                name=self.name, passed=self.passed, severity=self.severity, partition=key or None, message=self.message
            )


def read_checks(given: Any) -> Iterator[DataCheck | str]:
    """Each entry of a `checks` list, or in its place a warning."""

    def read(entry: Any) -> DataCheck:
        entry = {key: one for key, one in entry.items() if one is not None} if isinstance(entry, dict) else entry
        return validate(DataCheck, entry, most=1)

    return read_entries("checks", given, read)
