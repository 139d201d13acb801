"""Acting on many jobs: first count them, and then change exactly those, a piece at a time."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from queuety_pg.database import queries
from queuety_pg.database.call import Call
from queuety_pg.values.job_filter import JobFilter

Action = Literal["retry", "cancel", "run_now", "skip", "discard"]
Run = Callable[[Call[Any]], Any]

_PIECE = 1000
_PAUSE_FOR_LOCKS = 0.1


@dataclass(frozen=True)
class Selection:
    ids: list[int]  # newest first
    descendants: int  # further jobs that would be cancelled with them
    left_out: dict[str, int]  # jobs that match but that the action does not apply to, by reason
    is_cut: bool  # more jobs match than were asked for


@dataclass(frozen=True)
class Piece:
    changed: list[int]
    refused: dict[int, str]  # each with the reason
    descendants: int  # further jobs that were cancelled with them
    locked: list[int]  # once only locked jobs are left, all of those


def select(
    run: Run,
    action: Action,
    filter: JobFilter,
    most: int | None = None,
    on_progress: Callable[[int], object] | None = None,
) -> Selection:
    """`on_progress` is told how many jobs have been searched so far."""
    ids: list[int] = []
    left_out: Counter[str] = Counter()
    parents: dict[int, int] = {}
    before, searched = None, 0
    while most is None or len(ids) <= most:
        found = run(queries.select_jobs(action, filter, before))
        ids += found["ids"]
        left_out.update(found["left_out"])
        parents.update(found["parents"])
        searched += found["searched"]
        if on_progress:
            on_progress(searched)
        if (before := found["next"]) is None:
            break
    chosen = set(ids[:most])
    # A parent takes the children of its runs along. Ended before it, they would wake it.
    kept = [id for id in ids[:most] if parents.get(id) not in chosen]
    return Selection(kept, count_descendants(run, action, kept), left_out, len(chosen) < len(ids))


def count_descendants(run: Run, action: Action, ids: Iterable[int]) -> int:
    seen = set(ids)
    named = len(seen)
    unasked = list(seen) if action in ("cancel", "discard") else []
    while unasked:
        asked = unasked[-5 * _PIECE :]
        del unasked[-5 * _PIECE :]
        new = [id for id in run(queries.descendants_of(action, asked)) if id not in seen]
        seen.update(new)
        unasked += new
    return len(seen) - named


def apply(
    run: Run, action: Action, ids: Iterable[int], filter: JobFilter | None = None
) -> Iterator[Piece]:
    """Commits each piece before it yields it. `filter` is the one that selected the jobs, if any.

    Jobs that another transaction has locked come last, so that they hold up no others. It
    tries them until they are free, and yields after each try, so that the caller can give up.
    """
    # Ending the first job of a line would start the next before we got to it, so jobs are ended
    # from the back. A skipped parent must come before its child, though.
    ends_from_back = action in ("cancel", "discard") or (action == "skip" and filter is not None)
    waiting = sorted(set(ids), reverse=ends_from_back)
    while waiting:
        busy: list[int] = []
        start = 0
        while start < len(waiting):
            reply = run(queries.act_on_jobs(action, waiting[start : start + _PIECE], filter))
            start += reply["reached"]
            busy += reply["busy"]
            refused = {int(id): why for id, why in reply["refused"].items()}
            is_stuck = len(busy) == len(waiting)
            yield Piece(reply["changed"], refused, reply["descendants"], busy if is_stuck else [])
        if busy:
            time.sleep(_PAUSE_FOR_LOCKS)
        waiting = busy
