"""PGHOST, PGPORT, PGUSER and PGDATABASE say where PostgreSQL is, as they do for psql."""

from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from brokerd_client import outbox

engine = create_async_engine("postgresql+psycopg://", pool_pre_ping=True)
Session = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    total: Mapped[Decimal]
    is_paid: Mapped[bool] = mapped_column(default=False)


@dataclass
class OrderPlaced:
    order: int
    total: Decimal


async def create_tables():
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
        await outbox(connection).create_tables()
