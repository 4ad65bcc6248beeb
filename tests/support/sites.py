"""Linked daemons for tests: the shop dials the office through a proxy."""

from typing import NamedTuple

from support.helpers import PATIENCE, column, eventually, take

QUICK = {"link_retry_time": "0.1s"}


class Site(NamedTuple):
    daemon: object
    broker: object


class Sites(NamedTuple):
    shop: object
    office: object
    proxy: object
    shop_daemon: object
    office_daemon: object


def link(guest, host, proxy=None, names=("office", "shop"), allow=("billing",), back=()):
    address = proxy and f"127.0.0.1:{proxy.port}"
    token = host.invite_link(names[1], allow=allow, address=address)
    assert guest.join_link(names[0], token, allow=back)["is_up"]


def link_state(broker, name=None):
    (state,) = column(broker, "links", "state", **({"name": name} if name else {}))
    return state


def await_state(broker, wanted, name=None):
    eventually(lambda: link_state(broker, name) == wanted)


def await_reason(broker, words):
    def reasons():
        found = column(broker, "transmission_queue", "transmission_status")
        return found if found and all(words in reason for reason in found) else None

    return eventually(reasons)


def await_quiet(*brokers):
    for _ in range(2):  # an acknowledgement on one side may set off a message on the other
        eventually(lambda: not any(b.status()["transmission_queue"] for b in brokers))


def collect(broker, count, queue="billing"):
    messages = []
    while len(messages) < count:
        batch = take(broker, queue, timeout=PATIENCE, top=count - len(messages), groups=100)
        assert batch, f"only {len(messages)} of {count} came"
        messages += batch
    return messages


def cut(sites):
    sites.proxy.refusing = True
    sites.proxy.cut()
    await_state(sites.shop, "down")


def heal(sites):
    sites.proxy.refusing = False
    await_state(sites.shop, "up")
