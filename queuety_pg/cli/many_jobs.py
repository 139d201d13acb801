"""Acting on many jobs, which are named by their ids or chosen by a filter."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import click
import msgspec

from queuety_pg.app import Queuety
from queuety_pg.cli.filters import as_flags
from queuety_pg.cli.output import counted, print_json, say, shorten
from queuety_pg.cli.progress import INTERRUPTED, deferred_interrupt, progress_line
from queuety_pg.dispatching import selection
from queuety_pg.dispatching.selection import Action, Selection
from queuety_pg.dispatching.verbs import VERBS
from queuety_pg.logs import printable
from queuety_pg.values.errors import QueuetyError
from queuety_pg.values.job_filter import JobFilter

_MOST_REASONS = 10
_MOST_IDS = 5
_SILENT_TRIES = 2  # for a locked job, since workers lock jobs too, but only for a moment


@dataclass
class Outcome:
    action: Action
    total: int
    changed: list[int] = field(default_factory=list)
    refused: dict[int, str] = field(default_factory=dict)
    descendants: int = 0

    @property
    def not_reached(self) -> int:
        return self.total - len(self.changed) - len(self.refused)


def act_on_one(app: Queuety, action: Action, id: int) -> Outcome:
    """Leaves the report to the caller, unless Ctrl-C ends the command."""
    outcome = Outcome(action, 1)
    _apply(app, outcome, [id], None)
    if outcome.not_reached:
        say("Stopped. Nothing was changed.", err=True)
        sys.exit(INTERRUPTED)
    return outcome


def and_descendants(outcome: Outcome) -> str:
    return f", with {counted(outcome.descendants, 'descendant')}" if outcome.descendants else ""


def act_on_ids(app: Queuety, action: Action, ids: Sequence[int], as_json: bool) -> None:
    """Exits with 1 if any of them is refused."""
    named = Selection(list(dict.fromkeys(ids)), descendants=0, left_out={}, is_cut=False)
    if _apply_and_report(app, action, named, None, as_json).refused:
        sys.exit(1)


def act_on_matches(
    app: Queuety,
    action: Action,
    wanted: JobFilter,
    limit: int | None,
    is_confirmed: bool,
    as_json: bool,
) -> None:
    """Exits with 1 if all are refused. On a live queue, a few always move on after the count."""
    if wanted.payload is not None and msgspec.json.decode(wanted.payload) in ({}, []):
        raise click.UsageError(
            "--payload matches the payloads that contain it, so an empty one would choose all"
            " jobs; name a key and its value"
        )
    chosen = _select(app, action, wanted, limit)
    # With --json, standard output has nothing but the outcome.
    for reason, count in chosen.left_out.items():
        say(f"Leaving out {counted(count, 'job')}: {reason}.", err=as_json)
    if chosen.ids:
        _ask(_plan(action, wanted, chosen), is_confirmed, as_json)
    elif not as_json:
        verb = action.replace("_", " ")
        say(f"There is nothing to {verb} among the jobs that match {as_flags(wanted)}.")
        return
    outcome = _apply_and_report(app, action, chosen, wanted, as_json)
    if outcome.refused and not outcome.changed:
        sys.exit(1)


def _select(app: Queuety, action: Action, wanted: JobFilter, limit: int | None) -> Selection:
    try:
        with progress_line() as show:
            return selection.select(
                app.internals.connector.run,
                action,
                wanted,
                limit,
                lambda searched: show(f"Searched {counted(searched, 'job')}"),
            )
    except KeyboardInterrupt:
        say("Stopped while counting. Nothing was changed.", err=True)
        sys.exit(INTERRUPTED)


def _plan(action: Action, wanted: JobFilter, chosen: Selection) -> str:
    count = len(chosen.ids)
    jobs = f"{'the newest ' * chosen.is_cut}{counted(count, 'job')}"
    plan = f"{VERBS[action].phrase.format(jobs)} matching {as_flags(wanted)}"
    if chosen.descendants:
        total = counted(count + chosen.descendants, "job")
        plan += f", and {counted(chosen.descendants, 'descendant')}: {total} in all"
    return plan


def _ask(plan: str, is_confirmed: bool, as_json: bool) -> None:
    """Returns only if the answer is yes."""
    if is_confirmed:
        if not as_json:
            say(f"{plan}.")
        return
    if sys.stdin is None or not sys.stdin.isatty():
        say(f"{plan}?", err=True)
        raise QueuetyError("there is no terminal to ask on, so nothing was changed; add --yes")
    try:
        if click.confirm(printable(f"{plan}?"), err=True):
            return
    except click.Abort:
        say(err=True)
    say("Nothing was changed.", err=True)
    sys.exit(1)


def _apply_and_report(
    app: Queuety, action: Action, chosen: Selection, wanted: JobFilter | None, as_json: bool
) -> Outcome:
    outcome = Outcome(action, len(chosen.ids))
    try:
        _apply(app, outcome, chosen.ids, wanted)
    except KeyboardInterrupt:
        say("The piece that was under way is not counted, and may have committed.", err=True)
    finally:  # pieces that have committed stay done, so an outage must not hide them
        if as_json:
            print_json(_as_json(outcome, chosen if wanted else None))
        else:
            _report(outcome)
    if outcome.not_reached:
        sys.exit(INTERRUPTED)
    return outcome


def _apply(app: Queuety, outcome: Outcome, ids: list[int], wanted: JobFilter | None) -> None:
    pieces = selection.apply(app.internals.connector.run, outcome.action, ids, wanted)
    has_bar = len(ids) > 1 and sys.stderr.isatty()
    bar = click.progressbar(length=len(ids), show_pos=True, file=sys.stderr, hidden=not has_bar)
    tries = 0
    with deferred_interrupt() as was_interrupted, bar:
        for piece in pieces:
            outcome.changed += piece.changed
            outcome.refused |= piece.refused
            outcome.descendants += piece.descendants
            bar.update(len(piece.changed) + len(piece.refused))
            if was_interrupted.is_set():
                break
            if piece.locked and (tries := tries + 1) == _SILENT_TRIES + 1:
                if has_bar:
                    say(err=True)
                say(_locked_notice(piece.locked), err=True)


def _locked_notice(ids: list[int]) -> str:
    jobs = f"{_named(sorted(ids)).capitalize()} {'is' if len(ids) == 1 else 'are'}"
    return f"{jobs} locked by an open transaction; waiting. Ctrl-C gives up."


def _as_json(outcome: Outcome, matched: Selection | None) -> dict[str, object]:
    result: dict[str, object] = {
        "changed": outcome.changed,
        "refused": [{"reason": why, "ids": ids} for why, ids in _by_reason(outcome.refused)],
        "not_reached": outcome.not_reached,
        "descendants": outcome.descendants,
    }
    if matched:
        result["left_out"] = matched.left_out
    return result


def _report(outcome: Outcome) -> None:
    done = VERBS[outcome.action].done.format(counted(len(outcome.changed), "job"))
    say(f"{done}{and_descendants(outcome)}.")
    reasons = _by_reason(outcome.refused)
    for reason, ids in reasons[:_MOST_REASONS]:
        say(f"Refused {_named(ids)}: {shorten(reason, 300)}.", err=True)
    if others := sum(len(ids) for _, ids in reasons[_MOST_REASONS:]):
        say(f"Refused {counted(others, 'more job')} for other reasons; --json has all.", err=True)
    if outcome.not_reached:
        left = f"{outcome.not_reached:,} of {counted(outcome.total, 'job')}"
        say(f"Stopped with {left} still to do. Repeat the command to go on.", err=True)


def _by_reason(refused: dict[int, str]) -> list[tuple[str, list[int]]]:
    """The commonest first."""
    ids = defaultdict(list)
    for id, reason in sorted(refused.items()):
        ids[reason].append(id)
    return sorted(ids.items(), key=lambda entry: -len(entry[1]))


def _named(ids: list[int]) -> str:
    if len(ids) == 1:
        return f"job {ids[0]}"
    shown = ", ".join(map(str, ids[:_MOST_IDS]))
    return f"{counted(len(ids), 'job')} ({shown}{', ...' * (len(ids) > _MOST_IDS)})"
