"""What value(), query(), exist(), nodes() and modify() give for a value or a node."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from brokerd.sql.errors import bad_value
from brokerd.sql.values import casts, dates, types, xml, xml_dml, xquery_atoms, xquery_terms
from brokerd.sql.values.types import NVARCHAR, Type
from brokerd.sql.values.xml_writer import Writer
from brokerd.sql.values.xquery import Parser
from brokerd.sql.values.xquery_atoms import Typed, fault
from brokerd.sql.values.xquery_terms import Call, Focus


def _unchecked() -> None:
    """A child process needs no checks, since it can be killed."""


class Method:
    def __init__(
        self,
        name: str,
        text: str,
        namespaces: Mapping[str, str],
        gives: Type,
        is_on_node: bool = False,
        check: Callable[[], None] = _unchecked,
    ) -> None:
        parser = Parser(text, namespaces, check, "node" if is_on_node else "document")
        self._name, self._gives, self._is_on_node = name, gives, is_on_node
        self._run: Callable[[Focus], Any]
        #: The places in `references` of the values that may be xml.
        self.inserted: tuple[int, ...] = ()
        if name == "modify":
            self._run, self.inserted = xml_dml.statement(parser)
        else:
            self._run = self._reader(parser.expression())
        if parser.token:
            raise parser.unexpected()
        self.references, self.nested_scans = parser.references, parser.nested_scans

    def effort(self, text: str) -> int:
        if not self.nested_scans:
            return len(text)
        nodes: int = (len(text) // 8) ** min(1 + self.nested_scans, 8)
        return len(text) + nodes // 8

    def __call__(
        self, kinds: Sequence[Type], check: Callable[[], None], target: Any, *values: Any
    ) -> Any:
        """`values` are those of `references`, and `kinds` their types."""
        if not self._is_on_node:
            target = xml.parse(target) if self._name == "modify" else xml.document(target)
        return self._run(Focus(Call(list(map(_items, values, kinds)), check), target))

    def _reader(self, term: xquery_terms.Term) -> Callable[[Focus], Any]:
        if self._name == "exist":
            return lambda focus: int(bool(term.run(focus)))
        if self._name == "query":
            if term.kind == "attribute":
                raise fault(2396, "an attribute may not appear outside of an element")
            return lambda focus: str(Writer(focus.call.spend).content(term.run(focus), {}))
        run = xquery_terms.opened(term).run
        if self._name == "nodes":
            if term.kind not in (*xquery_terms.NODE_KINDS, "empty"):
                raise fault(2374, "a node or set of nodes is required for 'nodes()'")
            return run
        convert = _converter(self._gives)

        def value(focus: Focus) -> Any:
            xquery_terms.only(found := run(focus), "value()")
            return convert(xquery_terms.atoms(found, focus.call)[0]) if found else None

        return value


def in_child(kinds: Sequence[Type], *arguments: Any) -> Callable[..., Any]:
    method = Method(*arguments)
    return lambda *values: method(kinds, _unchecked, *values)


def _items(value: Any, kind: Type) -> list[Any]:
    if value is None:
        return []
    return [xml.document(value) if kind.family == "xml" else xquery_atoms.from_sql(value, kind)]


def _converter(kind: Type) -> Callable[[Any], Any]:
    from_text = casts.converter(NVARCHAR, kind, True)

    def to_binary(atom: Any) -> Any:
        is_binary = isinstance(atom, Typed) and isinstance(atom.key, bytes)
        data = atom.key if is_binary else xml.from_base64(xquery_atoms.text_of(atom))
        if data is None:
            raise bad_value(8114, "Error converting XML text, which is not base64, to binary.")
        return casts.converter(types.VARBINARY, kind, True)(data)

    def convert(atom: Any) -> Any:
        if isinstance(atom, bool) and kind.family in types.NUMBERS:
            atom = int(atom)
        return from_text(xquery_atoms.text_of(atom))

    def to_time(atom: Any) -> Any:
        text = xquery_atoms.text_of(atom)
        if day := xquery_atoms.cast(text, "date"):  # it may have a zone, which CONVERT refuses
            text = xquery_atoms.cast(day, "dateTime").text
        if "datetime" not in kind.name or kind.name == "datetimeoffset":
            return from_text(text)
        # Unlike CONVERT, value() gives the time in UTC to a type that has no offset.
        ticks, minutes = dates.parse(text)
        return dates.fit(ticks - minutes * dates.MINUTE, 0, kind)

    return {"binary": to_binary, "time": to_time}.get(kind.family, convert)
