"""The client for brokerd, blocking and asynchronous. docs/client.md is its manual."""

from brokerd_client import tracing as tracing
from brokerd_client._worker.failures import Reject as Reject
from brokerd_client._worker.failures import Retry as Retry
from brokerd_client.awaiting import AsyncBroker as AsyncBroker
from brokerd_client.awaiting import AsyncTransaction as AsyncTransaction
from brokerd_client.awaiting import connect_async as connect_async
from brokerd_client.blocking import Broker as Broker
from brokerd_client.blocking import Transaction as Transaction
from brokerd_client.blocking import connect as connect
from brokerd_client.message import Message as Message
from brokerd_client.outboxes import AsyncOutbox as AsyncOutbox
from brokerd_client.outboxes import Outbox as Outbox
from brokerd_client.outboxes import outbox as outbox
from brokerd_client.outboxes import outbox_sql as outbox_sql
from brokerd_client.worker import Worker as Worker
from brokerd_protocol.errors import *  # noqa: F403  (the one table of errors)
from brokerd_protocol.system import END as END
from brokerd_protocol.system import ERROR as ERROR
from brokerd_protocol.system import EVENT_NOTIFICATION as EVENT_NOTIFICATION
from brokerd_protocol.system import NOTIFICATION_CONTRACT as NOTIFICATION_CONTRACT
from brokerd_protocol.system import TIMER as TIMER
from brokerd_protocol.system import ErrorInfo as ErrorInfo
