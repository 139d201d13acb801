"""Job classes: typed payloads, settings, and the names that a worker will run."""

import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import pytest

from queuety_pg import InvalidInput, Job
from tests.apps.jobs import Import, Invoice, Line, Step, Tier
from tests.support.processes import ROOT


def test_fields_come_back_with_their_types(app, flush):
    invoice = Invoice(uuid4(), Tier.GOLD, datetime(2030, 1, 2, tzinfo=UTC), [Line(Decimal("9.90"))])
    job_id = app.dispatch(invoice)
    flush("jobs")
    job = app.get(job_id)
    assert (job.handler, job.result) == ("tests.apps.jobs.Invoice", repr(invoice))


def test_the_class_methods(app, db, journal):
    assert Step.dispatch_if(False, "no") is Step.dispatch_unless(True, "no") is None
    Step.dispatch("a")
    Step.dispatch_if(True, "b")
    Step.dispatch_unless(False, name="c")
    Step.prepare("d").on_queue("q").dispatch()
    Step.dispatch_sync("inline")
    assert db.rows("SELECT payload ->> 'name' AS name, queue FROM queuety_jobs ORDER BY id") == [
        *(("a", "default"), ("b", "default"), ("c", "default"), ("d", "q"))
    ]
    assert [step.name for step in journal.entries("step")] == ["inline"]


def test_tries_outweighs_the_dispatch_which_outweighs_other_attributes(app, db, flush):
    from_python = app.dispatch(Import(7), max_attempts=2, priority=0)
    from_sql = db.value(
        """SELECT queuety_dispatch('import', '{"supplier_id": 7}', max_attempts => 2)"""
    )
    flush("jobs", "--queue", "imports")
    for job in map(app.get, (from_python, from_sql)):
        assert (job.queue, job.status, job.attempts, job.max_attempts) == (
            "imports",
            "buried",
            5,
            5,
        )
    assert (app.get(from_python).priority, app.get(Import.dispatch(7)).priority) == (0, 2)


def test_a_setting_used_as_a_field_names_the_fix():
    with pytest.raises(InvalidInput, match=r"write `timeout = \.\.\.` without the annotation"):

        @dataclass
        class Slow(Job):
            timeout: int = 5


def test_a_job_that_no_worker_could_read_back_is_refused(app):
    with pytest.raises(InvalidInput, match=r"does not fit Import: Expected `int`, got `str`"):
        Import.dispatch("seven")


def test_a_class_in_main_is_refused(dsn):
    script = """if True:
        from queuety_pg import Job, Queuety
        app = Queuety()
        class Lost(Job):
            def handle(self): pass
        Lost.dispatch()"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Lost is defined in __main__, where no worker would find it" in done.stderr


def test_a_payload_that_no_longer_fits_fails_its_job_alone(app, flush):
    outdated = app.dispatch("tests.apps.jobs.Step", {"title": "x"}, max_attempts=1)
    current = Step.dispatch("x")
    flush("jobs")
    assert app.get(outdated).last_error == (
        "InvalidInput: the payload does not fit Step: Object missing required field `name`"
    )
    assert app.get(current).status == "completed"


def test_a_name_from_the_database_imports_and_runs_nothing(app, flush, tmp_path):
    proof = tmp_path / "proof"
    (tmp_path / "planted.py").write_text(f"open({str(proof)!r}, 'w')\nclass Class: pass")
    names = [
        "planted.Class",
        "catch:planted.Class",
        "os.system",
        "queuety_pg.handlers.job_class.Job",
    ]
    ids = app.batch((name, f"touch {proof}") for name in names)
    flush("jobs", PYTHONPATH=tmp_path)
    assert not proof.exists()
    assert {(job.status, job.attempts) for job in map(app.get, ids)} == {("pending", 0)}


SAMPLE = """
from dataclasses import dataclass
from queuety_pg import Job, Queuety

app = Queuety()

@dataclass
class ImportProducts(Job):
    supplier_id: int
    tries = 5
    backoff = [10, 30]

    def handle(self) -> None: ...

good: int = ImportProducts.dispatch(7)
ImportProducts.dispatch_if(True, supplier_id=7)
app.dispatch(ImportProducts(7), queue="imports", delay=5)
ImportProducts.dispatch("7")  # wrong
ImportProducts.dispatch()  # wrong
ImportProducts.dispatch_unless(False, supplier=7)  # wrong
ImportProducts.prepare(7, 8)  # wrong
ImportProducts.dispatch_sync(None)  # wrong
app.dispatch("h", dealy=5)  # wrong
app.dispatch("h", priority="high")  # wrong
"""


def test_mypy_catches_wrong_arguments(tmp_path):
    (sample := tmp_path / "sample.py").write_text(SAMPLE)
    flags = [
        "--config-file=",
        "--strict",
        "--follow-imports=silent",
        "--cache-dir=.mypy_cache/sample",
    ]
    command = [sys.executable, "-m", "mypy", *flags, sample]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    wrong = {n for n, line in enumerate(SAMPLE.split("\n"), start=1) if line.endswith("# wrong")}
    assert flagged == wrong, report
