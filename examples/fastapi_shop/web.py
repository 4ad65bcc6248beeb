"""Run it with `uvicorn web:app`."""

from contextlib import asynccontextmanager
from decimal import Decimal
from typing import Annotated

from database import Order, OrderPlaced, Session, create_tables, engine
from fastapi import Body, Depends, FastAPI, HTTPException
from sqlalchemy.ext.asyncio import AsyncSession

from brokerd_client import outbox


@asynccontextmanager
async def lifespan(app):
    await create_tables()
    yield
    await engine.dispose()


async def get_session():
    async with Session() as session:
        yield session


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=201)
async def checkout(
    total: Annotated[Decimal, Body(embed=True)],
    session: Annotated[AsyncSession, Depends(get_session)],
):
    session.add(order := Order(total=total))
    await session.flush()
    await outbox(session).post("shop", "billing", OrderPlaced(order.id, total))
    if total <= 0:  # without a commit, neither the order nor its message exists
        raise HTTPException(400, "The total must be above 0.")
    await session.commit()
    return {"order": order.id}
