"""How the commands read text files, and line up tables."""

import pytest

from brokerd import settings
from brokerd.security import identity
from brokerd_protocol.text import decode

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.fixture
def run_script(daemon, command, tmp_path):
    def run(content, *flags, status=0):
        (path := tmp_path / "script.sql").write_bytes(content)
        return command("--url", daemon.url, "sql", path, *flags, status=status)

    return run


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_script_reads_the_same_in_each_encoding(run_script, encoding):
    assert run_script("".encode(encoding)) == ""
    for text in ("é", "“q”", "„Gruß“", "“CAFÉ”", "“IRMÃ”", "“café…”", "déjà vu à São João, 5 €"):
        assert run_script(f"PRINT N'{text}'\r\n".encode(encoding)) == f"{text}\n"


@pytest.mark.parametrize("text", ["JOSÉ\u2019S café", "Ø½ Zoll, 90°", "M6\xd7½, 90°", "Maß² für"])
def test_windows_1252_that_forms_a_stray_utf_8_letter_is_still_read(run_script, text):
    assert run_script(f"PRINT N'{text}'".encode("cp1252")) == f"{text}\n"


def test_a_bad_byte_that_breaks_a_long_character_counts_once(run_script):
    assert "0x80" in run_script(b"PRINT 'caf\xc3\xa9' -- it?\x80\x99s", status=1)


@pytest.mark.parametrize("text", ["é", "注", "л", "ESPAÑA", "déjà vu 🎉"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_one_bad_byte_in_utf_8_is_an_error(run_script, text, encoding):
    content = f"PRINT N'{text}'\n".encode(encoding) + b"-- caf\xe9\n"
    error = run_script(content, status=1)
    assert "script.sql:2: The file looks like UTF-8 text, but the byte 0xE9" in error
    assert run_script(content.removeprefix(b"\xef\xbb\xbf"), "--encoding", "latin-1")


def test_utf_16_that_is_cut_short_is_an_error(run_script):
    assert "like UTF-16" in run_script("PRINT 1\nPRINT 2".encode("utf-16")[:-1], status=1)


@pytest.mark.parametrize("encoding", [*ENCODINGS[:-1], "utf-32", "utf-32-le", "utf-32-be"])
def test_other_text_reads_the_same_in_each_unicode_encoding(
    daemon, broker, command, tmp_path, encoding
):
    def saved(text):
        (path := tmp_path / "file").write_bytes(text.replace("\n", "\r\n").encode(encoding))
        return path

    assert [decode(text.encode(encoding)) for text in ("a", "a注")] == ["a", "a注"]
    assert settings.read_file(saved('# é\nmax_body = "1KiB"\n')) == {"max_body": 1024}
    info, _ = identity.generate()
    assert identity.read_file(saved(identity.as_pem(info.certificate)).read_bytes()) == info
    schema = '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="é"/></schema>'
    flags = "--validation", "valid_xml", "--schema", saved(schema)
    command("--url", daemon.url, "message-type", "create", "t", *flags)
    assert broker.view("service_message_types", name="t")[0]["schema"] == schema


def test_wide_characters_line_up_and_brackets_stay_text(daemon, broker, command, run_script):
    names = ["注文", "🎉", "❤️", "e\u0301", "[/b]:x:"]
    padded = ["注文     ", "🎉       ", "❤️       ", "e\u0301        ", "[/b]:x:  "]
    query = " UNION ALL ".join(f"SELECT N'{name}' AS a, 0 AS b" for name in names)
    lines = run_script(query.encode()).splitlines()
    assert lines[:7] == ["a        b", "-------  -", *(f"{cell}0" for cell in padded)]
    for name in names:
        broker.create_queue(name)
    shown = command("--url", daemon.url, "view", "service_queues", "--columns", "name,depth")
    assert {f"{cell}0" for cell in padded} <= set(shown.splitlines())


def test_a_long_body_is_cut_by_its_width(daemon, broker, command):
    broker.create_service("wide")
    with broker.transaction() as tx:
        tx.post("wide", "wide", "注" * 50)
    assert "注" * 28 + " ..." in command("--url", daemon.url, "peek", "wide")
