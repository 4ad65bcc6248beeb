"""Generated input for the decoders, the validators and the two protocols' state machines."""

import json
import os
import tracemalloc
from contextlib import suppress
from xml.sax.saxutils import escape, quoteattr

import msgpack
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from brokerd.engine.validation import find_fault
from brokerd.links.token import Token
from brokerd_client import InvalidArgument, connect
from brokerd_protocol import errors, frames, framing, links, operations, system
from support.helpers import begin, column, dead, drain, take, texts
from support.rogue import Rogue, parcel
from support.wire import Wire

# EXAMPLES=10000 searches further, from a random seed.
searching = settings(
    max_examples=int(os.environ.get("EXAMPLES", 150)),
    derandomize="EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=8)
    | st.binary(max_size=17)
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner)
)

ID = [bytes([number]) * 16 for number in range(3)]
USUAL = [
    None,
    True,
    False,
    0,
    1,
    2,
    3,
    -1,
    2**63 - 1,
    0.01,
    "",
    "shop",
    "billing",
    "DEFAULT",
    "post",
]
USUAL += ["request", system.END, system.ERROR, "g", "local", "services", b"", *ID, [], ID[:1]]
USUAL += [2**31 - 1, 2**64 - 1, float("nan"), float("inf"), "\0\ufffe]]>&", "é" * 300]
USUAL += [[b"x"], [b"x", b"y"], [system.error_body(system.ErrorInfo(1, "no"))], ["billing"], {}]


def fields_of(reader, leave_out=()):
    """Mostly fields that pass the reader, so that the rules behind it are reached."""

    def fitting(kind):
        return st.sampled_from([value for value in USUAL if kind.accepts(value)] or [None])

    kinds = {name: fitting(k) for name, k in reader.kinds.items() if name not in leave_out}
    required = {name: kinds.pop(name) for name in list(kinds) if name not in reader.defaults}
    return st.fixed_dictionaries(required, optional=kinds)


@searching
@given(st.lists(st.dictionaries(st.text(max_size=4), st.binary()), max_size=5), st.randoms())
def test_frames_survive_any_cutting_of_the_stream(contents, chance):
    sent = [content | {"t": "x"} for content in contents]
    stream, splitter, found = b"".join(map(framing.encode, sent)), framing.Splitter(), []
    while stream:
        cut = chance.randint(1, len(stream))
        splitter.feed(stream[:cut])
        stream = stream[cut:]
        found += map(framing.decode_from_client, iter(splitter.next, None))
    assert found == sent


@searching
@given(st.binary(max_size=200) | values.map(msgpack.packb), st.sampled_from([1, 50, 5000]))
def test_any_payload_is_a_frame_or_a_refusal_in_bounded_memory(payload, repeats):
    tracemalloc.start()
    try:
        with suppress(errors.ProtocolError):
            assert isinstance(framing.decode_from_client(payload * repeats)["t"], str)
        assert tracemalloc.get_traced_memory()[1] < 150_000_000 + 100 * len(payload) * repeats
    finally:
        tracemalloc.stop()


@searching
@given(st.data())
def test_any_fields_are_read_or_refused(data):
    readers = data.draw(st.sampled_from([frames.READERS, links.READERS, operations.READERS]))
    name = data.draw(st.sampled_from(sorted(readers)))
    keys = st.sampled_from([*readers[name].kinds, "_hint", b"bytes"])
    fields = data.draw(fields_of(readers[name])) | data.draw(st.dictionaries(keys, values))
    if readers is operations.READERS:
        (read,) = operations.read_operations([fields | {"op": name}])
        assert isinstance(read, readers[name].cls | operations.Unreadable)
    else:
        with suppress(errors.ProtocolError):
            assert isinstance(frames.read_frame(fields | {"t": name}, readers), readers[name].cls)


@searching
@given(st.text(max_size=30) | st.binary(max_size=60).map(lambda b: "brokerd1_" + b.hex()))
def test_any_text_is_a_token_or_a_refusal(text):
    with pytest.raises(errors.LinkFailed):
        Token.read(text)


XML = "< > </ /> a = \" ' &amp; & <?xml ?> version='1.0' <!-- --> <![CDATA[ ]]> \0".split()


@searching
@given(
    st.sampled_from(["empty", "json", "well_formed_xml"]),
    st.binary() | st.lists(st.sampled_from(XML)).map(lambda parts: "".join(parts).encode()),
    st.sampled_from([None, "utf-8", "utf-16", "utf-16-le", "cp1252"]),
)
def test_a_validator_gives_a_verdict_on_anything(validation, body, encoding):
    fault = find_fault(validation, None, body, encoding)
    assert fault is None or 0 < len(fault) < 600


@searching
@given(
    st.text(st.characters(categories=["L", "N", "P", "S"])),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le"]),
)
def test_a_validator_accepts_what_is_good(text, encoding):
    document = json.dumps([text], ensure_ascii=False)
    assert find_fault("json", None, document.encode(encoding), None) is None
    fragment = f"<a>{escape(text)}</a><b/>"
    assert find_fault("well_formed_xml", None, fragment.encode(encoding), None) is None


_KEEPS_THE_RIG = (
    "create_user",
    "alter_user",
    "backup",
    "drop_database",
    "drop_service",
    "rotate_key",
    "join_link",
    "alter_database",
)
requests = st.one_of(
    fields_of(reader, ["timeout"]).map(lambda fields, name=name: fields | {"op": name})
    for name, reader in operations.READERS.items()
    if name not in _KEEPS_THE_RIG
)


def test_any_requests_get_one_answer_each(open_site):
    daemon, broker = open_site("data", "shop", "billing")

    @searching
    @given(st.lists(st.lists(requests, max_size=4), max_size=6))
    def converse(conversation):
        with Wire(daemon.url) as wire:
            wire.hello()
            tx = None
            for ops in conversation:
                answer = wire.ask(*ops, tx=tx)
                while answer["t"] == "committed":
                    answer = wire.read()
                assert answer.get("number") != errors.InternalError.number
                is_over = answer.get("fate") == "rolled_back" or (
                    answer["t"] == "reply"
                    and ops
                    and ops[-1]["op"] in ("commit", "prepare", "rollback")
                )
                tx = None if is_over else answer["tx"]
                if any(op["op"] == "prepare" for op in ops):  # or its locks would hold up the next
                    for marker in column(broker, "prepared_transactions", "id"):
                        broker.resolve(marker, commit=True)
            wire.write({"t": "bye"})
            assert wire.read() is None

    converse()
    assert broker.status()["healthy"]


link_frames = fields_of(links.READERS["parcel"]).map(
    lambda fields: parcel(**fields | {"to_service": "billing", "at": 0})
) | st.one_of(
    fields_of(reader, ["at"]).map(lambda fields, name=name: fields | {"t": name})
    for name, reader in links.READERS.items()
)


def test_any_link_frames_are_answered_or_close_only_that_link(open_site):
    site = open_site("data", "shop", "billing", "other")
    rogue = Rogue(site)

    @searching
    @given(st.lists(link_frames, max_size=8))
    def converse(conversation):
        with rogue, suppress(OSError):
            for frame in [{"t": "retire", "first": 0, "last": 2**62}, *conversation, {"t": "end"}]:
                rogue.write(frame)
            assert rogue.expect("never") is None
        rogue.dial()

    converse()
    with rogue:
        begin(site.broker, "served", target="other")
        assert texts(take(site.broker, "other")) == ["served"]


patterns = st.recursive(
    st.sampled_from(["a", "[a-z]", " ?", ".", r"\w", r"\p{L}", "[^-]", "(", "{"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("({}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "{1,30}", "{0,9999}"]))
    ),
    max_leaves=6,
)
facets = st.builds(
    "<xs:{} value={}/>".format, st.just("pattern"), patterns.map(quoteattr)
) | st.builds(
    '<xs:{} value="{}"/>'.format,
    st.sampled_from(["maxLength", "minInclusive", "totalDigits", "enumeration"]),
    st.sampled_from(["0", "3", "-1", "9" * 30, "x"]),
)
leaves = st.builds(
    '<xs:simpleType><xs:restriction base="xs:{}">{}</xs:restriction></xs:simpleType>'.format,
    st.sampled_from(["string", "string", "string", "decimal", "date", "QName", "nothing"]),
    facets,
)
contents = st.recursive(
    leaves,
    lambda inner: st.builds(
        (
            '<xs:complexType><xs:{0} maxOccurs="{1}"><xs:element name="e" minOccurs="0" '
            'maxOccurs="{1}">{2}</xs:element></xs:{0}></xs:complexType>'
        ).format,
        st.sampled_from(["sequence", "choice"]),
        st.sampled_from(["1", "9999", "unbounded"]),
        inner,
    ),
    max_leaves=3,
)
documents = st.recursive(
    st.sampled_from(["", "a", "12", "2020-02-30", "a" * 60 + "-", "ab " * 30 + "-", "é<"]),
    lambda inner: st.lists(inner, max_size=3).map(lambda parts: f"<e>{'</e><e>'.join(parts)}</e>"),
    max_leaves=5,
).map("<e>{}</e>".format)


def test_under_any_schema_a_body_is_delivered_or_is_a_dead_letter(start_daemon):
    with connect(start_daemon(validation_timeout="0.05s").url) as broker:
        broker.create_service("shop")
        broker.create_service("billing")
        broker.create_message_type("doc")
        sent, received = [], []

        @searching
        @given(contents, st.lists(documents, min_size=1, max_size=3))
        def send(content, bodies):
            schema = (
                '<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">'
                f'<xs:element name="e">{content}</xs:element></xs:schema>'
            )
            try:
                broker.alter_message_type("doc", validation="valid_xml", schema=schema)
            except InvalidArgument as error:
                assert "not a usable XML schema" in str(error)
                return
            with broker.transaction() as tx:
                for body in bodies:
                    tx.post("shop", "billing", body, type="doc")
            sent.extend(bodies)
            received.extend(texts(drain(broker)))

        send()
        assert received and sorted(received + dead(broker)) == sorted(sent)
