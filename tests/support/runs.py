"""A worker that speaks the protocol of `run`, for the tests of children."""

from psycopg.types.json import Jsonb

from tests.support.steps import StepWorker
from tests.support.waiting import until


def items(count, **options):
    return [{"handler": "child", "payload": {"n": n}, **options} for n in range(count)]


def children_of(db, parent, name="all"):
    query = "SELECT child_id FROM queuety.child WHERE job_id = %s AND name = %s ORDER BY position"
    return [row.child_id for row in db.rows(query, parent, name)]


def statuses(db, job_ids):
    return [db.job(job_id).status for job_id in job_ids]


class Family:
    """One worker for the handler `parent`, and one for `child`. Either may begin runs."""

    def __init__(self, db):
        self.db = db
        self.parents = StepWorker(db, ["parent"])
        self.children = StepWorker(db, ["child"])
        self.children.claims = self.claims = self.parents.claims

    def start(self, **options):
        parent = self.db.value("SELECT queuety.dispatch('parent', '{}', %s)", Jsonb(options))
        self.resume(parent)
        return parent

    def resume(self, parent):
        until(lambda: self.parents.claim(10) == [parent])

    def ask_once(self, parent, jobs=None, name="all"):
        query = "SELECT queuety.run_children(%s, %s, %s, %s)"
        jobs = None if jobs is None else Jsonb(jobs)
        return self.db.value(query, parent, self.claims[parent], name, jobs)

    def ask(self, parent, jobs=None, name="all"):
        while (reply := self.ask_once(parent, jobs, name))["state"] == "working":
            pass
        return reply

    def suspend(self, parent, name="all"):
        self.parents.suspend(parent, name)

    def wait_on(self, parent, jobs, name="all"):
        assert self.ask(parent, jobs, name)["state"] == "waiting"
        self.suspend(parent, name)
        return children_of(self.db, parent, name)

    def claim_children(self):
        claimed = []
        while more := self.children.claim(1000):
            claimed += more
        return claimed

    def complete(self, results):
        """`results` has a value for each job's id."""
        query = "SELECT queuety.complete_many(%s::bigint[], %s::bigint[], results => %s)"
        claims = [self.claims[job_id] for job_id in results]
        assert self.db.value(query, list(results), claims, Jsonb(results)) == []

    def bury(self, job_id, **details):
        error = {"type": "ValueError", "message": "boom", "traceback": "line 1"}
        self.children.report(job_id, "buried", error=error, **details)

    def check_waits(self):
        """Does all the wake checks that there are, and claims nothing."""

        def is_done():
            self.parents.exchange()
            return not self.db.value("SELECT EXISTS (SELECT FROM queuety.wake_check)")

        until(is_done)

    def is_awake(self, parent):
        self.check_waits()
        return self.db.value("SELECT waiting_for = 0 FROM queuety.job WHERE id = %s", parent)

    def values(self, parent, name="all"):
        pages, after = [], 0
        while after is not None:
            page = self.db.value("SELECT queuety.step_values(%s, %s, %s)", parent, name, after)
            pages.append(page["values"])
            after = page["next"]
        return pages

    def store(self, job_id, name, result=None):
        assert self.parents.step(job_id, name, result)["state"] == "finished"
