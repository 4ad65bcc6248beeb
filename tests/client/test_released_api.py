"""Every released name of the client keeps working. released_api.txt may only grow."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import brokerd_client

RELEASED = Path(__file__).with_name("released_api.txt").read_text().splitlines()


def describe(name, released):
    """The name and signature, less what was added or made optional after the release."""
    member = attrgetter(name)(brokerd_client)
    if not inspect.isfunction(member):
        return name
    parameters = []
    for one in inspect.signature(member).parameters.values():
        was = re.search(rf"[(* ]{one.name}([=,)])", released)
        is_optional = one.default is not one.empty or one.kind == one.VAR_KEYWORD
        if was or not (is_optional and one.kind in (one.KEYWORD_ONLY, one.VAR_KEYWORD)):
            default = one.empty if was and was[1] != "=" else one.default
            parameters.append(one.replace(annotation=one.empty, default=default))
    kind = " async" if inspect.iscoroutinefunction(member) else ""
    return f"{name}{inspect.Signature(parameters)}{kind}"


def test_released_names_keep_their_signatures():
    assert [describe(line.partition("(")[0], line) for line in RELEASED] == RELEASED


def test_released_attributes_can_be_read_and_set(daemon):
    worker = brokerd_client.Worker("billing", concurrency=2, timeout=3, batch=4)
    assert (worker.queue, worker.concurrency, worker.timeout, worker.batch) == ("billing", 2, 3, 4)
    assert (worker.handlers, worker.share_with, worker.is_stopping) == ({}, None, False)
    with brokerd_client.connect(daemon.url, reconnect_timeout=5) as broker:
        broker.reconnect_timeout += 1
        assert (broker.reconnect_timeout, broker.is_closed) == (6, False)
        assert brokerd_client.Transaction(broker).connection is None
    assert broker.is_closed
