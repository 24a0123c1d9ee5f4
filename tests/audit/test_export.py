"""A signed export, and every way of changing it."""

import asyncio
import copy
import json
import re
import shlex
import string
import uuid
from types import SimpleNamespace

import pytest
from pydantic import SecretStr

import counterfoil as cf
from counterfoil.cli import main
from counterfoil.model import limits
from counterfoil.model.signing import new_key, public_key
from counterfoil.views.export import NotGenuine, signed, verified
from tests.support.serving import ROOT, Deployment, until

SECRET = "open-sesame"
ADA, AUDITOR = new_key(), new_key()


@cf.tool(effect="irreversible", identity=["invoice"], resolve_within=0)
async def wire(op, invoice: str, pin: SecretStr, rate: float) -> dict:
    raise ConnectionError(f"lost after sending {pin.get_secret_value()}")


RUNTIME = cf.Runtime([wire], policy=cf.Policy(approvers=[cf.Approver(name="ada", keys=[public_key(ADA)])]))


@pytest.fixture(scope="module")
def exported(temporal_server, tmp_path_factory):
    name = uuid.uuid4().hex

    async def run():
        deployment = await Deployment.on(temporal_server.address, name, tmp_path_factory.mktemp("export"))
        try:
            client = await deployment.serve(RUNTIME)
            args = {"invoice": "Zoë-1", "pin": SECRET, "rate": 0.1}
            tx = await client.submit({"intent": name, "steps": [{"id": "pay", "tool": "wire", "args": args}]})
            await client.approve(
                (await until(tx, "awaiting_approval")).gates[0].id, by="ada", signing_key=ADA
            )
            (case,) = (await until(tx, "needs_review")).cases
            await client.resolve(
                case.id, "executed", by="ada", note=f"the bank saw {SECRET}", signing_key=ADA
            )
            await until(tx, "committed")
            await client.evidence(
                case.key, outcome="executed", result={"id": "w_1", "pin": SECRET}, source="bank"
            )
            whole, journal = await client.export(name, signing_key=AUDITOR), await tx.journal()
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(limits, "PAGE_BYTES", 1500)
                paged = await client.export(name, signing_key=AUDITOR)
            return SimpleNamespace(file=whole, paged=paged, journal=journal)
        finally:
            await deployment.close()

    return asyncio.run(run())


def check(file, key=AUDITOR):
    return verified(file if isinstance(file, bytes) else json.dumps(file).encode(), public_key(key))


def test_an_export_holds_receipts_evidence_decisions_and_the_whole_journal(exported):
    record = check(exported.file)
    assert record["transaction"]["status"] == "committed"
    assert [(each["tool"], each["current_state"]) for each in record["receipts"]] == [("wire", "COMMITTED")]
    assert [(each["source"], each["result"]["id"]) for each in record["evidence"]] == [
        ("evidence:bank", "w_1")
    ]
    assert [each["kind"] for each in record["journal"]] == [each.kind for each in exported.journal]
    approval, resolution = record["decisions"]
    assert (approval["subject"], approval["by"]) == (record["gates"][0]["id"], "ada")
    assert record["gates"][0]["steps"][0]["args"]["invoice"] == "Zoë-1"
    assert approval["message"]["signature"] and approval["public_key"] == public_key(ADA)
    assert (resolution["subject"], resolution["choice"]) == (record["cases"][0]["id"], "executed")


def test_an_export_masks_secrets_even_inside_a_signed_decision(exported):
    assert "sesame" not in json.dumps(exported.file)
    resolution = exported.file["record"]["decisions"][1]
    assert (resolution["message"]["note"], resolution["public_key"]) == ("the bank saw **********", None)


def test_an_export_read_in_pages_is_the_same(exported):
    assert check(exported.paged) | {"exported_at": None} == check(exported.file) | {"exported_at": None}


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for name, each in inner:
        yield (*path, name)
        yield from places(each, (*path, name))


def test_changing_removing_or_adding_any_part_of_an_export_fails(exported):
    every = [*places(exported.file)]
    assert len(every) > 200
    for *path, name in every:
        for how in ("change", "remove", "add"):
            holder = changed = copy.deepcopy(exported.file)
            for step in path:
                holder = holder[step]
            if how == "change":
                holder[name] = holder[name] + "." if isinstance(holder[name], str) else 7
                holder[name] = 8 if changed == exported.file else holder[name]
            elif how == "remove":
                del holder[name]
            else:
                holder.append(None) if isinstance(holder, list) else holder.update(extra=None)
            with pytest.raises(NotGenuine):
                check(changed)


def test_tampering_that_a_json_parser_would_hide_fails(exported):
    text, signature = json.dumps(exported.file), exported.file["signature"]
    letters = string.ascii_uppercase + string.ascii_lowercase + string.digits + "+/"
    respelled = f"{signature[:-3]}{letters[letters.index(signature[-3]) + 1]}=="
    for changed in (
        text.replace('"status": "committed"', '"status": "rejected", "status": "committed"'),
        text.replace('"rate": 0.1', '"rate": 0.100000000000000001'),
        text.replace(signature, respelled),
        text + "{}",
        text[:-1],
        "[" * 100_000,
        "",
    ):
        assert changed != text
        with pytest.raises(NotGenuine):
            check(changed.encode())


def test_an_export_signed_again_by_another_key_fails(exported):
    with pytest.raises(NotGenuine, match="another key"):
        check(signed(exported.file["record"], new_key()))


def test_the_exporter_cannot_move_an_approvers_signature_to_another_decision(exported):
    for part in ({"subject": "gate_other"}, {"by": "bob"}, {"choice": "deny"}, {"verb": "deny"}):
        record = copy.deepcopy(exported.file["record"])
        record["decisions"][0] |= part
        with pytest.raises(NotGenuine, match="doesn't fit"):
            check(signed(record, AUDITOR))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_export_saved_by_an_editor_still_verifies_with_no_server(exported, encoding, tmp_path, capsys):
    file, key = tmp_path / "export.json", tmp_path / "auditor.pub"
    text = json.dumps(exported.file, indent=4, ensure_ascii=False, sort_keys=True)
    file.write_text(text + "\n\n", encoding, newline="\r\n")
    key.write_text(public_key(AUDITOR) + "\n", encoding, newline="\r\n")
    assert main(["verify", str(file), "--public-key", str(key)]) == 0
    assert f"approve by ada, signed with {public_key(ADA)}" in capsys.readouterr().out


def test_verify_tells_a_forgery_from_bad_input(exported, tmp_path, capsys):
    file = tmp_path / "export.json"
    file.write_text(json.dumps(exported.file))
    for path, key, code, said in (
        (file, public_key(ADA), 1, "NOT VERIFIED"),
        (file, AUDITOR, 2, "not a public key"),
        (tmp_path / "absent.json", public_key(AUDITOR), 2, "can't be read"),
        (tmp_path, public_key(AUDITOR), 2, "can't be read"),
    ):
        assert main(["verify", str(path), "--public-key", key]) == code
        printed = "".join(capsys.readouterr())
        assert said in printed and AUDITOR not in printed


async def test_the_commands_of_the_audit_manual_work(deployment, reference, cli, name, tmp_path, monkeypatch):
    client = await deployment.serve(reference)
    await client.call("charge", {"invoice": "A", "customer": "42", "cents": 1}, intent=name, wait=120)
    monkeypatch.chdir(tmp_path)
    manual, public, said = (ROOT / "docs/audit.md").read_text(), "", []
    for line in re.findall(r"^counterfoil (.*)$", manual, re.MULTILINE):
        words = shlex.split(
            line.replace("upgrade-acct-42", name).replace("ed25519:...", public), comments=True
        )
        code, printed = await cli(*words)
        assert code == 0, printed
        public = next(iter(re.findall(r"ed25519:[\w+/=]+", printed)), public)
        said.append(printed)
    assert said[-1].startswith(f"Verified: {name!r} was committed")
    hook = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    assert hook in (ROOT / "activities/billing.py").read_text()

    before = (tmp_path / "record.json").read_text()
    code, printed = await cli("export", name, "--signing-key", "auditor.key", "--out", "record.json")
    assert code == 2 and "File exists" in printed and (tmp_path / "record.json").read_text() == before
    code, printed = await cli("export", "no-such-intent", "--signing-key", "auditor.key")
    assert code == 2 and "There is no transaction" in printed
    assert json.loads((await cli("export", name, "--signing-key", "auditor.key"))[1])["signer"] == public
