"""When a worker's next claim is due, from its last reply and the notifications since.

Workers with the same queues and handlers form a team. A ticket names the member that claims first.
The others stand by: they claim a moment later, unless its answer says that nothing is left. They
treat the time at which a delayed job falls due in the same way.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

from queuety_pg.running.protocol import Reply

JOBS, ROOM, TEAM = "queuety_jobs", "queuety_room", "queuety_team"
_EVERY_MEMBER = 0
_TICKETS_REMEMBERED = 256


class _Message(msgspec.Struct):
    """A ticket or an answer, as docs/worker-protocol.md describes them."""

    ticket: str | None = None
    first: dict[str, int] = {}
    replaces: tuple[str, str] | None = None
    covered_team: str | None = None
    sender: int | None = None
    answers: str | None = None
    team: str | None = None
    at: float = 0
    due_at: float | None = None
    blocked: bool = False


_decode = msgspec.json.Decoder(_Message).decode


@dataclass
class _Reason:
    """A reason to claim, which a teammate's answer may settle."""

    position: float  # of the latest ticket in the order heard, or a due time by the server's clock
    since: float  # by our clock
    is_ours: bool
    patience: float

    @property
    def claim_at(self) -> float:
        return self.since if self.is_ours else self.since + self.patience


class WakeUps:
    def __init__(self, queues: Sequence[str] | None, answer_time: Callable[[], float]) -> None:
        """`answer_time` is how long a teammate may need to claim and answer."""
        self.worker_id = 0
        self._payloads = None if queues is None else {"", *queues}
        self._answer_time = answer_time
        self._team: str | None = None
        self._claim_at = 0.0  # whatever the team does
        self._is_blocked = self._has_room_news = False
        self._replaced: tuple[str, str, int] | None = None
        self._heard: dict[str, int] = {}  # the position of each recent ticket
        self._tickets_heard = 0
        self._tickets: dict[str, _Reason] = {}  # by channel
        self._own_due: _Reason | None = None  # a due time that the team may not know of
        self._team_due: _Reason | None = None

    @property
    def claim_at(self) -> float:
        if self._is_blocked and self._has_room_news:
            return 0
        own_due = self._own_due.since if self._own_due else math.inf
        return min(self._claim_at, own_due, *[reason.claim_at for reason in self._team_reasons()])

    def _team_reasons(self) -> list[_Reason]:
        reasons = [r for channel, r in self._tickets.items() if channel == JOBS or self._is_blocked]
        return [*reasons, self._team_due] if self._team_due else reasons

    def is_awaited(self, now: float) -> bool:
        """If so, a worker that has no room should say so, and the team need not wait for it."""
        return any(reason.is_ours and reason.since <= now for reason in self._team_reasons())

    def claim_now(self) -> None:
        self._claim_at = 0

    def begin_claim(self, now: float, has_reports: bool) -> dict[str, object]:
        """Forgets the reasons that this claim will settle. Returns keys for its cursor."""
        has_news = not has_reports and self._own_due is not None and self._own_due.since > now
        answers = has_news or any(reason.claim_at <= now for reason in self._team_reasons())
        self._claim_at, self._own_due = math.inf, None
        self._is_blocked = self._has_room_news = False
        self._tickets.clear()
        if self._team_due and self._team_due.since <= now:
            self._team_due = None
        return {"answers": next(reversed(self._heard), "")} if answers and self._team else {}

    def note_reply(self, reply: Reply, now: float, poll_interval: float) -> None:
        self._team = reply.team
        self._is_blocked |= reply.blocked
        wait = math.inf if reply.wait is None else reply.wait
        if reply.due_at is not None:
            if not (self._team_due and self._team_due.position == reply.due_at):
                self._own_due = self._reason(reply.due_at, now + wait, is_ours=True)
            wait = math.inf
        self._claim_at = min(self._claim_at, now + min(wait, poll_interval))

    def hear(self, channel: str, payload: str, backend: int, now: float) -> None:
        replaced, self._replaced = self._replaced, None
        if (channel, payload, backend) == replaced:
            return
        if channel == JOBS and (self._payloads is None or payload in self._payloads):
            self._claim_at = 0
        elif channel == ROOM:
            self._has_room_news = True
        elif channel == TEAM:
            try:
                message = _decode(payload)
            except (msgspec.DecodeError, RecursionError):  # any role may send anything
                return
            if message.ticket is not None:
                if self._hear_ticket(message, message.ticket, now) and message.replaces:
                    self._replaced = (*message.replaces, backend)
            elif message.answers is not None and message.team == self._team:
                self._hear_answer(message, message.answers, now)

    def _hear_ticket(self, message: _Message, ticket: str, now: float) -> bool:
        """Returns whether it takes the place of the notification that follows it."""
        if message.sender == self.worker_id or (self._team and message.covered_team == self._team):
            return True
        if (first := message.first.get(self._team or "")) is None:
            return False
        self._tickets_heard += 1
        self._heard.setdefault(ticket, self._tickets_heard)
        if len(self._heard) > _TICKETS_REMEMBERED:
            del self._heard[next(iter(self._heard))]

        channel = ROOM if message.replaces and message.replaces[0] == ROOM else JOBS
        reason = self._tickets.setdefault(channel, self._reason(0, now, is_ours=False))
        reason.position = self._tickets_heard
        reason.is_ours |= first == self.worker_id
        if first == _EVERY_MEMBER:
            self._claim_at = 0
        return True

    def _hear_answer(self, answer: _Message, ticket: str, now: float) -> None:
        answered = self._heard.get(ticket, 0)
        for channel, reason in list(self._tickets.items()):
            if reason.position <= answered:
                del self._tickets[channel]
            elif answered:  # later tickets are still open, but the team is at work on them
                reason.since = now
        self._is_blocked |= answer.blocked

        if self._team_due and self._team_due.position <= answer.at:
            self._team_due = None
        due_at = answer.due_at
        if due_at is not None and not (self._team_due and self._team_due.position < due_at):
            is_ours = answer.sender == self.worker_id
            self._team_due = self._reason(due_at, now + due_at - answer.at, is_ours)
            if self._own_due and self._own_due.position == due_at:
                self._own_due = None

    def _reason(self, position: float, since: float, is_ours: bool) -> _Reason:
        # Each member waits for a different time, so that the first to step in answers for the rest.
        return _Reason(position, since, is_ours, self._answer_time() * random.uniform(1, 3))
