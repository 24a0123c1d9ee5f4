"""Verbs by which a person decides: `approve`, `send-back`, `deny`, `resolve` and `undo`."""

import sys
from contextlib import suppress

from counterfoil.cli import amendments
from counterfoil.cli.common import FAILED, REFUSED, Options, answer, confirmed, print_json, say, with_client
from counterfoil.cli.keys import signing_key
from counterfoil.cli.planfile import json_option
from counterfoil.cli.signals import print_signal
from counterfoil.cli.views import gates, previews, reports
from counterfoil.cli.views.progress import follow
from counterfoil.cli.views.screen import output, show
from counterfoil.client.client import Client
from counterfoil.model.errors import Refused, Unavailable
from counterfoil.model.protocol.verbs import GetAwaited
from counterfoil.model.reports import Decided, Gate, GatedStep, Report
from counterfoil.model.values import Message

# How often a refusal that nobody is watching is bound to a fresh preview, before it goes without one.
PREVIEWS = 3


def approve(options: Options) -> None:
    key, given = signing_key(options), amendments.split(options.arg)
    if options.step is not None and not given:
        message = "--step names the step to amend, and an approval is of all the gate's steps."
        raise Refused("invalid_args", message, "Add --arg NAME=VALUE, or leave --step out.", field="step")
    old: GatedStep | None = None
    schema: Message = {}
    if given and not (options.print_signal and options.intent):
        old, schema = with_client(options, lambda client: _to_amend(client, options))
    args = amendments.arguments(given, schema, old.args if old else {}) or None
    if options.print_signal:
        print_signal(options, "approve", {"gate": options.id, "args": args, "step": options.step}, key)
        return

    async def send(client: Client) -> tuple[Decided, Gate | None]:
        person = {"by": options.by, "note": options.note, "signing_key": key}
        try:
            decided = await client.approve(options.id, args=args, step=options.step, **person)
        except Refused as refused:
            refused.remedy = refused.remedy.replace("as `step`", "with --step")
            raise
        # It has taken effect, so a failure to read mustn't pass for a failure to decide.
        with suppress(Unavailable):
            asked_of = await _gate(client, options.id) if args else None
            is_amended = asked_of and asked_of.decision and asked_of.decision.choice == "amend"
            if asked_of and asked_of.replaced_by and is_amended:
                return decided, await _gate(client, asked_of.replaced_by)
            return decided, asked_of
        return decided, None

    decided, after = with_client(options, send)
    if options.json:
        print_json(decided)
    else:
        amendment = gates.amended(old, args or {}, after, options.id) if old else []
        show([*amendment, *gates.approved(decided, options.id)])


async def _to_amend(client: Client, options: Options) -> tuple[GatedStep | None, Message]:
    """The step as the gate shows it, and its tool's schema."""
    step = amendments.step_of(await _gate(client, options.id), options.step)
    tools = await client.tools(every=True)
    return step, next((each.args_schema for each in tools if step and each.name == step.tool), {})


def refuse(options: Options) -> int:
    """`deny` and `send-back`. A script's goes ahead whatever it undoes, as it has nobody to ask."""
    key, denying = signing_key(options), options.verb == "deny"
    if options.print_signal:
        print_signal(
            options, "deny" if denying else "send_back", {"gate": options.id, "preview": options.preview}, key
        )
        return 0
    may_ask = not (options.yes or options.preview) and _is_at_a_terminal()

    def send(preview: str | None) -> int:
        given = {"by": options.by, "note": options.note, "signing_key": key, "preview": preview}
        decided = with_client(
            options, lambda client: (client.deny if denying else client.send_back)(options.id, **given)
        )
        answer(options, decided, _now("Denied" if denying else "Sent back", decided))
        return 0

    for tries_left in reversed(range(PREVIEWS)):
        gate = _gate_if_answered(options)
        if gate and gate.decision:
            # The worker's refusal says who decided it.
            break
        preview = gate.preview if gate else None
        if not (gate and preview):
            say("No worker can say what this would undo. It may be all that the transaction has done.")
        elif denying or gate.send_back_undoes:
            doing = "Denying it" if denying else "Sending it back"
            show([*gates.turning_back(gate, doing), ""], stderr=options.json or may_ask)
        undoes = not (gate and preview) or (gate.denial_undoes and (denying or gate.send_back_undoes))
        if may_ask and undoes and not confirmed():
            message = "It was not confirmed, and the gate is as it was."
            raise Refused("prohibited", message, "To go ahead without being asked, add --yes.")
        try:
            return send(options.preview or preview)
        except Refused as refused:
            # A worker of an older release doesn't know a decision that has a preview.
            is_stale = refused.field == "preview" or "There is no request 'deny." in refused.message
            if options.preview or not is_stale or (may_ask and not tries_left):
                raise
            say(refused.message)
    return send(options.preview)


def _gate_if_answered(options: Options) -> Gate | None:
    """Temporal holds a decision for the next worker, so the want of one mustn't stop it."""

    async def read(client: Client) -> Gate | None:
        with suppress(Unavailable):
            return await _gate(client, options.id)
        return None

    return with_client(options, read)


async def _gate(client: Client, name: str) -> Gate:
    found = (await client._sender.ask(GetAwaited(kind="gate", name=name))).item
    assert isinstance(found, Gate)
    return found


def resolve(options: Options) -> None:
    key, result = signing_key(options), json_option("--result", options.result)
    if options.print_signal:
        print_signal(options, "resolve", {"case": options.id, "as": options.choice, "result": result}, key)
        return
    given = {"by": options.by, "note": options.note, "signing_key": key, "result": result}
    decided = with_client(options, lambda client: client.resolve(options.id, options.choice, **given))
    answer(options, decided, _now(f"Resolved as {options.choice}", decided))


def _now(done: str, decided: Decided) -> str:
    return f"{done}. {decided.intent} is now {decided.status}."


def undo(options: Options) -> int:
    key = signing_key(options)
    scope = {"step": options.step, "only": options.only}
    preview = with_client(options, lambda client: client.preview_undo(options.intent, **scope))
    show([*previews.undo(preview), ""], stderr=options.json)
    if options.preview not in (None, preview.id):
        message = "It has changed since that preview, or that preview is of something else."
        raise Refused("conflict", message, "Read this one, and confirm it.", field="preview")
    # With nothing to run there is nothing to confirm, and the worker's refusal says why.
    if preview.compensations and not (options.yes or confirmed()):
        if options.json:
            print_json(preview)
        say("Nothing was undone. To go ahead without being asked, add --yes.")
        return REFUSED

    async def send(client: Client) -> Report:
        try:
            tx = await client.undo(
                options.intent, by=options.by, note=options.note, signing_key=key, preview=preview
            )
        except Refused as refused:
            if refused.field == "preview":
                fresh = await client.preview_undo(options.intent, **scope)
                show([*previews.undo(fresh), ""], stderr=options.json)
            raise
        return await follow(tx, client.tenant)

    report = with_client(options, send)
    output(options, report, reports.report)
    undone = {each.operation_id for each in report.receipts if each.current_state == "COMPENSATED"}
    return 0 if all(each.undoes in undone for each in preview.compensations) else FAILED


def _is_at_a_terminal() -> bool:
    # Python has None for a stream that a script has closed.
    return all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
