"""Hands one mail to an SMTP server. It blocks, so it runs in a thread."""

import smtplib
import socket
import ssl
from contextlib import closing, suppress
from threading import Event
from typing import NamedTuple

from assetd.model.errors import AssetdError
from assetd.model.values import some_of


class Server(NamedTuple):
    host: str
    port: int
    tls_from_start: bool
    starttls: bool
    login: tuple[str, str] | None
    timeout: float


def deliver(server: Server, sender: str, recipients: list[str], message: bytes, ended: Event) -> None:
    """Sends to all recipients or to none, so that a retry gives nobody a second copy. Sends nothing once `ended`."""
    if server.login and not "".join(server.login).isascii():
        raise AssetdError("the username and the password must be ASCII")
    name = f"the mail server {server.host}:{server.port}"
    try:
        with closing(_connect(server)) as smtp:
            if server.starttls:
                smtp.starttls(context=ssl.create_default_context())
            smtp.ehlo_or_helo_if_needed()
            if server.login:
                smtp.login(*server.login)
            _require(smtp.docmd("MAIL", f"FROM:<{sender}>"))
            answers = {one: smtp.docmd("RCPT", f"TO:<{one}>") for one in recipients}
            if refused := [f"{one} ({_said(*said)})" for one, said in answers.items() if said[0] not in (250, 251)]:
                raise AssetdError(f"{name} refused {some_of(refused)}. The mail was sent to nobody")
            if not ended.is_set():
                _require(smtp.data(message))
            with suppress(OSError):  # The server has taken the mail.
                smtp.quit()
    except smtplib.SMTPAuthenticationError as error:
        raise AssetdError(f"{name} refused the username or password: {_said(*error.args)}") from None
    except smtplib.SMTPResponseException as error:
        raise AssetdError(f"{name} refused the mail: {_said(error.smtp_code, error.smtp_error)}") from None
    except ssl.SSLCertVerificationError as error:
        raise AssetdError(f"the certificate of {name} is not trusted: {error.verify_message}") from None
    except (OSError, UnicodeError) as error:
        raise AssetdError(f"{name} failed: {str(error).rstrip('.')}. Check host, port and transportStrategy") from None


def _connect(server: Server) -> smtplib.SMTP:
    own_name = socket.gethostname()  # Left to itself, smtplib asks the DNS, with no time limit.
    if server.tls_from_start:
        context = ssl.create_default_context()
        return smtplib.SMTP_SSL(server.host, server.port, own_name, timeout=server.timeout, context=context)
    return smtplib.SMTP(server.host, server.port, own_name, server.timeout)


def _require(answer: tuple[int, bytes]) -> None:
    if answer[0] != 250:
        raise smtplib.SMTPResponseException(*answer)


def _said(code: int, text: bytes | str) -> str:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"{code} {' '.join(words.split()):.300}"
