"""A folder's ledger is in that folder, whatever a URL would make of its name."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url

from counterfoil.devserver import instance
from counterfoil.devserver.ledger import ledger_url
from counterfoil.ledger.ledger import Ledger, sqlite_url
from counterfoil.model.errors import SetupError

NAMES = ["feature%2Fpay", "what?now", "50% off? #1 é"]
WORKER = """
import counterfoil as cf
from counterfoil.devserver import embedded

@cf.tool(effect="read_only")
def look(op):
    pass

embedded.PORT = embedded.UI_PORT = 0
cf.Runtime([look]).main()
"""


def ledger_id(url):
    with closing(Ledger.open(url)) as ledger:
        return ledger.id


def as_released(home):
    """Leaves what 0.1.0 did, and gives its ledger's file."""
    home.mkdir(parents=True, exist_ok=True)
    (home / instance.RECORD).write_text(json.dumps({"pid": 1, "port": 7233, "ui_port": None}))
    file = Path(make_url(f"sqlite:///{home / 'ledger.db'}").database)
    return file, ledger_id(sqlite_url(file))


@pytest.mark.parametrize("name", NAMES)
def test_a_new_ledger_is_made_in_its_own_folder(tmp_path, name):
    ledger_id(ledger_url(home := tmp_path / name / ".counterfoil"))
    assert [each for each in tmp_path.rglob("*") if each.is_file()] == [home / "ledger.db"]


@pytest.mark.parametrize("name", NAMES)
def test_a_ledger_that_a_release_put_elsewhere_stays_in_use_until_it_is_moved(tmp_path, name, caplog):
    home = tmp_path / name / ".counterfoil"
    file, before = as_released(home)
    assert ledger_id(ledger_url(home)) == before
    if file != home / "ledger.db":
        assert str(file) in caplog.text and "move" in caplog.text
        file.rename(home / "ledger.db")
    assert ledger_id(ledger_url(home)) == before


def test_a_new_folder_never_takes_the_ledger_of_the_one_that_its_name_decodes_to(tmp_path):
    _, theirs = as_released(tmp_path / "what?one" / ".counterfoil")
    ledger_url(home := tmp_path / "what?two" / ".counterfoil")
    # A second worker, once the first has started the server and before it has opened the ledger.
    (home / instance.RECORD).write_text((tmp_path / "what?one/.counterfoil" / instance.RECORD).read_text())
    assert ledger_id(ledger_url(home)) != theirs


def test_a_path_pasted_into_a_url_makes_no_ledger_somewhere_else(tmp_path):
    (folder := tmp_path / "what?now").mkdir()
    with pytest.raises(SetupError, match="what%3Fnow"):
        Ledger.open(f"sqlite:///{folder}/ledger.db")
    assert list(tmp_path.rglob("*")) == [folder]


async def test_a_worker_keeps_its_ledger_in_the_folder_that_it_runs_in(tmp_path, deployment, temporal_cli):
    (folder := tmp_path / "projects" / "feature%2Fpay?").mkdir(parents=True)
    (folder / "worker.py").write_text(WORKER)
    own = {"TEMPORAL_ADDRESS": "", "COUNTERFOIL_LEDGER": "", "COUNTERFOIL_TEMPORAL_BIN": str(temporal_cli)}
    worker = await deployment.spawn("worker.py", cwd=folder, **own)
    worker.end()
    assert list(folder.parent.iterdir()) == [folder]
    assert (folder / ".counterfoil" / "ledger.db").stat().st_size
