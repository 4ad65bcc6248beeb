"""Users, permissions and TLS for clients."""

import logging
import shutil
import stat
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import brokerd_client as client
from brokerd.admin.views import VIEWS
from brokerd_client import PermissionDenied
from brokerd_protocol.operations import READERS
from support.helpers import PATIENCE, await_readers, begin, column, do, fail, in_thread, take, texts
from support.wire import Wire

PASSWORD = "correct horse"


def url_of(daemon, name, password=PASSWORD, database="master"):
    place = urlsplit(daemon.url).netloc.rpartition("@")[2]
    return client.address.format_url(place, name, password, database)


@pytest.fixture
def broker(daemon):
    with client.connect(daemon.url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        yield broker


@pytest.fixture
def user(daemon, broker):
    with ExitStack() as stack:

        def make(name, *grants):
            broker.create_user(name, PASSWORD)
            for permission, *scope in [("connect",), *grants]:
                broker.grant(permission, to=name, **dict(*scope))
            return stack.enter_context(client.connect(url_of(daemon, name)))

        yield make


SHOP = [("receive", {"queue": "shop"}), ("send", {"service": "billing"})]
HARMLESS = "commit rollback savepoint claim_key await_sweep view prepare settle in_doubt".split()
ABOUT_ITS_OWN_WORK = ["release_savepoint", "rollback_savepoint", "bury"]


def test_every_operation_is_denied_to_a_user_with_no_rights(daemon, broker, user):
    dialog = begin(broker, "secret body")
    (message,) = fail(broker)
    user("nobody")
    names = {"queue": "billing", "service": "billing", "from_service": "shop", "name": "billing"}
    names |= {"dialog": dialog.bytes, "dialogs": [dialog.bytes], "group": message.group.bytes}
    names |= {"id": message.id, "to": "nobody", "permission": "admin", "action": "discard"}
    spare = ["billing", 1, True, b"x", bytes(16), [b"x"], {}, "none"]
    before = {name: broker.view(name) for name in VIEWS}
    with Wire(daemon.url) as wire:
        assert wire.hello(user="nobody", secret=PASSWORD)["t"] == "welcome"
        for name, reader in READERS.items():
            op = {"op": name}
            for field, kind in reader.kinds.items():
                if field not in reader.defaults or (name, field) == ("receive", "queue"):
                    op[field] = next(
                        v
                        for v in [names.get(field), *spare]
                        if (v and kind.accepts(v)) or (v == {} and kind.accepts(v))
                    )
            if name == "tsql":
                op["text"] = "RECEIVE * FROM billing"
            answer = wire.ask(op)
            if name not in HARMLESS + ABOUT_ITS_OWN_WORK:
                assert answer.get("number") == PermissionDenied.number, name
            wire.write({"t": "cancel", "tx": answer["tx"]})
        for name in VIEWS:
            rows = wire.ask({"op": "view", "name": name})["result"]["rows"]
            assert "billing" not in str(rows) and "secret" not in str(rows), name
    assert {name: broker.view(name) for name in VIEWS} == before


def test_each_grant_opens_only_its_own_door(broker, user):
    shop, clerk = user("shop", *SHOP), user("clerk", ("receive", {"queue": "billing"}))
    begin(shop, "order")
    with clerk.transaction() as tx:
        tx.reply(tx.receive("billing")[0], "paid")
    assert texts(take(shop, "shop")) == ["paid"]
    for forbidden in (
        lambda: take(shop),
        lambda: shop.peek("billing"),
        lambda: begin(shop, "forged", source="billing"),
        lambda: begin(clerk, "unasked", source="billing", target="shop"),
        lambda: take(shop, "absent"),
    ):
        with pytest.raises(PermissionDenied, match="brokerd grant"):
            forbidden()


def test_connect_is_needed_and_is_per_database(daemon, broker, user):
    user("ada")
    broker.create_database("other")
    for database in ("other", "absent"):
        with pytest.raises(PermissionDenied, match="connect"):
            client.connect(url_of(daemon, "ada", database=database))


def test_a_revoke_bites_on_a_waiting_reader_and_on_open_work(broker, user):
    shop = user("shop", *SHOP)
    dialog = begin(shop, "first")
    waiting = in_thread(take, shop, "shop", timeout=None)
    await_readers(broker, "shop", 1)
    with pytest.raises(PermissionDenied), shop.transaction() as tx:
        tx.send(dialog, "second")
        tx.flush()
        broker.revoke("send", to="shop", service="billing")
    with pytest.raises(PermissionDenied):
        waiting.result(PATIENCE)
    with pytest.raises(PermissionDenied):
        do(shop, "send", dialog, "third")
    broker.drop_user("shop")
    with pytest.raises(PermissionDenied):
        take(shop, "shop")
    assert texts(take(broker)) == ["first"]


def test_an_owner_uses_changes_and_shares_what_it_made_and_cannot_steal(broker, user):
    ada, bob = user("ada", ("define",)), user("bob")
    ada.create_service("own")
    for theft in (
        lambda: ada.alter_service("billing", queue="own"),
        lambda: ada.create_service("front", queue="billing"),
        lambda: ada.grant("receive", to="ada", queue="billing"),
        lambda: ada.grant("receive", to="ada"),
    ):
        with pytest.raises(PermissionDenied):
            theft()
    broker.revoke("define", to="ada")
    do(ada, "post", "own", "own", "note")
    ada.alter_queue("own", retention=True)
    ada.grant("receive", to="bob", queue="own")
    assert texts(take(bob, "own")) == ["note"]


def test_views_show_only_what_the_caller_may_see(broker, user):
    shop, watcher = user("shop", *SHOP), user("watcher", ("monitor",))
    broker.create_service("other")
    for source in ("shop", "other"):
        begin(broker, f"held {source}", source=source, target="absent")
        do(broker, "post", source, "absent", f"dead {source}", lifetime=0.001)
    take(broker, timeout=0.05)
    assert column(shop, "transmission_queue", "message_body") == [b"held shop"]
    assert column(shop, "dead_letters", "message_body") == [b"dead shop"]
    assert column(shop, "services", "name") == ["shop", "billing"]
    assert column(watcher, "dead_letters", "message_body") == [None, None]
    assert watcher.view("transmission_queue", message_body="held shop") == []
    assert watcher.status()["healthy"]


def test_a_user_cannot_take_over_anothers_client(daemon, user):
    user("ada")
    with Wire(daemon.url) as admin, Wire(daemon.url) as thief:
        theirs = admin.hello()
        mine = thief.hello(
            user="ada", secret=PASSWORD, client=theirs["client"], epoch=theirs["epoch"]
        )
        assert mine["client"] != theirs["client"] and admin.ask({"op": "status"})["t"] == "reply"


def test_passwords_are_hashed_checked_and_never_logged(daemon, broker, user, caplog):
    caplog.set_level(logging.INFO)
    user("ada")
    broker.create_user("ada", PASSWORD)
    with pytest.raises(client.ObjectExists):
        broker.create_user("ada", "another")
    daemon.restart()
    guesses = [in_thread(client.connect, url_of(daemon, name, "guess!")) for name in ("ada", "eve")]
    begin(broker, "real work goes on")
    for guess in guesses:
        assert isinstance(guess.exception(PATIENCE), client.LoginFailed)
    with client.connect(url_of(daemon, "ada")) as ada:
        ada.alter_user("ada", "new one")
    with pytest.raises(client.LoginFailed):
        client.connect(url_of(daemon, "ada"))
    assert "Login of 'ada' failed" in caplog.text and "guess!" not in caplog.text
    files = list(daemon.settings.data.iterdir())
    stored = b"".join(path.read_bytes() for path in files if path.name == "broker.db-wal")
    assert b"$argon2id$" in stored and b"new one" not in stored
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


@pytest.mark.settings(tls=True)
def test_tls_with_a_pinned_certificate(daemon, open_broker, command):
    assert daemon.url.startswith("brokerds://")
    url = command("--url", daemon.url, "user", "create", "ada").strip()
    command("--url", daemon.url, "grant", "admin", "--to", "ada")
    daemon.restart()
    broker = open_broker(url)
    broker.create_service("shop")
    begin(broker, large := bytes(range(256)) * 40_000, target="shop")
    assert take(broker, "shop")[0].body == large
    with pytest.raises(client.LoginFailed, match="fingerprint"):
        client.connect(url[:-64] + "0" * 64)
    with pytest.raises(client.LoginFailed, match="not trusted"):
        client.connect(url.partition("?")[0])
    with pytest.raises(client.ConnectionLost, match="brokerds://"):
        client.connect(url.partition("?")[0].replace("brokerds", "brokerd"))


def test_tls_with_the_operators_certificate(start_daemon, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=9))
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (tmp_path / "cert").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    (tmp_path / "key").write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain))
    daemon = start_daemon(tls_cert=tmp_path / "cert", tls_key=tmp_path / "key")
    url = f"{daemon.url.partition('?')[0]}?ca={tmp_path / 'cert'}"
    with client.connect(url.replace("127.0.0.1", "localhost")) as broker:
        assert [finding["kind"] for finding in broker.diagnose()] == ["certificate"]
    with pytest.raises(client.LoginFailed, match="mismatch"):
        client.connect(url)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_with_an_authority_made_by_plain_openssl(start_daemon, tmp_path):
    def openssl(line):
        subprocess.run(["openssl", *line.split()], cwd=tmp_path, check=True, capture_output=True)

    def issue(name, by, extension):
        openssl(f"req {new_key} {name}.key -subj /CN={name} -out {name}.csr")
        (tmp_path / "extension").write_text(extension)
        signer = f"-CA {by}.pem -CAkey {by}.key -CAcreateserial -extfile extension"
        openssl(f"x509 -req -in {name}.csr {signer} -out {name}.pem")

    def serve(name):
        files = {"tls_cert": tmp_path / f"{name}.pem", "tls_key": tmp_path / f"{name}.key"}
        url = start_daemon(name, **files).url.partition("?")[0]
        return lambda ca: client.connect(f"{url}?ca={tmp_path / ca}").close()

    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout"
    for name in ("root", "other"):
        openssl(f"req -x509 {new_key} {name}.key -subj /CN={name} -out {name}.pem")
    here = "subjectAltName = IP:127.0.0.1"
    issue("direct", "root", here)
    issue("middle", "root", "basicConstraints = CA:TRUE")
    issue("indirect", "middle", here)
    issue("misused", "root", f"{here}\nextendedKeyUsage = clientAuth")
    direct, indirect, misused = map(serve, ("direct", "indirect", "misused"))
    direct("root.pem")
    indirect("middle.pem")
    with pytest.raises(client.LoginFailed, match=r"No authority in .*other\.pem signed it"):
        direct("other.pem")
    with pytest.raises(client.LoginFailed, match="missing intermediate"):
        indirect("root.pem")
    with pytest.raises(client.LoginFailed, match=r"purpose.*issued anew"):
        misused("root.pem")
    with pytest.raises(client.InvalidArgument, match="ca file cannot be used"):
        direct("root.key")


def test_a_restricted_export_does_not_claim_that_there_is_no_local_route(daemon, user, command):
    user("shop", *SHOP)
    assert "local_route = true" in command("--url", url_of(daemon, "shop"), "export")


def test_a_user_who_may_no_longer_connect_learns_nothing_of_prepared_transactions(daemon):
    with client.connect(daemon.url) as broker, Wire(daemon.url) as wire:
        broker.create_user("ada", "password")
        broker.grant("connect", to="ada")
        wire.hello(user="ada", secret="password")
        broker.revoke("connect", to="ada")
        assert wire.ask({"op": "in_doubt", "table": bytes(16)})["name"] == "PermissionDenied"


def test_a_create_that_changes_nothing_needs_only_the_use_of_its_object(daemon):
    def define(broker):
        broker.create_database("master")
        broker.create_message_type("t", validation="json")
        broker.create_contract("c", {"t": "any"})
        broker.create_queue("mine", retry_delay=5)
        broker.create_service("mine", contracts=["c", "DEFAULT"])
        broker.create_service("target")
        broker.create_topic("news")
        broker.subscribe("news", "mine")
        broker.create_schedule("s", "@daily", "mine", "target", "hi")

    with client.connect(daemon.url) as admin:
        define(admin)
        admin.create_service("secret")
        admin.create_user("app", "password")
        admin.grant("connect", to="app")
        admin.grant("receive", to="app", queue="mine")
        admin.grant("send", to="app", service="target")
    with client.connect(f"brokerd://app:password@{daemon.url.partition('@')[2]}") as broker:
        define(broker)
        for change in (
            lambda: broker.create_service("secret"),
            lambda: broker.create_service("absent"),
            lambda: broker.create_service("mine", queue="secret"),
            lambda: broker.create_queue("mine", retry_delay=6),
            lambda: broker.create_queue("target"),
            lambda: broker.subscribe("news", "target"),
            lambda: broker.create_schedule("s", "@hourly", "mine", "target", "hi"),
            lambda: broker.alter_schedule("s", body="other"),
            lambda: broker.create_database("other"),
            lambda: do(broker, "cancel", "secret", "label"),
        ):
            with pytest.raises(client.PermissionDenied):
                change()
