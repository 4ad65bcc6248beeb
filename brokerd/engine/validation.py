"""Whether a body fits its message type. Nothing here reads a file or the network."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NoReturn

from lxml import etree

from brokerd_protocol.errors import InvalidArgument
from brokerd_protocol.text import decode

if TYPE_CHECKING:
    from brokerd.engine.json_schema import JsonSchema

Element = etree._Element  # lxml has no public name for the class

XML_VALIDATIONS = ("well_formed_xml", "valid_xml")

_DECLARATION = re.compile(
    r"""\A\s*<\?xml\s+version\s*=\s*["']1\.\d+["'](\s+encoding\s*=\s*["'][\w.-]+["'])?"""
    r"""(\s+standalone\s*=\s*["'](yes|no)["'])?\s*\?>"""
)
_XSD = "{http://www.w3.org/2001/XMLSchema}"
_MAX_DETAIL = 500
_MOST_DIGITS = 4000
_WRAPPER = "brokerd-body"


def verdicts(
    validation: str, schema: str | None, bodies: list[bytes], encoding: str | None
) -> Iterator[str | None]:
    """What is wrong with each body, up to the first fault; or, with none, with the schema."""
    if schema is not None and not bodies:
        yield find_schema_fault(validation, schema)
    for body in bodies:
        yield (fault := find_fault(validation, schema, body, encoding))
        if fault is not None:
            return


def find_fault(
    validation: str, schema: str | None, body: bytes, encoding: str | None
) -> str | None:
    """What is wrong with the body, or None. A body that makes a parser raise is invalid."""
    if validation == "empty":
        return "the body must be empty" if body else None
    try:
        text = decode(body, encoding).removeprefix("\ufeff")
        if validation == "json":
            # Numbers are not converted, so no length of theirs is a fault.
            json.loads(text, parse_int=len, parse_float=len, parse_constant=_refuse_constant)
            return None
        if validation == "valid_json":
            assert schema is not None
            fault = _json_schema(schema).find_fault(_load_json(text))
            return fault and _describe(ValueError(fault))
        fragment = parse_fragment(text)
        return None if schema is None else _schema_fault(_compile(schema), fragment)
    except Exception as error:
        return _describe(error)


def find_schema_fault(validation: str, text: str) -> str | None:
    try:
        _json_schema(text) if validation == "valid_json" else _compile(text)
    except Exception as error:
        return _describe(error)
    return None


def compile_schema(validation: str, text: str) -> None:
    if fault := find_schema_fault(validation, text):
        raise unusable_schema(validation, fault)


def unusable_schema(validation: str, fault: str) -> InvalidArgument:
    language = "JSON Schema" if validation == "valid_json" else "XML schema"
    return InvalidArgument(f"'schema' is not a usable {language}: {fault}")


@lru_cache(maxsize=256)
def _json_schema(text: str) -> "JsonSchema":
    from brokerd.engine.json_schema import JsonSchema  # loading jsonschema would slow every start

    return JsonSchema(_load_json(text.removeprefix("\ufeff")))


def _load_json(text: str) -> object:
    return json.loads(text, parse_float=_read_number, parse_constant=_refuse_constant)


def _read_number(text: str) -> int | Decimal:
    """Exact, so that 0.07 is a multiple of 0.01. JSON Schema counts 1.0 as an integer."""
    number = Decimal(text)
    is_whole = number.adjusted() < _MOST_DIGITS and number == number.to_integral_value()
    return int(number) if is_whole else number


def _describe(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    text = str(error) or type(error).__name__
    return text[:_MAX_DETAIL].encode(errors="replace").decode()


@lru_cache(maxsize=256)
def _compile(text: str) -> etree.XMLSchema:
    roots = _elements(parse_fragment(text.removeprefix("\ufeff")))
    if len(roots) != 1:
        raise ValueError("it must be one xs:schema element")
    for reference in roots[0].iter(_XSD + "*"):
        if reference.get("schemaLocation") is not None:
            raise ValueError("it names another file in schemaLocation; paste that one in")
    return etree.XMLSchema(etree.fromstring(etree.tostring(roots[0], with_tail=False)))


def parse_fragment(text: str) -> Element:
    """Inside a wrapper, several roots and bare text are legal, and a DOCTYPE is not."""
    content = _DECLARATION.sub("", text, count=1)
    parser = etree.XMLParser(
        resolve_entities=False, load_dtd=False, no_network=True, huge_tree=True
    )
    try:
        return etree.fromstring(f"<{_WRAPPER}>{content}</{_WRAPPER}>".encode(), parser)
    except etree.XMLSyntaxError as error:
        if "<!DOCTYPE" in content:
            raise ValueError("a DOCTYPE is not allowed") from None
        # The parser's own words would mention the wrapper, and count its columns.
        words = re.sub(
            r"(,? use XML_PARSE_HUGE option)?, line \d+, column \d+$", "", str(error.msg)
        )
        words = re.sub(rf"(mismatch: \S+) line \d+ and {_WRAPPER}$", r"\1 is not closed", words)
        raise ValueError(f"{words.replace(_WRAPPER, 'the body')}, on line {error.lineno}") from None


def _elements(fragment: Element) -> list[Element]:
    return [child for child in fragment if isinstance(child.tag, str)]


def _schema_fault(schema: etree.XMLSchema, fragment: Element) -> str | None:
    loose_text = [fragment.text, *(child.tail for child in fragment)]
    roots = _elements(fragment)
    if not roots or any(text and text.strip() for text in loose_text):
        return "it must be XML elements, with no text outside them"
    try:
        is_valid = all(map(schema.validate, roots))
    except etree.XMLSchemaValidateError as error:
        return (
            f"the schema could not be applied to it ({error}). This happens when a pattern nests "
            "one repetition in another, so simplify the pattern"
        )
    if is_valid:
        return None
    return str(schema.error_log[0].message)[:_MAX_DETAIL]  # type: ignore[index]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")
