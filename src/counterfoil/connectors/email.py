"""E-mail over SMTP. Nothing can be recalled or looked up, so what a failure means depends on when it came."""

import contextlib
import re
import smtplib
import ssl
from datetime import UTC, datetime
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import format_datetime, parseaddr
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

import counterfoil as cf
from counterfoil.connectors._shared import quoted
from counterfoil.model.values import Duration, seconds

__all__ = ["Sent", "Smtp"]

# RFC 5321: every server takes 100 recipients, and a client waits 10 minutes for the answer to the dot.
MAX_RECIPIENTS = 100
WAIT_AFTER_DOT = 600
WAIT_PER_COMMAND = 60

_ATOM = r"[A-Za-z0-9#$&'*+/=?^_`{|}~-]+"
_ADDRESS = re.compile(rf"(?!.*=\?){_ATOM}(\.{_ATOM})*@[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*")
_PORTS = {"starttls": 587, "implicit": 465, "none": 25}


def _address(text: str) -> str:
    if len(text) > 254 or not _ADDRESS.fullmatch(text):
        raise ValueError("must be one bare ASCII address, such as name@example.com")
    local, _, domain = text.partition("@")
    return f"{local}@{domain.lower()}"


def _subject(text: str) -> str:
    # The email package decodes =?...?= in a header, so what is sent would differ from what was approved.
    if text.splitlines() != [text] or re.search(r"[\x00-\x1f\x7f]|=\?.*\?=", text):
        raise ValueError("must be one line of plain text")
    return text


Notice = Annotated[
    str, Field(min_length=1, max_length=200, description="Names this message, such as receipt-INV-93821")
]
Recipients = Annotated[
    list[Annotated[str, AfterValidator(_address)]], Field(min_length=1, max_length=MAX_RECIPIENTS)
]
Subject = Annotated[str, Field(max_length=500), AfterValidator(_subject)]


class Sent(BaseModel, frozen=True):
    """`id` is the Message-ID. `refused` has the server's answer for each recipient that it turned down."""

    id: str
    accepted: list[str]
    refused: dict[str, str]
    reply: str


class Smtp:
    """One SMTP server, and the one sender that its tools write as."""

    def __init__(
        self,
        host: str,
        port: int | None = None,
        *,
        sender: str,
        login: tuple[str, str] | None = None,
        tls: Literal["starttls", "implicit", "none"] = "starttls",
        verify: ssl.SSLContext | None = None,
    ) -> None:
        if tls not in _PORTS:
            raise ValueError(f"tls is {tls!r}. Choose from: {', '.join(_PORTS)}.")
        if login and tls == "none":
            raise ValueError("With tls='none' the password would travel in the clear. Use 'starttls'.")
        if login and not "".join(login).isascii():
            raise ValueError("smtplib can only log in with an ASCII name and password.")
        self._from = sender
        self._sender = parseaddr(sender)[1]
        if not sender.isprintable() or not _ADDRESS.fullmatch(self._sender):
            raise ValueError(f"sender is {sender!r}. Write it as 'Billing <billing@example.com>'.")
        self._domain = self._sender.partition("@")[2]
        self._host, self._port = host, port or _PORTS[tls]
        self._login, self._tls = login, tls
        self._verify = None if tls == "none" else verify or ssl.create_default_context()

    def send(
        self, name: str = "send_email", *, timeout: Duration = WAIT_AFTER_DOT, **contract: Any
    ) -> cf.Tool:
        """An irreversible tool that sends one plain-text message. Further keywords go to `cf.tool`."""

        def send(op: cf.Operation, notice: Notice, to: Recipients, subject: Subject, body: str) -> Sent:
            """Send a plain-text e-mail, once for each notice. It can't be recalled."""
            return self._send(op, list(dict.fromkeys(to)), subject, body, seconds(timeout))

        defaults: dict[str, Any] = {"effect": "irreversible", "identity": ["notice"]}
        return cf.tool(name=name, timeout=timeout, **(defaults | contract))(send)

    def _send(self, op: cf.Operation, to: list[str], subject: str, body: str, timeout: float) -> Sent:
        message_id = f"<{op.key}@{self._domain}>"
        content = self._compose(message_id, to, subject, body)
        with contextlib.ExitStack() as stack:
            try:
                server = self._connect(min(timeout, WAIT_PER_COMMAND))
                stack.callback(server.close)
                refused = self._until_dot(server, to, content)
            except smtplib.SMTPResponseException as error:
                raise _refusal(error.smtp_code, error.smtp_error) from error
            except (smtplib.SMTPNotSupportedError, ssl.SSLCertVerificationError) as error:
                raise cf.Rejected(f"Nothing was sent to {self._host}: {quoted(error)}") from error
            except OSError as error:
                raise cf.NotExecuted(f"The message was never completed: {quoted(error)}") from error
            if datetime.now(UTC) >= op.deadline:
                raise cf.NotExecuted("The server was too slow, so the message was never completed.")

            # From here on the server may have the message, so any error is an unknown outcome.
            if server.sock:
                server.sock.settimeout(timeout)
            server.send(b".\r\n")
            code, reply = server.getreply()
            with contextlib.suppress(OSError):
                server.putcmd("QUIT")
        # A server that is shutting down sends 421 unasked, so that is no verdict on the message.
        if 400 <= code < 600 and code != 421:
            raise _refusal(code, reply)
        if not 200 <= code < 300:
            raise smtplib.SMTPDataError(code, reply)
        accepted = [address for address in to if address not in refused]
        sent = Sent(id=message_id, accepted=accepted, refused=refused, reply=quoted(reply))
        if refused:
            raise cf.PartlyExecuted(
                f"Sent to {len(accepted)}, but refused for {', '.join(refused)}.", result=sent
            )
        return sent

    def _compose(self, message_id: str, to: list[str], subject: str, body: str) -> bytes:
        message = EmailMessage(policy=SMTP)
        try:
            message["From"], message["To"], message["Subject"] = self._from, ", ".join(to), subject
            message["Date"] = format_datetime(datetime.now(UTC))
            message.set_content(body, cte="quoted-printable")
            # Written directly, since folding would break a long id over two lines.
            return f"Message-ID: {message_id}\r\n".encode() + message.as_bytes()
        except ValueError as error:
            raise cf.Rejected(f"The message can't be written as e-mail: {quoted(error)}") from error

    def _connect(self, timeout: float) -> smtplib.SMTP:
        address = self._host, self._port, self._domain
        if self._tls == "implicit":
            return smtplib.SMTP_SSL(*address, timeout=timeout, context=self._verify)
        return smtplib.SMTP(*address, timeout=timeout)

    def _until_dot(self, server: smtplib.SMTP, to: list[str], content: bytes) -> dict[str, str]:
        """Send all but the final dot, and return the recipients that were refused."""
        if self._tls == "starttls":
            server.starttls(context=self._verify)
        server.ehlo_or_helo_if_needed()
        if self._login:
            server.login(*self._login)
        code, reply = server.mail(self._sender)
        if code != 250:
            raise _refusal(code, reply)
        answers = {address: server.rcpt(address) for address in to}
        refused = {address: answer for address, answer in answers.items() if not 200 <= answer[0] < 300}
        if len(refused) == len(to):
            # The lowest code, so that one temporary refusal is enough to try again.
            raise _refusal(*min(refused.values()))
        code, reply = server.docmd("DATA")
        if code != 354:
            raise _refusal(code, reply)
        server.send(re.sub(rb"(?m)^\.", b"..", content.removesuffix(b"\r\n")) + b"\r\n")
        return {address: f"{code} {quoted(reply)}" for address, (code, reply) in refused.items()}


def _refusal(code: int, reply: bytes | str) -> Exception:
    reason = f"The mail server said {code} {quoted(reply)}"
    return cf.Rejected(reason) if code >= 500 else cf.NotExecuted(reason)
