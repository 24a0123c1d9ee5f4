"""The ways in which an exception spells a secret, none of which may reach a log."""

import json
import logging
from urllib.parse import quote

import httpx
import pytest
from pydantic import SecretStr

import counterfoil as cf
from counterfoil.model import limits
from counterfoil.telemetry.logs import fields_of

SECRET = 'sesame/é \\ "open"\n@sesame'
ECHOES = {
    "plain": ValueError,
    "repr": KeyError,
    "bytes": lambda secret: ValueError(secret.encode()),
    "json": lambda secret: ValueError(json.dumps({"pin": secret})),
    "query": lambda secret: ValueError(httpx.URL("https://bank.example", params={"pin": secret})),
    "path": lambda secret: ValueError(quote(secret)),
    "cut short": lambda secret: ValueError("x" * (limits.NOTE_CHARS - 25) + secret),
}


@pytest.mark.parametrize("echo", ECHOES)
def test_an_echoed_secret_is_masked_in_the_log(echo, cf_harness, caplog):
    @cf.tool(effect="read_only", attempts=1)
    async def check(op, pin: SecretStr) -> None:
        raise ECHOES[echo](pin.get_secret_value())

    caplog.set_level(logging.DEBUG, "counterfoil")
    step = {"id": "check", "tool": "check", "args": {"pin": SECRET}}
    cf_harness(cf.Runtime([check])).run({"intent": "echo", "steps": [step]})
    assert "**********" in caplog.text
    assert "sesame" not in caplog.text


def test_a_logged_exception_is_exported_without_its_message(caplog):
    try:
        raise ValueError(SECRET)
    except ValueError:
        logging.getLogger("counterfoil").exception("A request failed")
    fields = fields_of(caplog.records[0])
    assert fields["exception.type"] == "ValueError" and "raise ValueError" in fields["exception.stacktrace"]
    assert "sesame" not in str(fields)
