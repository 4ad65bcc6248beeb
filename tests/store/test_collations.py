"""The order of text in an index is the same on every Python, and older files are brought to it."""

import hashlib
import random
import sqlite3
import unicodedata
from contextlib import closing

import pytest

import unicode_tables
from brokerd.daemon import DaemonError
from brokerd.tables import folding, unicode14
from brokerd.testing import ThreadDaemon
from brokerd_client import BrokerError, connect
from record_formats import FOLDER
from record_unicode import NAMES, NEW
from support.helpers import do

on_unicode_14 = pytest.mark.skipif(
    unicodedata.unidata_version != "14.0.0", reason="only Python 3.11 has Unicode 14"
)
EVERY_CHARACTER = " ".join(unicode_tables.CHARACTERS)


def folded(text):
    return folding.decompose(folding.lower(text))


def as_python_folds(text):
    return unicodedata.normalize("NFD", text.lower())


def test_every_character_folds_the_same_on_any_python():
    digest = hashlib.sha256(folded(EVERY_CHARACTER).encode(errors="surrogatepass"))
    assert digest.hexdigest()[:16] == "e1090effaaebf982"


@on_unicode_14
def test_the_tables_are_those_of_unicode_14():
    for name, items in unicode_tables.tables().items():
        assert getattr(unicode14, name).split() == items
    assert folded(EVERY_CHARACTER) == as_python_folds(EVERY_CHARACTER)


def test_sigmas_and_accents_fold_by_their_neighbours_as_in_python():
    chance, pool = random.Random(1), "\u03a3\u03a3\u03c3aA.' 1\u0301\u0345\u0323\u0130\u02b0\u0f73"
    for _ in range(5000):
        text = "".join(chance.choices(pool, k=chance.randint(1, 7)))
        assert folded(text) == as_python_folds(text)


def test_what_the_migration_passes_over_folds_as_this_python_does():
    settled = "".join(filter(folding.is_settled, unicode_tables.CHARACTERS[:0x10000]))
    assert "é" in settled and folded(settled) == as_python_folds(settled)


@pytest.fixture
def restored(command, tmp_path):
    def restore(unicode):
        command("restore", FOLDER / f"unicode-{unicode}.zip", "--data", tmp_path / "data")
        return tmp_path / "data" / "tables" / "2.db"

    return restore


def names(broker, where="1 = 1", **variables):
    rows = do(broker, "tsql", f"SELECT Name FROM Words WHERE {where}", **variables)
    return sorted(row["Name"] for row in rows)


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("unicode", [14, 16])
def test_a_released_file_from_any_python_opens_whole(
    restored, start_daemon, command, caplog, unicode, is_compacted
):
    path, twins = restored(unicode), sorted(name for name in NAMES if name.startswith("a"))
    before = path.read_bytes()
    assert command("check", "--data", path.parents[1], "--json")["ok"]
    assert path.read_bytes() == before
    if is_compacted:
        command("compact", "--data", path.parents[1])
    with connect(start_daemon().url) as broker:
        if unicode == 14:  # there, they always were one key
            twins = twins[1:]
        assert ("All are kept" in caplog.text) == (unicode == 16)
        assert names(broker, "Name = @name", name=twins[0]) == twins
        others = [name for name in NAMES if not name.startswith("a")]
        assert names(broker) == sorted(others + twins)
        for name in others:
            assert names(broker, "Name = @name", name=name) == [name]
        for name in (NEW, "THÉ", twins[0]):
            with pytest.raises(BrokerError, match="duplicate key"):
                do(broker, "tsql", "INSERT Words VALUES (@name, 0x02, 0)", name=name)
        do(broker, "tsql", "UPDATE Words SET n = 2")
        last = "DATALENGTH(Name) = 6 AND CAST(Name AS VARBINARY) = CAST(@name AS VARBINARY)"
        with pytest.raises(BrokerError, match="duplicate key"):
            do(broker, "tsql", f"UPDATE Words SET Name = N'THÉ' WHERE {last}", name=twins[-1])


def test_other_damage_to_a_released_file_is_still_found(restored, command):
    path = restored(16)
    content = path.read_bytes()
    with closing(sqlite3.connect(path)) as db:
        query = "SELECT max(rootpage) FROM sqlite_master WHERE type = 'table'"
        start = (db.execute(query).fetchone()[0] - 1) * 4096
    path.write_bytes(content[:start] + content[start:].replace(b"th\xc3", b"zh\xc3", 1))
    assert "missing from index" in command("check", "--data", path.parents[1], status=1)


def test_a_file_from_a_later_brokerd_is_not_called_damaged(restored, command):
    path = restored(14)
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade brokerd" in command("check", "--data", path.parents[1], status=1)
    with pytest.raises(DaemonError, match="Upgrade brokerd"):
        ThreadDaemon(path.parents[1]).start()
