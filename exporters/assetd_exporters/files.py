"""FileAssetExporter: lineage events as ION or JSON files, in a directory or in a bucket."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from assetd.plugin import ANY_CASE, AssetdError, Exporter, Shipment, Store, StoreOptions, matching, store_or_path
from assetd_exporters import buckets, directories
from assetd_exporters.buckets import Bucket
from assetd_exporters.lines import Layout

_DEFAULT = "exports"


def _checked(directory: str) -> str:
    store_or_path(directory)
    return directory


class FileExporter(Exporter):
    format: Annotated[Literal["ION", "JSON"], ANY_CASE] = "ION"
    log_file_prefix: Annotated[str, matching(r"(?a)\w[\w.=-]{0,99}", "up to 100 letters, digits and . _ = -")] = (
        "kestra-log-file"
    )
    max_lines_per_file: int = Field(100_000, ge=1, le=2**31 - 1)
    directory: Annotated[str, AfterValidator(_checked)] | None = None
    options: StoreOptions = {}

    async def export(self, shipment: Shipment) -> None:
        shipment.outputs.setdefault("uris", [])
        layout = Layout.of(shipment, self.id, self.log_file_prefix, self.format, self.max_lines_per_file)
        place = self._place(shipment)
        url = place.url if isinstance(place, Bucket) else None
        names_bucket = bool(url and self.directory)
        if self.options and not names_bucket:
            shipment.warn(
                f"writes to {url or place} without its `options`, which are for a URL such as s3://BUCKET/PATH"
            )
        try:
            await directories.finish(shipment)
            await buckets.settle_elsewhere(shipment, url, self.options if self.options or names_bucket else None)
            if isinstance(place, Bucket):
                await place.write(shipment, layout)
            else:
                await directories.write(shipment, place, layout)
        except OSError as error:
            where = place if url is None else error.filename or "the earlier directory"
            raise AssetdError(f"cannot write to {where}: {error.strerror or error}") from None

    def _place(self, shipment: Shipment) -> Bucket | Path:
        if self.directory is None:
            home = shipment.storage or shipment.state_dir
            return Bucket(home, f"{_DEFAULT}/") if isinstance(home, Store) else home / _DEFAULT
        named = store_or_path(self.directory, self.options)
        return Bucket(named) if isinstance(named, Store) else shipment.state_dir / os.path.expanduser(named)
