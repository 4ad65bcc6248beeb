"""Records a store with every kind of entry, sweep and prepared intent, and its effects.

`entries-N.db.xz` is the store, and `entries-N.json` is what `observe` saw with that version. Run it
once when a format changes, with the new version's number. Never rewrite an old recording.
"""

import json
import lzma
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock
from uuid import UUID

from brokerd.engine.internal import SubscribeToQuery
from brokerd.engine.rules.delivery import subscriptions
from brokerd.engine.rules.maintenance import sweeps
from brokerd.engine.rules.transactions import storing
from brokerd.engine.state import transaction
from brokerd.testing import ThreadDaemon
from brokerd_client import NOTIFICATION_CONTRACT, AlreadyCommitted, connect
from brokerd_protocol import system
from record_formats import FOLDER
from support.helpers import begin, column, converse, do, drain, eventually, fail, take
from support.rogue import Rogue, parcel
from support.sites import Site
from support.wire import Wire

MOMENT = 1_798_761_600_000  # the first of 2027
HOUR = 3600
COMMITTED, ROLLED_BACK, OTHERS, IN_PIECES = (UUID(int=n) for n in range(1, 5))
TRACE = {"traceparent": "the trace"}
SWEPT = {
    "redirected": {"op": "redirect", "old": "billing", "new": "shop"},
    "service": {"op": "drop_service", "name": "shop"},
    "database": {"op": "drop_database", "name": "database"},
    "contract": {"op": "drop_contract", "name": "deal"},
    "broker": {"op": "alter_database", "name": "broker", "new_broker": True},
    "fail": {"op": "alter_database", "name": "fail", "error_conversations": True},
    "purge": {"op": "purge", "service": "billing", "state": "CO", "older_than": 0},
    "count": {"op": "purge", "queue": "billing", "dry_run": True},
    "review": {"op": "alter_service", "name": "shop", "idle_limit": 60},
}
#: The columns that show what was stored, for the views whose rows outlast a restart.
VIEWS = {
    "databases": "name database_id service_broker_guid is_broker_enabled",
    "service_message_types": None,
    "service_contract_message_usages": None,
    "services": None,
    "service_queues": None,
    "conversation_priorities": None,
    "event_notifications": None,
    "topics": None,
    "routes": None,
    "users": None,
    "grants": None,
    "links": "name address fingerprint",
    "prepared_transactions": "id database marker_table prepared_at locks",
    "conversation_endpoints": (
        "conversation_id is_initiator state far_service lifetime dialog_timer priority "
        "send_sequence receive_sequence"
    ),
    "transmission_queue": "to_service_name from_service_name message_type_name message_body",
    "dead_letters": "from_service_name to_service_name message_type_name message_body error_code",
    "failing_messages": "attempts last_failure",
}


class StillDaemon(ThreadDaemon):
    """Its clock moves only when it is advanced, so that every run shows the same times."""

    def _now(self):
        return MOMENT + self._ahead_ms


def connect_to(daemon, database):
    return connect(daemon.url.replace("/master", f"/{database}"))


def ask(wire, *operations, tx=None):
    answer = wire.ask(*operations, tx=tx)
    assert answer["t"] == "reply", answer
    return answer


def define(broker):
    broker.create_message_type("doc", validation="json")
    broker.create_contract("deal", {"doc": "any"})
    broker.create_queue("kept", retention=True, poison="dead_letter", max_messages=100)
    broker.create_service("shop", queue="kept")
    broker.create_service("billing", contracts=["DEFAULT", "deal"])
    broker.create_service("watcher", contracts=[NOTIFICATION_CONTRACT])
    broker.create_service("inbox")
    broker.create_priority("high", 9, contract="deal", local_service="billing")
    broker.alter_queue("inbox", poison="park", retry_delay=10, retry_max_delay=60)
    broker.create_schedule("hourly", "@hourly", "shop", "inbox", "tick", timezone="Asia/Kolkata")
    broker.create_topic("news")
    broker.subscribe("news", "billing")
    broker.create_event_notification("tell", "billing", "watcher", event="QUEUE_ACTIVATION")
    broker.create_route("away", "link://peer", service="remote", lifetime=1000 * HOUR)
    broker.create_user("ada", "password")
    broker.grant("connect", to="ada")
    broker.grant("receive", to="ada", queue="billing")
    broker.grant("send", to="ada", service="inbox")
    broker.create_token("webhook", user="ada", lifetime=1000 * HOUR)
    broker.invite_link("guest", allow=["billing"], address="127.0.0.1:4022")


def prepare_every_intent(daemon, broker):
    """Open, Send, Take, Bury, End, SetTimer, Move, SetState and ClaimKey, in all their forms."""
    ended, failed, cleaned, timed, untimed = [converse(broker, target="inbox")[0] for _ in range(5)]
    do(broker, "set_timer", untimed, HOUR)
    do(broker, "set_state", "emptied", "old", service="shop")
    begin(broker, "taken", "buried", "left", target="inbox")
    begin(broker, "taken and given back", target="inbox")
    opened, route = UUID(int=9).bytes, {"from_service": "shop", "to_service": "billing"}
    with Wire(daemon.url) as wire:
        wire.hello()
        answer = ask(wire, {"op": "receive", "queue": "inbox", "top": 2})
        last = answer["result"][-1]
        ask(
            wire,
            {"op": "bury", "id": last["id"] + len(last["bodies"]) - 1, "reason": "unwanted"},
            {"op": "claim_key", "key": "once"},
            {"op": "begin_dialog", "handle": opened, "lifetime": 9 * HOUR, "target_group": "g"}
            | route,
            {"op": "send", "dialogs": [opened], "bodies": [b"a", b"b"], "headers": {"n": [1]}},
            {"op": "post", "body": "later".encode("utf-16"), "encoding": "utf-16", "delay": HOUR}
            | route,
            {"op": "post", "body": b"labelled", "label": "l", "at": MOMENT / 1000 + HOUR} | route,
            {"op": "register_outbox", "name": "identity"},
            {"op": "set_receipt", "name": "identity", "value": b"receipt"},
            {"op": "publish", "from_service": "shop", "topic": "news", "body": b"published"},
            {"op": "end", "dialog": ended.bytes, "trace": TRACE},
            {"op": "end", "dialog": failed.bytes, "error": 7, "description": "refused"},
            {"op": "end", "dialog": cleaned.bytes, "cleanup": True},
            {"op": "set_timer", "dialog": timed.bytes, "seconds": HOUR, "trace": TRACE},
            {"op": "set_timer", "dialog": untimed.bytes, "seconds": None},
            {"op": "move", "dialog": timed.bytes, "group": "moved"},
            {"op": "set_state", "group": "moved", "service": "shop", "value": b"\xa3new"},
            {"op": "set_state", "group": "emptied", "service": "shop", "value": None},
            {"op": "prepare", "marker": COMMITTED.bytes, "table": bytes(16), "number": 1},
            tx=answer["tx"],
        )
        post = {"op": "post", "body": b"never"} | route
        prepare = {"op": "prepare", "table": bytes(16)}
        answer = ask(wire, {"op": "receive", "queue": "inbox"})
        ask(wire, post, prepare | {"marker": ROLLED_BACK.bytes}, tx=answer["tx"])
        ask(wire, post, prepare | {"marker": OTHERS.bytes})
        with mock.patch.object(transaction, "LARGE", 2), mock.patch.object(storing, "PIECE", 2):
            posts = [post | {"body": b"piece %d" % n} for n in range(3)]
            ask(wire, *posts, prepare | {"marker": IN_PIECES.bytes})
    broker.resolve(OTHERS, commit=False)


def leave_traffic(daemon, broker):
    """Every kind of endpoint, box and ledger record."""
    with broker.transaction(key="claimed") as tx:
        dialog = tx.begin_dialog("shop", "billing", contract="deal", target_group="first")
        for number in range(3):
            tx.send(dialog, [number], type="doc", headers={"n": number})
        tx.set_timer(dialog, HOUR)
        tx.post("shop", "absent", "held")
        tx.post("shop", "billing", "delayed", delay=HOUR)
    eventually(lambda: broker.peek("watcher"))
    begin(broker, "unread", source="billing", target="shop")
    (unread,) = [message for message in broker.peek("kept") if message.body == b"unread"]
    do(broker, "end", unread.dialog)  # its dead letter names its group
    take(broker, top=1)
    fail(broker, top=1)
    begin(broker, "not json", contract="deal", type="doc")
    with Wire(daemon.url) as wire:
        wire.hello()
        handle, route = UUID(int=8).bytes, {"from_service": "shop", "to_service": "billing"}
        ask(
            wire,
            {"op": "begin_dialog", "handle": handle, "request": True, "lifetime": HOUR} | route,
            {"op": "send", "dialogs": [handle], "bodies": [b"asked"]},
            {"op": "commit"},
        )
    site = Site(daemon, broker)
    with Rogue(site, "peer") as rogue:
        for frame in parcel(bodies=[b"linked"]), parcel(id=5, contract="x", bodies=[b"returned"]):
            rogue.write(frame)
            rogue.expect("ack")
    eventually(lambda: column(broker, "links", "state") != ["up"])
    broker.subscribe("news", "reader", link="peer")
    begin(broker, "in flight", target="remote")
    with Rogue(site, "old"):
        broker.create_route("old", "link://old", service="former")
    begin(broker, "unlinked", target="former")


def subscribe_to_a_query(daemon, broker):
    """The subscription names no table that exists, since only the store is recorded."""
    broker.create_service("listener", contracts=[system.QUERY_CONTRACT])
    runtime, wanted = daemon.runtime, SubscribeToQuery("listener", None, "hello", 1000 * HOUR, (1,))
    tx = transaction.Transaction(runtime.engine.catalog.databases["master"])
    runtime.loop.call_soon_threadsafe(
        runtime.step, subscriptions.subscribe, runtime.engine, tx, wanted
    )
    eventually(lambda: broker.view("dm_qn_subscriptions"))


def store_an_outcome(daemon):
    runtime = daemon.runtime
    terms = "1/key once of user 0", b"outcome", runtime.now() + 1000 * HOUR
    runtime.loop.call_soon_threadsafe(runtime.step, runtime.engine.outcomes.put, *terms)


def start_every_sweep(daemon, broker):
    for name in SWEPT:
        broker.create_database(name)
        with connect_to(daemon, name) as other:
            other.create_message_type("doc")
            other.create_contract("deal", {"doc": "any"})
            other.create_service("shop")
            other.create_service("billing", contracts=["deal"])
            begin(other, f"in {name}", contract="deal", type="doc")
            other.alter_service("billing", contracts=["DEFAULT"])
    for name, operation in SWEPT.items():
        with Wire(daemon.url) as wire:
            wire.hello(database=name)
            ask(wire, operation, {"op": "commit"})
    with Wire(daemon.url) as wire:
        wire.hello()
        ask(wire, {"op": "drop_link", "name": "old"}, {"op": "commit"})


def record_store(directory):
    daemon = StillDaemon(directory, link="127.0.0.1:0")
    daemon.start()
    with connect(daemon.url) as broker:
        define(broker)
        prepare_every_intent(daemon, broker)
        leave_traffic(daemon, broker)
        store_an_outcome(daemon)
        subscribe_to_a_query(daemon, broker)
        with mock.patch.object(sweeps, "runnable", return_value=None):  # as a crash leaves them
            start_every_sweep(daemon, broker)
            daemon.stop()
    with closing(sqlite3.connect(directory / "broker.db")) as db:
        db.execute("VACUUM INTO ?", (str(directory / "copy.db"),))
    return (directory / "copy.db").read_bytes()


def snapshot(daemon, broker):
    """Rows as text, with the ids that the daemon draws anew left out."""
    eventually(lambda: not broker.status()["sweeps"])
    seen = {}
    for database in column(broker, "databases", "name"):
        with connect_to(daemon, database) as inside:
            for view, wanted in VIEWS.items():
                if database == "master" or view.startswith(("conversation_e", "dead", "services")):
                    rows = inside.view(view)
                    for row in rows:  # the start opens this dialog, for a query's notification
                        if view == "conversation_endpoints" and row["service_contract_id"] == 1:
                            row["conversation_id"] = None
                    seen[f"{database}.{view}"] = [
                        {name: str(row[name]) for name in (wanted.split() if wanted else row)}
                        for row in rows
                        if row.get("from_service_name", "").find("schemas.microsoft") < 0
                    ]
    return seen


def received(broker, queue):
    return [
        {
            "type": m.type,
            "body": None if m.is_error else m.text,
            "error": m.error and m.error.code,
            "headers": dict(m.headers),
            "group": m.group_name,
            "priority": m.priority,
            "attempts": m.attempts,
        }
        for m in drain(broker, queue)
    ]


def observe(daemon):
    """What a daemon shows of the recorded store, as it is settled and then as time passes."""
    with connect(daemon.url) as broker:
        seen = {"opened": snapshot(daemon, broker)}
        broker.resolve(COMMITTED, commit=True)
        broker.resolve(ROLLED_BACK, commit=False)
        for marker in column(broker, "prepared_transactions", "id"):  # format 1 has no pieces
            broker.resolve(marker, commit=True)
        broker.drop_link("peer")
        broker.create_service("absent")
        seen["settled"] = snapshot(daemon, broker)
        with Wire(daemon.url) as wire:
            wire.hello()
            late = {"op": "settle", "marker": OTHERS.bytes, "table": bytes(16), "commit": True}
            facts = {"settled by another": ask(wire, late).get("result", False)}
        for key in ("once", "claimed", "unused"):
            try:
                with broker.transaction(key=key) as tx:
                    tx.flush()
                facts[key] = "free"
            except AlreadyCommitted:
                facts[key] = "committed"
        for group in ("moved", "emptied"):
            facts[group] = do(broker, "get_state", group, service="shop")
        seen["facts"] = {"all": [facts]}
        daemon.advance(2 * HOUR)
        queues = ("billing", "inbox", "kept", "absent")
        seen["received"] = {queue: received(broker, queue) for queue in queues}
    return seen


def open_copy(store, directory):
    directory.mkdir()
    (directory / "broker.db").write_bytes(store)
    daemon = StillDaemon(directory)
    daemon.start()
    return daemon


def main(version):
    with tempfile.TemporaryDirectory() as directory:
        store = record_store(Path(directory) / "original")
        daemon = open_copy(store, Path(directory) / "copy")
        seen = observe(daemon)
        daemon.stop()
    with lzma.open(FOLDER / f"entries-{version}.db.xz", "xb") as file:
        file.write(store)
    with open(FOLDER / f"entries-{version}.json", "x") as file:
        stages = (
            f"{json.dumps(stage)}: {{\n"
            + ",\n".join(f"{json.dumps(name)}: {json.dumps(rows)}" for name, rows in parts.items())
            + "\n}"
            for stage, parts in seen.items()
        )
        file.write("{\n" + ",\n".join(stages) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1])
