"""The exporter's properties."""

import ssl
from contextlib import closing
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field

from assetd.plugin import AssetdError, Duration, Exporter, Map, Model, Name, Shipment, Text, Url
from assetd_exporters.openlineage.auth import Auth
from assetd_exporters.openlineage.names import Mapping

_PATH = "api/v1/lineage"
_LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Tls(Model):
    verify: bool = True
    ca_file: str | None = None
    certificate: str | None = None
    key: str | None = None

    def context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            raise AssetdError(f"tls: a certificate or key cannot be loaded: {error}") from None
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context


class OpenLineageExporter(Exporter):
    uri: Url
    endpoint: str | None = None
    mappings: Map[Mapping] = {}
    job_namespace: Name | None = None
    send_start: bool = True
    send_parent: bool = True
    auth: Auth | None = None
    headers: Map[Text] = {}
    compression: Annotated[Literal["gzip", "none"], _LOWER_CASE] = "none"
    concurrency: int = Field(16, ge=1, le=256)
    timeout: Duration = timedelta(seconds=10)
    retry_for: Duration = timedelta(seconds=10)
    tls: Tls | None = None
    relay: bool = False

    can_relay = True

    @property
    def url(self) -> str:
        parts = urlsplit(self.uri)
        path = parts.path.rstrip("/")
        if self.endpoint is not None or not path.endswith("/" + _PATH):
            path = f"{path}/{_PATH if self.endpoint is None else self.endpoint.lstrip('/')}"
        return parts._replace(path=path).geturl()

    async def export(self, shipment: Shipment) -> None:
        # A daemon that has only loaded the flow does not pay for these.
        from assetd_exporters.openlineage.connections import Connections
        from assetd_exporters.openlineage.delivery import Delivery
        from assetd_exporters.openlineage.endpoint import Endpoint
        from assetd_exporters.openlineage.events import Translator
        from assetd_exporters.openlineage.parents import Parents

        translator = Translator(
            shipment.producer, self.mappings, self.job_namespace, self.send_start, shipment.warn, self.send_parent
        )
        tls = self.tls.context() if self.tls else None
        with closing(Connections(self.url, tls, self.timeout.total_seconds())) as connections:
            authorization, compress = self.auth.header() if self.auth else None, self.compression == "gzip"
            endpoint = Endpoint(connections, self.headers, authorization, compress, self.retry_for, shipment.warn)
            parents = Parents(shipment) if self.send_parent else None
            await Delivery(shipment, endpoint, translator, parents, self.concurrency).run()
