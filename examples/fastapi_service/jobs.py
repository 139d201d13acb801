"""What the worker runs: queuety-pg work --app jobs:queue"""

from dataclasses import dataclass

from database import User, engine, sessions

from queuety_pg import Job, Queuety

queue = Queuety()  # it reads DATABASE_URL too
queue.on_shutdown(engine.dispose)


@dataclass
class SendWelcome(Job):
    user_id: int

    tries = 5

    async def handle(self) -> str:
        async with sessions.begin() as session:
            user = await session.get_one(User, self.user_id)
            if not user.is_welcomed:  # a job may run more than once
                print(f"Welcome, {user.email}", flush=True)
                user.is_welcomed = True
        return user.email
