"""The exporter's properties."""

import base64
import ssl
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

import aiohttp
from pydantic import BeforeValidator, Field, model_validator

from assetd.model.errors import AssetdError, BadInput
from assetd.model.exporter import Exporter, Shipment
from assetd.model.fields import Duration, Map, Model, Name, Text, Url
from assetd_exporters.openlineage.delivery import Delivery
from assetd_exporters.openlineage.endpoint import Endpoint

_PATH = "api/v1/lineage"
_LOWER_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Mapping(Model):
    """The metadata keys that name a dataset."""

    namespace: Name | None = None
    name: Name | None = None


class Auth(Model):
    """Any type but `bearer` and `basic` names a token provider of openlineage-python, which gets the other keys."""

    model_config = {"extra": "allow"}

    type: str
    token: Text | None = None
    username: Text | None = None
    password: Text | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        needed = {"bearer": ["token"], "basic": ["username", "password"]}.get(self.type.lower())
        if needed and (self.model_extra or not all(getattr(self, name) for name in needed)):
            raise BadInput(f"{self.type} takes {' and '.join(needed)}, and nothing else")
        return self

    def header(self) -> Callable[[], str | None]:
        """What it returns may block."""
        if self.type.lower() == "bearer":
            return lambda: f"Bearer {self.token}".strip()  # A secret's file tends to end in a line feed.
        if self.type.lower() == "basic":
            return lambda: "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
        from openlineage.client.transport.http import create_token_provider

        try:
            return create_token_provider(self.model_dump(exclude_none=True)).get_bearer
        except Exception as error:
            raise AssetdError(
                f"auth: {error}. Use bearer, basic, api_key, jwt, oauth2, or a provider's class"
            ) from None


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
    auth: Auth | None = None
    headers: Map[Text] = {}
    compression: Annotated[Literal["gzip", "none"], _LOWER_CASE] = "none"
    concurrency: int = Field(16, ge=1, le=256)
    timeout: Duration = timedelta(seconds=10)
    retry_for: Duration = timedelta(seconds=10)
    tls: Tls | None = None

    @property
    def url(self) -> str:
        parts = urlsplit(self.uri)
        path = parts.path.rstrip("/")
        if self.endpoint is not None or not path.endswith("/" + _PATH):
            path = f"{path}/{_PATH if self.endpoint is None else self.endpoint.lstrip('/')}"
        return parts._replace(path=path).geturl()

    async def export(self, shipment: Shipment) -> None:
        from assetd_exporters.openlineage.events import Translator

        keys = {asset_type: (mapping.namespace, mapping.name) for asset_type, mapping in self.mappings.items()}
        translator = Translator(shipment.producer, keys, self.job_namespace, self.send_start, shipment.warn)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self.tls.context() if self.tls else True),
            timeout=aiohttp.ClientTimeout(total=self.timeout.total_seconds()),
            headers={"Content-Type": "application/json", "User-Agent": "assetd"} | self.headers,
        ) as session:
            endpoint = Endpoint(
                session, self.url, self.auth.header() if self.auth else None, self.compression == "gzip", self.retry_for
            )
            await Delivery(shipment, endpoint, translator.translate, self.concurrency).run()
