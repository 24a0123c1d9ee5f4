"""What must follow from each thing in an office's ledger, judged by what the tools are sent."""

import itertools

import pytest

import counterfoil as cf
from tests.released.office import SECRET
from tests.released.office_ledger import (
    CREDIT,
    DANA,
    FAY,
    FORGOTTEN,
    OLD_CREDIT,
    SAM,
    at_gate,
    book,
    call,
    greet_in_scope,
    pay,
    post,
    set_plan,
)
from tests.support.serving import until


class CarryingOn:
    """The checks run in this order, on one worker, since starting one costs more than any of them."""

    def __init__(self, client, office, reports, sent_before, unique):
        self._client, self._office, self._were, self._seen = client, office, reports, sent_before
        self._intents = (f"{unique}-{number}" for number in itertools.count())

    async def check_all(self):
        for name, check in vars(CarryingOn).items():
            if name.startswith("then_"):
                await check(self)
                assert self._sent() == [], name

    async def then_the_recall_finishes(self):
        [running] = [each for each in (await self._client.recalls()).recalls if not each.ended]
        await self._client.resume("unbook", by="dana")
        report = await (await self._client.get_recall(running.id)).result(60)
        assert (report.status, len(report.undone)) == ("completed", 2)
        assert self._sent() == [("unbook", "R3")]

    async def then_find_finds(self):
        async def found(text=None, **filters):
            return sorted(each.intent for each in (await self._client.find(text, **filters)).operations)

        assert await found("acme") == ["setter-1", "setter-2", "setter-3"]
        assert await found(labels={"prompt": "v1"}) == await found("L1") == ["labelled"]
        assert await found(agent="rogue") == ["held"]
        assert await found(tool="pay", min_amount=50) == ["half-approved", "summed"]
        assert (
            await found("sue") == await found(self._receipt("encrypted").provider_reference) == ["encrypted"]
        )
        assert await found(FORGOTTEN) == await found("pat") == await found(SECRET) == []

    async def then_the_second_approval_sends_once(self):
        [gate] = self._were["half-approved"].gates
        with pytest.raises(cf.Refused) as refused:
            await self._client.approve(gate.id, **DANA)
        assert (refused.value.code, self._sent()) == ("conflict", [])
        await self._client.approve(gate.id, **FAY)
        assert (await self._ends("half-approved")).receipts[0].approvers == ["dana", "fay"]
        assert self._office.sent[-1][2] == self._receipt("half-approved").key
        assert self._sent() == [("pay", "A3 20000")]

    async def then_a_rule_adds_to_each_customers_sum(self):
        await self._call(pay("N1", "nat", 6000))
        tx, gate = await at_gate(self._client, next(self._intents), pay("N2", "sid", 6000))
        await self._client.deny(gate, **DANA)
        await until(tx, "rejected")
        assert self._sent() == [("pay", "N1 6000")]

    async def then_the_amended_request_gets_the_amended_receipt(self):
        receipt = await self._call(post("A1"))
        assert (receipt.replayed, receipt.args["text"]) == (True, "Goodbye")

    async def then_what_was_sent_back_meets_a_gate_with_the_note(self):
        tx, gate = await at_gate(self._client, next(self._intents), post("A2"))
        assert "To whom?" in str((await tx.report()).gates[0].earlier_denials)
        await self._client.approve(gate, **SAM)
        await until(tx, "committed")
        assert self._sent() == [("post", "A2 Hello")]

    async def then_a_series_cites_on(self):
        first, last = (self._receipt(each).operation_id for each in ("credit-1", "credit-2"))
        assert (await self._call(CREDIT)).replays == (await self._call(CREDIT, another=first)).replays == last
        assert self._sent() == []
        await self._call(CREDIT, another=last)
        assert self._sent() == [("credit", "7")]

    async def then_a_group_shares_its_identity(self):
        await self._conflicts(("to_voucher", {"order": "8"}))

    async def then_a_setter_is_undone_to_its_value_before(self):
        assert (await self._call(set_plan("acme", "pro"))).replayed
        assert (await self._client.preview_undo("setter-1")).cannot
        await self._client.undo("setter-3", **DANA)
        await self._ends("setter-3", "compensated")
        assert self._sent() == [("set_plan", "acme basic")]

    async def then_what_was_erased_or_pruned_is_not_done_twice(self):
        for step in (pay("E1", FORGOTTEN), pay("P1", "pat"), post("P2"), OLD_CREDIT):
            receipt = await self._call(step)
            assert receipt.replayed and receipt.erased
        await self._conflicts(pay("E1", FORGOTTEN, 1))
        await self._conflicts(pay("P1", "pat", 1))
        assert self._sent() == []
        await self._call(OLD_CREDIT, another=self._receipt("pruned-credit-2").operation_id)
        assert self._sent() == [("credit", "1")]

    async def then_a_scope_gives_the_same_call_its_receipt(self):
        assert (await greet_in_scope(self._client, "Bo")).intent in self._were

    async def then_the_secret_is_decrypted_for_its_tool(self):
        assert (await self._call(pay("S1", "sue"))).replayed
        await self._client.approve(self._were["secret"].gates[0].id, **SAM)
        await self._ends("secret")
        assert self._sent() == [("enrol", f"M1 {SECRET}")]

    async def then_the_halt_holds_until_its_release(self):
        with pytest.raises(cf.Refused) as refused:
            await self._client.acting_as("rogue").call(*book("H2"), intent=next(self._intents))
        assert (refused.value.code, self._sent()) == ("not_allowed", [])
        await self._client.release("rogue", **DANA)
        await self._ends("held")
        assert self._sent() == [("post", "H1 Hello")]

    async def then_what_was_recalled_is_a_new_effect(self):
        await self._call(pay("R1", "rae"))
        assert self._sent() == [("pay", "R1 1050")]

    async def then_a_batch_undoes_only_what_it_did(self):
        await self._client.undo("batch", **DANA)
        await self._ends("batch", "compensated")
        assert self._sent() == [("unbook", "B1")]

    async def then_the_open_transaction_takes_calls_and_commits(self):
        tx = await self._client.get("still-open")
        again = await tx.call(*book("O2"), call_id="second", wait=60)
        assert again.operation_id in [each.operation_id for each in self._were["still-open"].receipts]
        await tx.call(*book("O1"), wait=60)
        assert (await tx.commit(60)).status == "committed"
        assert self._sent() == [("book", "O1")]

    def _sent(self):
        """Since this was last asked."""
        new, self._seen = self._office.sent[self._seen :], len(self._office.sent)
        return [each[:2] for each in new]

    def _receipt(self, intent):
        return self._were[intent].receipts[0]

    async def _call(self, step, **options):
        return await call(self._client, next(self._intents), step, **options)

    async def _conflicts(self, step):
        with pytest.raises(cf.Refused) as refused:
            await self._call(step)
        assert refused.value.code == "conflict"

    async def _ends(self, intent, status="committed"):
        return await until(await self._client.get(intent), status)
