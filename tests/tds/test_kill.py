"""The daemon is killed again and again under drivers that send, receive and write rows."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyodbc

from brokerd.throwaway import ChildDaemon
from support import drivers
from support.audit import audit

SETUP = """
    CREATE QUEUE a CREATE SERVICE a ON QUEUE a CREATE QUEUE b CREATE SERVICE b ON QUEUE b ([DEFAULT])
    ALTER QUEUE b WITH POISON_MESSAGE_HANDLING (STATUS = OFF)
    CREATE TABLE sent (dialog uniqueidentifier, n int)
    CREATE TABLE handled (place int IDENTITY, sender int, n int)
    DECLARE @h uniqueidentifier WHILE (SELECT COUNT(*) FROM sent) < 2 BEGIN
        BEGIN DIALOG @h FROM SERVICE a TO SERVICE 'b' INSERT sent VALUES (@h, 0) END"""


def test_what_a_driver_was_told_holds_after_every_kill(tmp_path):
    daemon = ChildDaemon(tmp_path, "--tds", "127.0.0.1:0")
    daemon.start()
    login = int(daemon.tds.rpartition(":")[2]), "admin", drivers.secret_of(daemon)
    admin, stop, told = drivers.Driver("pyodbc", *login), threading.Event(), set()
    admin.run(SETUP)
    dialogs = [dialog for (dialog,) in admin.run("SELECT dialog FROM sent")]

    def send(db, sender):
        dialog = dialogs[sender]
        number = db.value("UPDATE sent SET n += 1 OUTPUT inserted.n WHERE dialog = ?", dialog)
        db.run("SEND ON CONVERSATION ? (?)", dialog, bytes([sender]) + number.to_bytes(4))
        return ("sent", sender, number)

    def handle(db, _):
        for (body,) in db.run("WAITFOR (RECEIVE TOP (1) message_body FROM b), TIMEOUT 50"):
            db.run("INSERT handled VALUES (?, ?)", body[0], int.from_bytes(body[1:]))
            return ("handled", body[0], int.from_bytes(body[1:]))
        return None

    def work(step, number):
        while not stop.wait(0.01):
            with suppress(pyodbc.OperationalError):
                db = drivers.Driver("pyodbc", *login, autocommit=False)
                while not stop.is_set():
                    done = step(db, number)
                    db.connection.commit()
                    told.add(done)

    try:
        with ThreadPoolExecutor(4) as pool:
            workers = [pool.submit(work, step, n) for step in (send, handle) for n in (0, 1)]
            try:
                for kill in range(4):
                    enough = len(told) + random.Random(kill).randrange(20, 60)
                    while len(told) < enough and not any(one.done() for one in workers):
                        time.sleep(0.001)
                    daemon.kill()
                    daemon.start()
            finally:
                stop.set()
            assert [worker.result() for worker in workers] == [None] * 4
        db = drivers.Driver("pyodbc", *login)
        while handle(db, 0):
            pass
        for sender, dialog in enumerate(dialogs):
            sent = db.value("SELECT n FROM sent WHERE dialog = ?", dialog)
            handled = db.run("SELECT n FROM handled WHERE sender = ? ORDER BY place", sender)
            assert [n for (n,) in handled] == list(range(1, sent + 1))
            assert all(one[2] <= sent for one in told - {None} if one[1] == sender)
    finally:
        daemon.kill()
    audit(daemon.data)
