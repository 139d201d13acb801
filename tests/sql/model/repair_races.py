"""Moves in which an operator's transaction stays open while something else happens to its job."""

from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from tests.sql.model.moves import PAYLOADS
from tests.sql.model.repair_moves import RepairMoves, repair_move, unique_jobs
from tests.sql.model.repairs import Repair


class RepairRaces(RepairMoves):
    def __init__(self, db, features, racer):
        """`racer` is a connection for transactions that stay open within one move."""
        super().__init__(db, features)
        self.racer = racer
        self.connections.append(racer)

    @repair_move(weight=2)
    def claim_during_a_repair(self, random):
        """The claim must neither wait, nor start a job that is about to change."""
        self.settle()
        repair = self._some_repair(random)
        end = self._begin(random, repair)
        self.workers[0].work(slots=7)
        end()
        self.settle()

    @repair_move(weight=2)
    def repair_during_a_repair(self, random):
        self.settle()
        first = self._some_repair(random)
        second = self._some_repair(random, first.job)
        end = self._begin(random, first)
        self._overlap(end, partial(self._ask, second), partial(self._note, second))

    @repair_move(weight=2, needs=["parents"], when=lambda moves: moves.jobs.having("buried"))
    def dispatch_a_child_during_a_repair(self, random):
        self.settle()
        job = self._some(random, "buried")
        end = self._begin(random, Repair(self.jobs, random.choice(["skip", "discard"]), job))
        self._dispatch(
            random, [{"handler": "first", "max_attempts": 1, "backoff": [0], "after": [job.id]}]
        )
        end()
        self.settle()

    @repair_move(weight=3, when=unique_jobs)
    def dispatch_a_twin_during_a_repair(self, random):
        self.settle()
        job = random.choice(unique_jobs(self))
        edit = Repair(self.jobs, "set_payload", job, random.choice(PAYLOADS))
        repair = random.choice([edit, self._some_repair(random, job)])
        item = self._twin_item(job, random.choice([job.payload, repair.payload]))
        item["replace"] = "unique_key" in item and random.random() < 0.5
        end = self._begin(random, repair)
        self._overlap(end, partial(self.dispatch_one, item), partial(self.note_dispatch, item=item))

    def _begin(self, random, repair):
        """Returns a function that commits or rolls back, and tells the model."""
        answer, commits = self._ask(repair, on=self.racer), random.random() < 0.7
        self.jobs.is_under_repair = True
        if has_taken_place := repair.check(answer):
            self.jobs.changing = {repair.job, *repair.descendants()}

        def end():
            self.end_transaction(self.racer, commits)
            self.jobs.is_under_repair, self.jobs.changing = False, set()
            if has_taken_place and commits:
                repair.apply(answer)

        return end

    def _overlap(self, end, call, note):
        """A call that waits for the open transaction comes after it, and any other before it."""
        pids = [self.racer.info.backend_pid, self.db.connection.info.backend_pid]
        query = "SELECT %s = ANY (pg_blocking_pids(%s))"
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(call)
            while wait([answer], timeout=0.001).not_done:
                if self.racer.execute(query, pids).fetchone()[0]:
                    end()
                    note(answer.result())
                    break
            else:
                note(answer.result())
                end()
        self.settle()
