"""The sys. views."""

import pytest

import brokerd_client as client
from support.helpers import begin, column, converse


def test_the_two_endpoints_of_a_dialog(broker):
    handles = converse(broker, lifetime=600)
    initiator, target = broker.view("sys.conversation_endpoints")
    assert (initiator["conversation_handle"], target["conversation_handle"]) == handles
    for shared in ("conversation_id", "lifetime", "service_contract_id", "far_broker_instance"):
        assert initiator[shared] == target[shared] is not None
    assert [initiator[c] for c in ("is_initiator", "state_desc", "far_service")] == [
        True,
        "CONVERSING",
        "billing",
    ]
    assert (initiator["send_sequence"], target["receive_sequence"]) == (1, 1)
    assert [target["service_id"]] == column(broker, "services", "service_id", name="billing")


def test_views_are_filtered_and_paged(broker):
    with broker.transaction() as tx:
        dialogs = [tx.begin_dialog("shop", f"missing {n % 2}") for n in range(2500)]
        tx.send(dialogs, "x")
    for view, far in [
        ("conversation_endpoints", "far_service"),
        ("transmission_queue", "to_service_name"),
    ]:
        assert column(broker, view, "conversation_handle") == dialogs
        page = column(
            broker, view, "conversation_handle", offset=995, limit=10, **{far: "missing 1"}
        )
        assert page == dialogs[1::2][995:1005]
        assert len(broker.view(view, conversation_handle=dialogs[1700])) == 1
    assert len(broker.view("conversation_groups")) == 2500


def test_a_misspelt_view_or_column_is_corrected(broker):
    begin(broker)
    with pytest.raises(client.UnknownObject, match="Did you mean 'dead_letters'"):
        broker.view("dead_letter")
    with pytest.raises(client.InvalidArgument, match="Did you mean 'state'"):
        broker.view("conversation_endpoints", stat="SO")
    assert broker.view("conversation_endpoints", state="SO' OR '1") == []


def test_a_peek_goes_past_large_bodies_and_a_body_matches_its_text(broker):
    begin(broker, *[bytes(2_000_000)] * 5)
    assert len(broker.peek("billing")) == 5
    begin(broker, "hi", "ho", target="nobody")
    assert len(broker.view("transmission_queue", message_body="hi")) == 1
