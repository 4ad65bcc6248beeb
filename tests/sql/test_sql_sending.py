"""Many SENDs in one transaction, which its commit joins into runs where it can."""

import pytest

from support.helpers import dead, drain, texts

BEGIN = """
DECLARE @a UNIQUEIDENTIFIER, @b UNIQUEIDENTIFIER
BEGIN DIALOG @a FROM SERVICE shop TO SERVICE 'billing'
BEGIN DIALOG @b FROM SERVICE shop TO SERVICE 'billing'
"""


@pytest.fixture(params=["", "CREATE TABLE t (n INT)"], ids=["alone", "with a table"])
def run(request, daemon, command):
    def run(text):
        script = f"BEGIN TRAN {request.param} {BEGIN} {text} COMMIT"
        command("--url", daemon.url, "sql", "-Q", script)

    return run


def test_each_keeps_its_dialog_type_encoding_and_place(broker, daemon, run):
    run("""
        SEND ON CONVERSATION (@a, @b) (N'é1')
        SEND ON CONVERSATION @b (N'é2')
        SAVE TRAN here
        SEND ON CONVERSATION @b (N'undone')
        ROLLBACK TRAN here
        SEND ON CONVERSATION @b (N'é3')
        SEND ON CONVERSATION @b ('é4')
        SEND ON CONVERSATION @b MESSAGE TYPE other ('é5')
        SEND ON CONVERSATION @a ('é6')
    """)
    daemon.restart()
    assert [(m.sequence, m.type, m.text) for m in drain(broker)] == [
        (0, "DEFAULT", "é1"),
        (1, "DEFAULT", "é6"),
        (0, "DEFAULT", "é1"),
        (1, "DEFAULT", "é2"),
        (2, "DEFAULT", "é3"),
        (3, "DEFAULT", "é4"),
        (4, "other", "é5"),
    ]


def test_more_than_one_run_holds(broker, run):
    run("""
        DECLARE @n INT = 0
        WHILE @n < 300 BEGIN SEND ON CONVERSATION @a (CONCAT(@n, SPACE(999))) SET @n += 1 END
    """)
    assert [int(text) for text in texts(drain(broker))] == list(range(300))


def test_an_invalid_one_does_not_take_those_before_it(broker, run):
    broker.create_message_type("j", validation="json")
    run(" ".join(f"SEND ON CONVERSATION @a MESSAGE TYPE j ('{b}')" for b in ("1", "oops", "3")))
    assert texts(drain(broker)) == ["1", "ERROR -8499"]
    assert dead(broker) == ["oops", "3"]
