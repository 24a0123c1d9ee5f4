"""`rejects=`, and what is said to someone who lacks it, or has a standing approval that can't apply."""

import httpx
import pytest

import counterfoil as cf
from counterfoil.model.errors import InDoubt


class NotFound(LookupError):
    pass


def after(earlier, how):
    error = NotFound("nobody")
    setattr(error, how, earlier)
    return error


def raising(error):
    def function(name: str, value: int = 0):
        raise error

    return function


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (NotFound("x"), "REJECTED"),
        (KeyError("x"), "RECONCILING"),
        (cf.Pending(), "RECONCILING"),
        (after(TimeoutError(), "__cause__"), "RECONCILING"),
        (after(httpx.RemoteProtocolError("no answer"), "__context__"), "RECONCILING"),
        (after(KeyError(), "__cause__"), "REJECTED"),
    ],
)
def test_only_a_listed_exception_means_that_nothing_happened(world, error, state, caplog):
    made = cf.tool(effect="irreversible", identity=["name"], rejects=[NotFound, cf.Pending])(raising(error))
    w = world(made)
    w.client.approve(w.client.call(made, {"name": "a"}, intent="it", stop_at_gate=True).gate, by="dana")
    receipt = w.client.call(made, {"name": "a"}, intent="it")
    assert (receipt.current_state, receipt.attempts) == (state, 1)
    assert ("`rejects=`" in caplog.text, 'invoking.py", line' in caplog.text) == (
        type(error) is KeyError,
        False,
    )


def test_it_refuses_a_setter_whose_resource_is_missing(world):
    made = cf.tool(effect="compensatable", sets=["name"], rejects=[NotFound])(raising(AssertionError()))
    made.current(visible_within=1)(raising(NotFound("nobody")))
    w = world(made)
    receipt = w.client.call(made, {"name": "a"}, intent="it", wait=0.1)
    assert (receipt.current_state, w.calls(made.name)) == ("REJECTED", [])
    assert "NotFound: nobody" in str(receipt)


def test_from_a_lookup_it_proves_nothing(world):
    contract = {"effect": "idempotent", "identity": ["name"], "residue": None, "rejects": [NotFound]}
    made = cf.tool(**contract)(raising(ConnectionError()))
    made.lookup(visible_within=1)(raising(NotFound()))
    receipt = world(made).client.call(made, {"name": "a"}, intent="it", wait=300)
    assert (receipt.observed_status, receipt.attempts) == ("unknown", 1)


@pytest.mark.parametrize(
    "kinds",
    [
        [InDoubt],
        [Exception],
        [OSError],
        [ConnectionResetError],
        [httpx.HTTPError],
        [httpx.ReadError],
        NotFound,
        ["NotFound"],
    ],
)
def test_what_could_be_a_lost_answer_or_is_no_list_of_classes_is_refused(kinds):
    with pytest.raises(cf.SetupError, match="rejects="):
        cf.Runtime([cf.tool(effect="read_only", rejects=kinds)(raising(NotFound()))])


@pytest.mark.parametrize("gate", [None, "plan"])
def test_a_standing_approval_that_can_never_apply_is_pointed_out(gate, caplog):
    made = cf.tool(effect="irreversible", identity=["name"], gate=gate, residue="read")(raising(NotFound()))
    cf.Runtime([made], policy=cf.Policy(standing=[cf.Standing(by="dana", tools=[made])]))
    assert ('gate="plan"' in caplog.text) == (gate is None)


def test_an_error_of_ours_is_logged_without_a_traceback(world, caplog):
    made = cf.tool(effect="idempotent", identity=["name"], residue=None, dedupes_for=60)(
        raising(InDoubt("no match"))
    )
    world(made).client.call(made, {"name": "a"}, intent="it", wait=0.1)
    assert "no match" in caplog.text and "Traceback" not in caplog.text
