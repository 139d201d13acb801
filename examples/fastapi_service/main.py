"""The web service: uvicorn main:api"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from database import Base, User, engine, sessions
from fastapi import FastAPI, HTTPException
from jobs import SendWelcome, queue
from pydantic import BaseModel
from sqlalchemy.exc import IntegrityError


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await queue.aclose()
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


class SignUp(BaseModel):
    emails: list[str]


@api.post("/users", status_code=201)
async def sign_up(form: SignUp) -> list[dict[str, int]]:
    """Adds all of the users or none, and welcomes only those that were added."""
    created = []
    try:
        async with sessions.begin() as session:
            for email in form.emails:
                session.add(user := User(email=email))
                await session.flush()  # gives the user its id
                job_id = await queue.adispatch(SendWelcome(user.id), conn=session)
                created.append({"user_id": user.id, "job_id": job_id})
    except IntegrityError:
        raise HTTPException(409, f"{email} has signed up already") from None
    return created


@api.get("/jobs/{job_id}")
async def show_job(job_id: int) -> dict[str, object]:
    if not 0 < job_id < 2**63 or (job := await queue.aget(job_id)) is None:
        raise HTTPException(404, "there is no such job")
    return {"status": job.status, "result": job.result}
