"""Databases with the services `client` and `server`, which the workloads expect."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from brokerd_client import AsyncBroker, connect_async


@asynccontextmanager
async def with_services(url: str, database: str | None = None) -> AsyncIterator[AsyncBroker]:
    async with await connect_async(url, database=database) as broker:
        await broker.create_service("client")
        await broker.create_service("server")
        yield broker


@asynccontextmanager
async def fresh_database(url: str) -> AsyncIterator[AsyncBroker]:
    database = f"bench-{secrets.token_hex(4)}"
    async with await connect_async(url) as admin:
        await admin.create_database(database)
        try:
            async with with_services(url, database) as broker:
                yield broker
        finally:
            await admin.drop_database(database)
