import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from counterfoil.sandbox import Sandbox, SandboxError


@pytest.fixture(scope="module")
def running():
    with Sandbox() as sandbox, httpx.Client(base_url=sandbox.url, trust_env=False, timeout=60) as http:
        yield sandbox, http


@pytest.fixture
def box(running):
    running[0].reset()
    return running[0]


@pytest.fixture
def http(running):
    return running[1]


@pytest.fixture
def post(box, http):
    return lambda action, key="k", **body: http.post(
        f"/{action}", json=body, headers={"Idempotency-Key": key}
    )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_repeated_key_charges_twice_by_default(box, post, http):
    ids = [post("charges", cents=5).json()["id"] for _ in range(2)]
    post("charges", key="other")
    assert len(set(ids)) == 2
    assert [r["id"] for r in http.get("/charges?key=k").json()] == ids
    assert [r["id"] for r in box.live("charges", cents=5)] == ids


def test_deduplication_holds_under_concurrency_and_refuses_another_payload(box, post):
    box.configure("charges", dedupes_for=3600)
    with ThreadPoolExecutor(20) as pool:
        ids = set(pool.map(lambda _: post("charges", cents=5).json()["id"], range(20)))
    assert post("charges", cents=6).status_code == 422
    assert [r["id"] for r in box.records()] == list(ids)


def test_a_key_is_forgotten_after_its_lifetime(box, post):
    box.configure("charges", dedupes_for=0.05)
    first = post("charges").json()["id"]
    eventually(lambda: post("charges").json()["id"] != first)


def test_a_repeated_undo_is_recorded_twice(box, post):
    charge = post("charges").json()["id"]
    post("refunds", of=charge)
    post("refunds", of=charge)
    assert [(r["action"], r["status"]) for r in box.records()] == [
        ("charges", "undone"),
        ("refunds", "live"),
        ("refunds", "live"),
    ]
    assert box.live() == []
    assert len(box.live("refunds", of=charge)) == 2


def test_a_plan_replaces_the_last_of_its_account_and_can_show_late(box, post, http):
    assert http.get("/plans/42").json()["plan"] == "free"
    for account, plan in (("42", "pro"), ("7", "pro"), ("42", "basic")):
        post("plans", account=account, plan=plan)
    assert post("plans", plan="pro").status_code == 400
    assert [(r["status"], r["key"]) for r in box.records()] == [("replaced", None), *[("live", None)] * 2]
    box.fault("plans", "lookup_lag", seconds=3600)
    assert [http.get("/plans/42").json()["plan"] for _ in range(2)] == ["free", "basic"]


def test_an_undo_of_the_wrong_thing_changes_nothing(box, post):
    entry = post("entries").json()["id"]
    assert [post("refunds", of=of).status_code for of in (entry, "ch_9", None, [])] == [400] * 4
    assert [r["status"] for r in box.records()] == ["live"]


def test_a_captured_hold_is_refunded_and_not_voided(box, post):
    hold = post("holds").json()["id"]
    capture = post("captures", of=hold).json()["id"]
    assert post("voids", of=hold).status_code == 402
    assert [r["id"] for r in box.live()] == [capture]
    post("refunds", of=capture)
    assert box.live() == []


def test_a_lapsed_or_voided_hold_cannot_be_captured(box, post):
    voided = post("holds").json()["id"]
    post("voids", of=voided)
    box.configure("holds", lapses_after=0)
    lapsed = post("holds").json()["id"]
    assert "undone" in post("captures", of=voided).json()["error"]
    assert "lapsed" in post("captures", of=lapsed).json()["error"]
    assert box.records("captures") == []


@pytest.mark.parametrize(("outcome", "status"), [("executed", "live"), ("rejected", "rejected")])
def test_a_transfer_is_pending_until_settled(box, post, http, outcome, status):
    transfer = post("transfers").json()
    assert (transfer["status"], box.live()) == ("pending", [])
    box.settle(transfer["id"], outcome)
    assert http.get(f"/transfers/{transfer['id']}").json()["status"] == status


def test_a_full_region_declines_and_another_accepts(box, post):
    box.configure("accounts", full=["eu"])
    assert post("accounts", region="eu").json() == {"error": "eu is full"}
    post("accounts", region="us")
    assert [r["region"] for r in box.live()] == ["us"]


def test_a_fax_keeps_no_key_and_has_no_lookup(box, post, http):
    fax = post("faxes").json()
    assert fax["key"] is None
    assert [http.get(path).status_code for path in ("/faxes?key=k", f"/faxes/{fax['id']}")] == [405, 405]


def test_the_directory_knows_aliases(box, http):
    names = ["ABC", "abc  Supplies", "vendor-481", "42", "Acme Corp", "nobody"]
    found = [http.get(f"/parties/{name}").json().get("id") for name in names]
    assert found == ["vendor-481"] * 3 + ["customer-42"] * 2 + [None]


@pytest.mark.parametrize(
    ("kind", "status", "effects"),
    [
        ("lose_request", None, 0),
        ("lose_response", None, 1),
        ("land_late", None, 1),
        ("slow", 201, 1),
        ("error_before", 500, 0),
        ("error_after", 500, 1),
        ("rate_limit", 429, 0),
        ("decline", 402, 0),
    ],
)
def test_a_fault_spoils_one_request(box, post, kind, status, effects):
    box.fault("charges", kind, seconds=0.01)
    try:
        seen = post("charges").status_code
    except httpx.RemoteProtocolError:
        seen = None
    assert (seen, len(box.records())) == (status, effects)
    assert post("charges").status_code == 201
    assert [r["fault"] for r in box.requests("charges")] == [kind, None]


def test_a_late_request_lands_after_the_client_gave_up(box, http):
    box.fault("charges", "land_late", seconds=0.3)
    with pytest.raises(httpx.TransportError):
        http.post("/charges", json={}, timeout=httpx.Timeout(60, read=0.01))
    eventually(box.records)
    assert box.records()[0]["at"] - box.requests()[0]["at"] >= 0.29


def test_a_request_in_flight_does_not_land_after_a_reset(box, post):
    box.fault("charges", "land_late", seconds=0.3)
    with ThreadPoolExecutor(1) as pool:
        sent = pool.submit(post, "charges")
        eventually(box.requests)
        box.reset()
        assert isinstance(sent.exception(), httpx.RemoteProtocolError)
    assert box.records() == []


def test_faults_play_in_order_on_requests_that_match(box, post):
    box.fault("charges", "rate_limit", times=2, match={"invoice": "B"})
    box.fault("charges", "decline", times=None, match={"invoice": "B"})
    assert post("entries", invoice="B").status_code == 201
    assert [post("charges", invoice=i).status_code for i in "ABBBBA"] == [201, 429, 429, 402, 402, 201]
    box.clear_faults()
    assert post("charges", invoice="B").status_code == 201


def test_wrong_data_is_what_gets_stored(box, post):
    box.fault("accounts", "wrong_data", store={"tier": "free"})
    post("accounts", tier="pro")
    assert [r["tier"] for r in box.live()] == ["free"]


def test_a_lookup_can_be_down_or_lag(box, post, http):
    box.fault("charges", "lookup_down")
    box.fault("charges", "lookup_lag", seconds=3600)
    charge = post("charges").json()
    assert http.get("/charges?key=k").status_code == 503
    assert http.get("/charges?key=k").json() == []
    assert http.get("/charges?key=k").json() == [charge]


def test_a_seed_repeats_its_faults(box, post):
    def run(seed):
        box.reset()
        box.random_faults(rate=0.5, seed=seed, kinds=["error_before", "decline"])
        return [post("charges").status_code for _ in range(30)]

    first = run(1)
    assert set(first) == {201, 402, 500}
    assert first == run(1) != run(2)


@pytest.mark.parametrize(
    ("instruct", "says"),
    [
        (lambda box: box.fault("charge", "decline"), "Use one of: charges"),
        (lambda box: box.fault("charges", "explode"), "lose_response"),
        (lambda box: box.fault("charges", "slow", seconds=-1), "zero or more"),
        (lambda box: box.fault("charges", "slow", times=0), "at least 1"),
        (lambda box: box.fault("orders", "slow"), "only read"),
        (lambda box: box.configure("faxes", dedupes_for=1), "no key"),
        (lambda box: box.configure("accounts", full="eu"), "list"),
        (lambda box: box.live("charge"), "Use one of: charges"),
        (lambda box: box.requests("charge"), "Use one of: charges"),
        (lambda box: box.settle("tr_1"), "no record"),
    ],
)
def test_a_mistaken_instruction_is_refused_with_the_reason(box, instruct, says):
    with pytest.raises(SandboxError, match=says):
        instruct(box)


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff", b'{"status": "undone"}'])
def test_a_malformed_body_makes_no_record(box, http, body):
    assert http.post("/charges", content=body).status_code == 400
    assert box.records() == []


def test_an_attached_handle_shares_the_records_and_leaves_the_process_running(box, post):
    post("charges")
    with Sandbox(box.url) as attached:
        assert len(attached.records()) == 1
    assert len(box.records()) == 1


def test_a_taken_port_is_explained(box, capfd):
    with pytest.raises(SandboxError), Sandbox(port=httpx.URL(box.url).port):
        pass
    assert "Choose another --port" in capfd.readouterr().err


def test_the_process_dies_with_a_killed_parent():
    code = "from counterfoil.sandbox import Sandbox\nwith Sandbox() as s: print(s.url, flush=True); input()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as parent:
        assert Sandbox(parent.stdout.readline().strip()).records() == []
        parent.kill()
        # The sandbox inherited this pipe, which therefore ends only once it has exited too.
        assert parent.communicate(timeout=60)[1] == ""
