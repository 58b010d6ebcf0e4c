"""The task that sends a mail."""

import re
from datetime import UTC, datetime
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime, formataddr
from pathlib import Path
from threading import Event
from typing import Annotated, Any, Literal, NamedTuple, Self

import anyio
from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, model_validator

from assetd.flows.steps import refused
from assetd.formats.terminal import plain
from assetd.model.errors import BadInput, TooLarge
from assetd.model.fields import Many
from assetd.model.limits import MIB
from assetd.plugin import ANY_CASE, AssetdError, Context, Model, Place, Task, Text, matching
from assetd.runner.attempt import RunnerContext
from assetd.tasks.smtp import Server, deliver

_LARGEST = 25 * MIB
_LONGEST_HEADER = 10_000
_ALWAYS_VERIFIED = "certificates are always verified. To trust an authority of your own, set SSL_CERT_FILE"
_PORTS = {"SMTPS": 465, "SMTP_TLS": 587, "SMTP": 25}
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")
_ENTRY = re.compile(r'(?:"[^"]*+"|[^;,])++')
_ADDRESS = r"[\w!#$%&'*+/=?^`{|}~.-]++@[\w.-]++"
_MAILBOX = re.compile(rf'(?:"([^"]*+)" *+|([^"<>]*+))<({_ADDRESS})>|({_ADDRESS})', re.ASCII)
_TOKEN = r"[a-zA-Z0-9][a-zA-Z0-9!#$&^_.+-]{0,100}"


class Mailbox(NamedTuple):
    name: str
    address: str

    def __str__(self) -> str:
        name = _header_text(self.name)
        return formataddr(self) if name == self.name else f"{name} <{self.address}>"


def _mailboxes(text: Any) -> list[Mailbox]:
    if not isinstance(text, str):
        raise BadInput("must be text, with ; between the addresses")
    if len(text) > _LONGEST_HEADER:
        raise BadInput(f"is longer than {_LONGEST_HEADER:,} characters")
    found = []
    for entry in filter(None, map(str.strip, _ENTRY.findall(text))):
        if not (entry.isprintable() and (parts := _MAILBOX.fullmatch(entry))):
            raise BadInput(f"{entry!r:.80} is not an address. Write ada@example.com, or Ada <ada@example.com>")
        found.append(Mailbox((parts[1] or parts[2] or "").strip(), parts[3] or parts[4]))
    return found


def _some_mailboxes(given: Any) -> list[Mailbox]:
    if not (found := _mailboxes(given)):
        raise BadInput("names no address")
    return found


def _one_mailbox(given: Any) -> Mailbox:
    first, *more = _some_mailboxes(given)
    if more:
        raise BadInput("takes one address")
    return first


def _header_text(text: str) -> str:
    """Text that a reader shows as it is. The email package would decode =?…?= in it, and so let line ends in."""
    if text.isascii() and "=?" not in text and len(text) < 900:
        return text
    return Header(text, "utf-8", header_name="Subject").encode()


def _verified(wanted: bool) -> bool:
    if not wanted:
        raise BadInput(_ALWAYS_VERIFIED)
    return wanted


_AS_TEXT = WithJsonSchema({"type": "string"})


class _Attachment(Model):
    uri: str
    name: Annotated[str, matching(r"(?!.*=\?)[^\0-\x1f\x7f-\x9f\u2028\u2029<>]{1,200}", "a file name on one line")]
    content_type: Annotated[
        str, matching(f"(?i)(?!multipart/|message/){_TOKEN}/{_TOKEN}", "the media type of a file, such as text/csv")
    ] = "application/octet-stream"


class MailSend(Task):
    places = {"htmlTextContent": Place.HTML} | dict.fromkeys(("from", "to", "cc"), Place.ADDRESSES)

    host: Annotated[str, matching(r"[a-zA-Z0-9._:-]{1,253}", "a host's name or address")]
    port: int | None = Field(None, ge=1, le=65535)
    username: Text | None = None
    password: Text | None = None
    transport_strategy: Annotated[Literal["SMTPS", "SMTP_TLS", "SMTP"], ANY_CASE] = "SMTPS"
    session_timeout: int = Field(10_000, ge=1, le=3_600_000)
    verify_server_identity: Annotated[bool, AfterValidator(_verified)] = True
    trusted_hosts: Annotated[None, refused(_ALWAYS_VERIFIED)] = None
    from_: Annotated[Mailbox, PlainValidator(_one_mailbox), _AS_TEXT] = Field(alias="from")
    to: Annotated[list[Mailbox], PlainValidator(_some_mailboxes), _AS_TEXT]
    cc: Annotated[list[Mailbox], PlainValidator(_mailboxes), _AS_TEXT] = []
    subject: Text = ""
    plain_text_content: Text | None = None
    html_text_content: Text | None = None
    attachments: Many[_Attachment] = []
    embedded_images: Many[_Attachment] = []

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise BadInput("give both username and password, or neither")
        if self.embedded_images and self.html_text_content is None:
            raise BadInput("embeddedImages need an htmlTextContent that shows them")
        return self

    async def run(self, context: Context) -> None:
        assert isinstance(context, RunnerContext)
        recipients = list(dict.fromkeys(one.address for one in (*self.to, *self.cc)))
        strategy = self.transport_strategy
        server = Server(
            host=self.host,
            port=self.port or _PORTS[strategy],
            tls_from_start=strategy == "SMTPS",
            starttls=strategy == "SMTP_TLS" or (strategy == "SMTP" and bool(self.password)),
            login=(self.username, self.password) if self.username and self.password else None,
            timeout=self.session_timeout / 1000,
        )
        files, ended = await self._files(context), Event()

        def send() -> None:
            message = self._message(context.id, files)
            deliver(server, self.from_.address, recipients, message.as_bytes(), ended)

        try:  # A limiter of its own keeps a slow server from taking the threads that other tasks share.
            await anyio.to_thread.run_sync(send, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        finally:
            ended.set()
        context.log("INFO", f"Sent to {', '.join(recipients)}.")

    def _message(self, run_id: str, files: dict[str, Path]) -> EmailMessage:
        message = EmailMessage(_POLICY)
        message.set_raw("From", str(self.from_))
        for name, mailboxes in (("To", self.to), ("Cc", self.cc)):
            if mailboxes:
                message.set_raw(name, ",\n ".join(map(str, mailboxes)))
        message.set_raw("Subject", _header_text(" ".join(plain(self.subject).split())[:_LONGEST_HEADER]))
        message.set_raw("Date", format_datetime(datetime.now(UTC)))
        message.set_raw("Message-ID", f"<{run_id}@{self.from_.address.rpartition('@')[2]}>")
        if self.html_text_content is None:
            message.set_content(self.plain_text_content or "")
        elif self.plain_text_content is None:
            message.set_content(self.html_text_content, subtype="html")
        else:
            message.set_content(self.plain_text_content)
            message.add_alternative(self.html_text_content, subtype="html")
        html: Any = message.get_body(("html",))
        for one in self.embedded_images:
            kind = one.content_type.split("/")
            html.add_related(
                files[one.uri].read_bytes(), *kind, cid=f"<{one.name}>", disposition="inline", filename=one.name
            )
        for one in self.attachments:
            message.add_attachment(files[one.uri].read_bytes(), *one.content_type.split("/"), filename=one.name)
        return message

    async def _files(self, context: RunnerContext) -> dict[str, Path]:
        """The file of each URI. Raises TooLarge, before any is fetched, if they and the texts are too much."""
        parts = (*self.embedded_images, *self.attachments)
        size = sum(len(text.encode()) for text in (self.plain_text_content, self.html_text_content) if text)
        for one in parts:
            try:
                size += await context.files.size(one.uri)
            except AssetdError as error:
                raise AssetdError(f"{one.name}: {error}") from None
        if size > _LARGEST:
            raise TooLarge(f"the mail's texts and files are larger than {_LARGEST // MIB} MiB")
        return {one.uri: await context.fetch(one.uri) for one in parts}
