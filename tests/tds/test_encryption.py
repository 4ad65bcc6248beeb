"""TLS in each of its forms, and when it is required."""

import socket
import ssl

import pytest

from brokerd.daemon import DaemonError
from brokerd.security import identity
from brokerd_client import connect
from support import tds

ENCRYPTED = "SELECT encrypt_option FROM sys.dm_exec_connections WHERE session_id = @@SPID"


def test_each_form_on_loopback(daemon, open_driver):
    pinned = f"ServerCertificate={daemon.settings.data / 'server.crt'}"
    forms = {
        "Encrypt=no": "FALSE",
        "TrustServerCertificate=yes": "TRUE",
        f"Encrypt=strict;{pinned}": "TRUE",
    }
    for options, is_encrypted in forms.items():
        db = open_driver("pyodbc", odbc=options)
        assert db.value(ENCRYPTED) == is_encrypted
        assert db.value("SELECT ?", "語" * 100_000) == "語" * 100_000
    assert open_driver().value(ENCRYPTED) == "FALSE"
    assert not daemon.url.startswith("brokerds")


@pytest.mark.settings(tls_names="mq.example.org,10.1.2.3")
@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "mq.example.org", "10.1.2.3"])
def test_the_certificate_can_be_trusted_for_its_names(daemon, host):
    context = ssl.create_default_context(cafile=daemon.settings.data / "server.crt")
    context.set_alpn_protocols(["tds/8.0"])
    with socket.create_connection(daemon.settings.tds) as plain:
        secured = context.wrap_socket(plain, server_hostname=host)
        assert (secured.version(), secured.selected_alpn_protocol()) == ("TLSv1.3", "tds/8.0")
        secured.close()


def test_a_name_that_the_certificate_lacks_is_refused(daemon, start_daemon):
    daemon.stop()
    with pytest.raises(DaemonError, match=r"does not bear mq\.example\.org\. Delete it"):
        start_daemon(tds="127.0.0.1:0", tls_names="mq.example.org")


@pytest.mark.parametrize("settings", [{"tds": "0.0.0.0:0"}, {"tds": "127.0.0.1:0", "tls": True}])
def test_where_it_is_required(start_daemon, settings):
    from support.drivers import Driver, secret_of

    daemon = start_daemon(**settings)
    login = daemon.settings.tds.port, "admin", secret_of(daemon)
    with pytest.raises(Exception, match=r"(?i)encrypt"):
        Driver("pytds", *login)
    without_prelogin = tds.Raw(*login)
    assert tds.utf16("requires TLS") in without_prelogin.greeting
    without_prelogin.close()
    for name, options in [
        ("pymssql", {}),
        ("pyodbc", {"odbc": "Encrypt=no;TrustServerCertificate=yes"}),
    ]:
        assert Driver(name, *login, **options).value(ENCRYPTED) == "TRUE"


@pytest.mark.settings(tds="0.0.0.0:0", insecure=True)
def test_insecure_lifts_the_requirement(open_driver):
    assert open_driver().value(ENCRYPTED) == "FALSE"


def test_the_operator_s_certificate(start_daemon, tmp_path):
    from support.drivers import Driver, secret_of

    info, key = identity.generate(hosts=["localhost"])
    (tmp_path / "own.crt").write_text(identity.as_pem(info.certificate))
    (tmp_path / "own.key").write_bytes(key)
    daemon = start_daemon(
        tds="127.0.0.1:0", tls_cert=tmp_path / "own.crt", tls_key=tmp_path / "own.key"
    )
    options = f"Encrypt=strict;ServerCertificate={tmp_path / 'own.crt'}"
    db = Driver("pyodbc", daemon.settings.tds.port, "admin", secret_of(daemon), odbc=options)
    with connect(daemon.url) as broker:
        assert db.value(ENCRYPTED) == "TRUE" and broker.view("databases")
