"""What migration tools, ORMs and libraries ask of the catalog."""

import pytest

SCHEMA = """
CREATE TABLE parent (id int CONSTRAINT pk PRIMARY KEY, code int, size int CHECK (size > 0))
CREATE UNIQUE INDEX by_code ON parent (code) WHERE code IS NOT NULL
CREATE TABLE child (id int, parent int CONSTRAINT fk REFERENCES parent ON DELETE CASCADE)
CREATE INDEX by_parent ON child (parent, id)
INSERT parent VALUES (1, 10, 1) INSERT child VALUES (7, 1)
"""


@pytest.fixture
def db(open_driver):
    driver = open_driver("pyodbc")
    driver.run(SCHEMA)
    return driver


def test_renaming_keeps_rows_keys_and_triggers(db):
    db.run("CREATE TRIGGER copy ON parent AFTER INSERT AS INSERT child VALUES (8, 1)")
    assert db.value("SELECT code FROM parent") == 10
    db.run("""EXEC sp_rename 'parent.id', number, 'COLUMN'
              EXEC sp_rename '[dbo].[parent].[code]', 'tag'
              EXEC sp_rename 'parent.by_code', 'by_tag', 'INDEX'
              EXEC sp_rename 'fk', 'to_owner', 'OBJECT'
              EXEC sp_rename 'dbo.parent', 'owner'""")
    assert db.run("SELECT number, tag FROM owner") == [(1, 10)]
    for text, said in {
        "SELECT code FROM parent": "Invalid object name",
        "INSERT owner VALUES (2, 10, 1)": "by_tag",
        "INSERT child VALUES (9, 5)": "to_owner",
    }.items():
        with pytest.raises(Exception, match=said):
            db.run(text)
    db.run("INSERT owner VALUES (2, NULL, 1), (3, NULL, 1)")
    assert db.value("SELECT COUNT(*) FROM child") == 2
    db.run("DELETE owner WHERE number = 1")
    assert db.value("SELECT COUNT(*) FROM child") == 0


def test_a_rename_rolls_back_and_is_checked(db, open_driver):
    db.run("BEGIN TRAN EXEC sp_rename 'child', 'other' ROLLBACK")
    db.run("CREATE VIEW seen AS SELECT id FROM child")
    for arguments, number in {
        "'child', 'parent'": 15335,
        "'child', 'billing'": 15335,
        "'child.id', 'PARENT'": 15335,
        "'parent.by_code', 'pk'": 15335,
        "'parent.size', 'x'": 15336,
        "'parent.id', 'x', 'INDEX'": 15248,
        "'nothing', 'x'": 15248,
        "'child', NULL": 15223,
        "'seen', 'x'": 60200,
        "'master', 'x', 'DATABASE'": 60200,
    }.items():
        with pytest.raises(Exception, match=rf"\({number}\)"):
            db.run(f"EXEC sp_rename {arguments}")
    db.run("CREATE LOGIN reader WITH PASSWORD = 'p' CREATE USER reader")
    reader = open_driver(user="reader", password="p")
    with pytest.raises(Exception, match="define"):
        reader.run("EXEC sp_rename 'child', 'other'")
    with pytest.raises(Exception, match="may see"):
        reader.run("EXEC sp_helptext 'seen'")


def test_keys_indexes_and_texts_are_listed(db):
    key = ("parent", "id", "master", "dbo", "child", "parent", 1, 1, 0, "fk", "pk", 7)
    for asked in ({"table": "parent"}, {"foreignTable": "child"}):
        assert [tuple(row)[2:] for row in db.cursor.foreignKeys(**asked)] == [key]
    assert not db.cursor.foreignKeys(table="child").fetchall()
    indexes = [(row[3], row[5], row[8]) for row in db.cursor.statistics("child")]
    assert indexes == [(None, None, None), (1, "by_parent", "parent"), (1, "by_parent", "id")]
    assert len(db.cursor.statistics("child", unique=True).fetchall()) == 1
    used = "SELECT TABLE_NAME FROM INFORMATION_SCHEMA.CONSTRAINT_TABLE_USAGE"
    assert db.value(f"{used} WHERE CONSTRAINT_NAME = 'fk'") == "child"
    text = f"CREATE PROC long AS\nPRINT '{'x' * 300}'\n"
    db.run(text)
    pieces = [piece for (piece,) in db.run("EXEC sp_helptext 'dbo.long'")]
    assert ("".join(pieces), len(pieces)) == (text, 3)
    assert db.value("SELECT CREATED FROM INFORMATION_SCHEMA.ROUTINES")


def test_catalog_procedures_answer_as_the_version_that_is_asked_for(db):
    db.run("CREATE PROC one AS RETURN")
    widths = {"sp_columns parent": 19, "sp_columns_90 parent": 29, "sp_sproc_columns one": 20}
    assert {call: len(db.run(f"EXEC {call}")[0]) for call in widths} == widths
    assert db.run("EXEC sp_tables '', '', '%'") == [("master", None, None, None, None)]
    assert (None, "dbo", None, None, None) in db.run("EXEC sp_tables '', '%', ''")
    assert [row[3] for row in db.run("EXEC sp_tables '', '', '', '%'")] == ["TABLE", "VIEW"]


def test_a_union_is_ordered_by_what_its_first_select_lists(db):
    rows = db.run("""SELECT a = p.code, b = ABS(p.id) FROM parent p
                     UNION SELECT 10, 0 UNION SELECT 20, 5 ORDER BY p.[Code] DESC, abs(id)""")
    assert rows == [(20, 5), (10, 0), (10, 1)]
    swapped = "SELECT id = code, code = id FROM parent p UNION SELECT 2, 2 ORDER BY"
    assert db.run(f"{swapped} id") == [(2, 2), (10, 1)]
    assert db.run(f"{swapped} p.id") == [(10, 1), (2, 2)]


def test_what_django_sends(db):
    db.cursor.execute("SET DATEFORMAT ymd; SET DATEFIRST 7")
    assert "has no effect" in db.cursor.messages[0][1]
    paths = {"$.a": 1, "$.b[0]": 1, "$.b[1]": 0, "strict $.c": 0, None: None}
    for path, exists in paths.items():
        assert db.value("""SELECT JSON_PATH_EXISTS('{"a":null,"b":[1]}', ?)""", path) == exists
    assert db.value("SELECT JSON_PATH_EXISTS('no', '$.a')") == 0
