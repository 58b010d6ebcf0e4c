"""Sending mail, to real SMTP servers."""

import asyncio
import ssl
import subprocess
from contextlib import contextmanager
from email import message_from_bytes, policy
from threading import Event

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from assetd.model.errors import BadInput
from support.site import loaded, shell, task
from support.stored import storage_in
from support.waiting import free_port, wait_for

LOGIN = {"username": "assetd", "password": "{{ secret('SMTP') }}"}
pytestmark = pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS", "ignore:Session.login_data")


@pytest.fixture(scope="module")
def site(module_site):
    for name, host in (("ours", "IP:127.0.0.1"), ("stranger", "IP:127.0.0.1"), ("misnamed", "DNS:other.test")):
        make = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
        files = f"-keyout {name}.key -out {name}.pem -addext subjectAltName={host}"
        subprocess.run(f"{make} {files}".split(), cwd=module_site.home, check=True, capture_output=True)
    trusted = "".join((module_site.home / f"{name}.pem").read_text() for name in ("ours", "misnamed"))
    module_site.env["SSL_CERT_FILE"] = str(module_site.write("trusted.pem", trusted))
    module_site.secret("SMTP", "correct horse")
    with module_site.serving():
        yield module_site


class Inbox:
    def __init__(self):
        self.port = free_port()
        self.mails, self.recipients, self.passwords = [], [], []
        self.asked, self.answers, self.left = Event(), Event(), Event()

    def authenticate(self, server, session, envelope, mechanism, given):
        self.passwords.append(given.password)
        return AuthResult(success=(given.login, given.password) == (b"assetd", b"correct horse"), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("slow"):
            self.asked.set()
            await asyncio.to_thread(self.answers.wait, 60)
        if address.startswith("nobody"):
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if b"Subject: spam" in envelope.content:
            return "554 looks like spam"
        self.recipients.append(envelope.rcpt_tos)
        self.mails.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        self.left.set()
        return "221 Bye"


@contextmanager
def server(site, strategy="SMTPS", certificate="ours"):
    tls, inbox = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), Inbox()
    tls.load_cert_chain(site.home / f"{certificate}.pem", site.home / f"{certificate}.key")
    options = {
        "SMTPS": {"ssl_context": tls, "auth_required": True, "auth_require_tls": False},  # It sees only STARTTLS.
        "SMTP_TLS": {"tls_context": tls, "auth_required": True, "require_starttls": True},
        "SMTP": {"auth_require_tls": False},
    }[strategy]
    controller = Controller(
        inbox, "127.0.0.1", inbox.port, server_hostname="test", authenticator=inbox.authenticate, **options
    )
    controller.start()
    try:
        yield inbox
    finally:
        controller.stop()


def mail(port, type="email.MailSend", **properties):
    addresses = {"from": "assetd@example.test", "to": "ada@example.test"}
    return task("mail", type, host="127.0.0.1", port=port, **addresses | properties)


@pytest.mark.parametrize(
    ("strategy", "type", "login"),
    [
        ("SMTPS", "email.MailSend", LOGIN),
        ("SMTP_TLS", "notifications.mail.MailSend", LOGIN),
        ("SMTP", "email.MailSend", {}),
    ],
)
def test_a_mail_reaches_each_recipient(site, strategy, type, login):
    to = {"to": 'ada@example.test; "Doe, Jo" <jo@example.test>', "cc": "Zoë <zoe@example.test>,ada@example.test"}
    with server(site, strategy) as inbox:
        one = mail(inbox.port, type, transportStrategy=strategy, plainTextContent="é\n.\nend", **to, **login)
        assert site.play(one).state == "SUCCESS"
    [got] = inbox.mails
    assert inbox.recipients == [["ada@example.test", "jo@example.test", "zoe@example.test"]]
    assert [one.display_name for one in (*got["To"].addresses, *got["Cc"].addresses)] == ["", "Doe, Jo", "Zoë", ""]
    assert got.get_content().splitlines() == ["é", ".", "end"]


@pytest.mark.parametrize(
    "text",
    ["a\nBcc: eve@example.test", "=?utf-8?q?a=0ABcc:_eve@example.test?=", "<b>é</b> & " * 200 + "x"],
    ids=range(3),
)
def test_data_stays_text_in_the_subject_and_in_html(site, text):
    body = {"subject": "{{ inputs.text }}", "htmlTextContent": "<p>{{ inputs.text }}</p>"}
    with server(site) as inbox:
        site.play(mail(inbox.port, **body, **LOGIN), inputs=[{"id": "text", "type": "STRING"}], given={"text": text})
    [got] = inbox.mails
    assert (got["Subject"], got["Bcc"]) == (text.replace("\n", " "), None)
    assert got.get_content().count("<") == 2


@pytest.mark.parametrize("more", ["", "x" * 20_000], ids=["short", "long"])
def test_an_alert_goes_out_whatever_the_error_holds(site, more):
    body = {"subject": "{{ inputs.text }}", "htmlTextContent": '<p title="{{ inputs.text }}">{{ inputs.text }}</p>'}
    given = {"text": "\x1b[31m<red>\x1b[0m\x01\r\nnext\uffff " + more}
    with server(site) as inbox:
        site.play(mail(inbox.port, **body, **LOGIN), inputs=[{"id": "text", "type": "STRING"}], given=given)
    [got] = inbox.mails
    shown = "&#60;red&#62;&#10;next\uffff " + more
    assert got["Subject"] == f"<red> next\uffff {more}".strip()[:10_000]
    assert got.get_content().strip() == f'<p title="{shown}">{shown}</p>'


@pytest.mark.parametrize(
    ("properties", "text", "recipients"),
    [
        ({"to": "{{ inputs.text }}@example.test"}, "eve@other.test; bob", None),
        ({"cc": "{{ inputs.text }} <bob@example.test>"}, "eve@other.test, Bob", None),
        ({"to": '"{{ inputs.text }}" <bob@example.test>'}, 'Eve" <eve@other.test>; "Bob', None),
        ({"to": "{{ inputs.text }} <bob@example.test>"}, "Bob O'Brien", ["bob@example.test"]),
        ({"to": "{{ inputs.text }}\n"}, "a@example.test; B <b@example.test>", ["a@example.test", "b@example.test"]),
    ],
)
def test_data_adds_no_recipient_unless_it_is_the_whole_list(site, properties, text, recipients):
    with server(site) as inbox:
        one = mail(inbox.port, **properties, **LOGIN)
        done = site.play(one, inputs=[{"id": "text", "type": "STRING"}], given={"text": text})
    assert inbox.recipients == ([recipients] if recipients else [])
    assert recipients or "a value may not hold ; , < >" in done.error


def test_files_are_attached_and_embedded(site):
    make = shell("make", "echo a,b > rows.csv; echo png > logo", outputFiles=["rows.csv", "logo"])
    parts = {
        "plainTextContent": "plain",
        "htmlTextContent": '<img src="cid:logo.png">',
        "attachments": [{"uri": "{{ outputs.make.outputFiles['rows.csv'] }}", "name": 'März "1".csv'}],
        "embeddedImages": [
            {"uri": "{{ outputs.make.outputFiles.logo }}", "name": "logo.png", "contentType": "image/png"}
        ],
    }
    with server(site) as inbox:
        site.play(make, mail(inbox.port, **parts, **LOGIN))
    leaves = [part for part in inbox.mails[0].walk() if not part.is_multipart()]
    assert [part.get_content_subtype() for part in leaves] == ["plain", "html", "png", "octet-stream"]
    assert (leaves[2]["Content-ID"], leaves[2].get_content()) == ("<logo.png>", b"png\n")
    assert (leaves[3].get_filename(), leaves[3].get_content()) == ('März "1".csv', b"a,b\n")


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"cc": "nobody@example.test"}, "refused nobody@example.test (550 no such user). The mail was sent to nobody"),
        ({"password": "wrong"}, "refused the username or password: 535"),
        ({"username": None, "password": None}, "refused the mail: 530"),
        ({"subject": "spam"}, "refused the mail: 554 looks like spam"),
        ({"to": "{{ 'a@example.test\nBcc: eve@example.test' }}"}, "is not an address"),
        ({"to": "{{ '' }}"}, "names no address"),
        ({"attachments": [{"uri": "{{ vars.config }}", "name": "a"}]}, "is not a file that a task made"),
        ({"transportStrategy": "SMTP_TLS", "sessionTimeout": 100}, "Check host, port and transportStrategy"),
    ],
)
def test_a_mail_that_is_not_sent_fails_the_task_and_says_why(site, properties, cause):
    with server(site) as inbox:
        done = site.play(
            mail(inbox.port, **LOGIN | properties), variables={"config": f"file://{site.home}/assetd.yaml"}
        )
    assert (done.state, inbox.mails) == ("FAILED", [])
    assert cause in done.error


@pytest.mark.parametrize(
    ("strategy", "certificate", "cause"),
    [
        ("SMTPS", "stranger", "is not trusted"),
        ("SMTP_TLS", "stranger", "is not trusted"),
        ("SMTPS", "misnamed", "mismatch"),
        ("SMTP", "ours", "STARTTLS extension not supported"),
    ],
)
def test_a_password_goes_only_to_a_verified_server(site, strategy, certificate, cause):
    with server(site, strategy, certificate) as inbox:
        done = site.play(mail(inbox.port, transportStrategy=strategy, **LOGIN))
    assert (done.state, inbox.passwords, inbox.mails) == ("FAILED", [], [])
    assert cause in done.error


def test_a_killed_task_does_not_send_its_mail_later(site):
    with server(site) as inbox:
        id = site.start(site.load(mail(inbox.port, to="slow@example.test", sessionTimeout=60_000, **LOGIN)))
        wait_for(inbox.asked.is_set)
        site.kill(id)
        assert site.end(id).state == "KILLED"
        inbox.answers.set()
        wait_for(inbox.left.is_set)
    assert inbox.mails == []


@pytest.mark.parametrize(
    ("properties", "cause"),
    [
        ({"verifyServerIdentity": False}, "always verified"),
        ({"trustedHosts": ["a"]}, "always verified"),
        ({"to": "ada"}, "'ada' is not an address"),
        ({"username": "a"}, "both username and password"),
    ],
)
def test_a_mistake_is_refused_at_load(site, properties, cause):
    file = site.home / f"flows/{site.flow('refused', mail(25, **properties))}.yml"
    with pytest.raises(BadInput, match=cause):
        loaded(file.rename(site.home / "refused.yml"))


def test_an_attachment_comes_from_storage(site, new_site, bucket):
    other = new_site()
    other.configure(storage=storage_in(bucket))
    attachments = [{"uri": "{{ outputs.make.outputFiles.a }}", "name": "a.txt"}]
    with server(site, "SMTP") as inbox:
        send = mail(inbox.port, transportStrategy="SMTP", attachments=attachments)
        other.run(other.flow("mails", shell("make", "echo hello > a", outputFiles=["a"]), send))
    assert [part.get_content() for part in inbox.mails[0].iter_attachments()] == [b"hello\n"]
