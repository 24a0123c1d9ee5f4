"""The `cf_harness` fixture runs the real rules with no server, and under virtual time."""

from worker import charge, runtime


def test_a_lost_answer_charges_once(cf_harness, tmp_path):
    harness = cf_harness(runtime, deps=tmp_path)
    harness.fail("charge", "lose_response")

    receipt = harness.client.call(charge, {"invoice": "INV-1", "cents": 5000}, intent="pay", wait=300)

    assert (receipt.current_state, receipt.verification_method) == ("COMMITTED", "lookup")
    assert len(list(tmp_path.iterdir())) == 1
