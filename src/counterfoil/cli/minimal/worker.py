"""One tool and its contract. The folder `charges` stands in for a payment provider: call yours instead."""

import json
from pathlib import Path
from uuid import uuid4

import counterfoil as cf


@cf.tool(effect="compensatable", identity=["invoice"])  # One charge for each invoice, ever.
def charge(op: cf.Operation[Path], invoice: str, cents: int) -> dict:
    """Charge a customer's card for an invoice."""
    made = {"id": f"ch_{uuid4().hex[:8]}", "invoice": invoice, "cents": cents, "key": op.key}
    op.deps.mkdir(exist_ok=True)
    (op.deps / f"{made['id']}.json").write_text(json.dumps(made))
    return made


# Asked when an answer is lost. Give the most seconds that your provider can take to show a charge:
# with too few, a late charge is taken for none, and is made again.
@charge.lookup(visible_within=60)
def find_charge(op: cf.Operation[Path]) -> list[dict]:
    every = [json.loads(file.read_text()) for file in op.deps.glob("*.json")]
    return [each for each in every if each["key"] == op.key]


# Run to undo a charge. If undoing leaves a trace, say what in `residue`, and a person approves each charge.
@charge.compensation(residue=None)
def refund(op: cf.Operation[Path], result: dict) -> None:
    (op.deps / f"{result['id']}.json").unlink()


# Every function gets `deps` as `op.deps`. It is the place for your provider's client.
runtime = cf.Runtime(tools=[charge], deps=Path(__file__).with_name("charges"))
