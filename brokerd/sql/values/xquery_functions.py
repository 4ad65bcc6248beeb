"""XQuery's functions, as far as SQL Server has them."""

import math
import operator
from collections.abc import Callable, Sequence
from decimal import ROUND_DOWN, Decimal
from functools import partial
from typing import Any, NamedTuple

from brokerd.sql.errors import bad_value, unsupported
from brokerd.sql.values import types, xml_nodes, xquery_atoms, xquery_terms
from brokerd.sql.values.casts import EXACT
from brokerd.sql.values.xquery_atoms import ATOMS, Typed, Untyped, fault
from brokerd.sql.values.xquery_terms import Call, Focus, Term, atoms, only

_NOT_IMPLEMENTED = ("id", "expanded-QName", "local-name-from-QName", "namespace-uri-from-QName")


class _Function(NamedTuple):
    least: int
    most: int
    kind: str
    apply: Callable[..., Any]  # takes the call and a list for each argument; None is empty


def _text(call: Call, items: list[Any]) -> str:
    atom = only(atoms(items, call), "a function of strings")
    if atom is not None and not isinstance(atom, str):
        raise fault(2364, f"cannot convert xs:{xquery_atoms.type_of(atom)} to xs:string implicitly")
    return str(atom or "")


def _of_texts(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda call, *given: function(*[_text(call, items) for items in given])


def _number(call: Call, items: list[Any], user: str) -> Any:
    atom = only(atoms(items, call), user)
    return None if atom is None else xquery_atoms.as_number(atom, user)


def _concat(*texts: str) -> str:
    types.check_size(sum(map(len, texts)))
    return "".join(texts)


def _recased(change: Callable[[str], str], text: str) -> str:
    """Each character stays one character, so ß has no capital."""
    if text.isascii():
        return change(text)
    return text.translate({ord(one): new for one in set(text) if len(new := change(one)) == 1})


def _nearest(number: Any) -> int:
    return math.floor(EXACT.add(Decimal(number), Decimal("0.5")))


def _substring(call: Call, items: list[Any], *bounds: list[Any]) -> str | None:
    text, numbers = _text(call, items), [_number(call, bound, "substring()") for bound in bounds]
    if None in numbers:
        return None
    start, *length = (_nearest(max(-(2**62), min(number, 2**62))) for number in numbers)
    return text[max(start - 1, 0) : max(start + length[0] - 1, 0) if length else None]


def _whole(function: Callable[[Any], int], call: Call, items: list[Any]) -> Any:
    number = _number(call, items, "a function of numbers")
    return number if number is None or math.isinf(number) else type(number)(function(number))


def _node_name(part: int, call: Call, items: list[Any]) -> str:
    if isinstance(node := only(items, "a function of nodes"), ATOMS):
        raise fault(2374, "a node is required for local-name() and namespace-uri()")
    return "" if node is None else xml_nodes.split(xml_nodes.name_of(node))[part]


def _to_double(call: Call, items: list[Any]) -> Any:
    if isinstance(node := only(items, "number()"), ATOMS):
        raise fault(2374, "a node is required for number()")
    return None if node is None else _number(call, items, "number()")


def _aggregated(call: Call, items: list[Any]) -> list[Any]:
    """A node that does not hold a number is left out."""
    found = []
    for atom in atoms(items, call):
        call.spend(4)
        found.append(xquery_atoms.cast(atom, "double") if isinstance(atom, Untyped) else atom)
    return [atom for atom in found if atom is not None]


def _total(call: Call, numbers: list[Any]) -> Any:
    total = 0
    for number in numbers:
        call.spend(4)
        if (total := xquery_atoms.calculate("+", total, number)) is None:
            raise bad_value(8115, "Arithmetic overflow error in an XQuery aggregate.")
    return total


def _sum(call: Call, items: list[Any]) -> Any:
    return _total(call, _aggregated(call, items))


def _sum_of_nodes(call: Call, items: list[Any]) -> float:
    """It is a double even if there are no nodes."""
    return float(_sum(call, items))


def _average(call: Call, items: list[Any]) -> Any:
    if not (numbers := _aggregated(call, items)):
        return None
    if isinstance(total := _total(call, numbers), float):
        return type(total)(total / len(numbers))
    return xquery_atoms.rounded(EXACT.divide(total, len(numbers)), 10, ROUND_DOWN)


def _extreme(beats: Callable[[Any, Any], Any], call: Call, items: list[Any]) -> Any:
    best = None
    for atom in _aggregated(call, items):
        call.spend(2)
        if best is None or xquery_atoms.compare(beats, atom, best):
            best = atom
    return best


def _distinct(call: Call, items: list[Any]) -> list[Any]:
    seen: dict[Any, Any] = {}
    for atom in atoms(items, call):
        call.spend(1)
        seen.setdefault(atom.key if isinstance(atom, Typed) else atom, atom)
    return list(seen.values())


def _string(call: Call, items: list[Any]) -> str:
    only(items, "string()")
    return xquery_terms.joined(items, call)


_FUNCTIONS = {
    "true": _Function(0, 0, "boolean", lambda call: True),
    "false": _Function(0, 0, "boolean", lambda call: False),
    "not": _Function(1, 1, "boolean", lambda call, items: not xquery_terms.truth(items)),
    "empty": _Function(1, 1, "boolean", lambda call, items: not items),
    "contains": _Function(2, 2, "boolean", _of_texts(operator.contains)),
    "data": _Function(1, 1, "atom", lambda call, items: atoms(items, call)),
    "distinct-values": _Function(1, 1, "atom", _distinct),
    "string": _Function(0, 1, "atom", _string),
    "concat": _Function(2, 1000, "atom", _of_texts(_concat)),
    "substring": _Function(2, 3, "atom", _substring),
    "upper-case": _Function(1, 1, "atom", _of_texts(partial(_recased, str.upper))),
    "lower-case": _Function(1, 1, "atom", _of_texts(partial(_recased, str.lower))),
    "namespace-uri": _Function(0, 1, "atom", partial(_node_name, 0)),
    "local-name": _Function(0, 1, "atom", partial(_node_name, 1)),
    "string-length": _Function(0, 1, "number", _of_texts(len)),
    "number": _Function(0, 1, "number", _to_double),
    "floor": _Function(1, 1, "number", partial(_whole, math.floor)),
    "ceiling": _Function(1, 1, "number", partial(_whole, math.ceil)),
    "round": _Function(1, 1, "number", partial(_whole, _nearest)),
    "count": _Function(1, 1, "number", lambda call, items: len(items)),
    "sum": _Function(1, 1, "number", _sum),
    "avg": _Function(1, 1, "number", _average),
    "min": _Function(1, 1, "atom", partial(_extreme, operator.lt)),
    "max": _Function(1, 1, "atom", partial(_extreme, operator.gt)),
}
POSITIONAL = {
    "position": Term(lambda focus: [focus.position], "number"),
    "last": Term(lambda focus: [focus.size], "number"),
}


def _check_count(name: str, count: int, least: int, most: int) -> None:
    if count < least:
        raise fault(2236, f"there are not enough arguments in the call to {name}()")
    if count > most:
        raise fault(2238, f"there are too many arguments in the call to {name}()")


def call(name: str, arguments: Sequence[Term]) -> Term:
    if name in POSITIONAL:
        _check_count(name, len(arguments), 0, 0)
        return POSITIONAL[name]
    if name.startswith(("xs:", "xdt:")):
        _check_count(name, len(arguments), 1, 1)
        return cast(arguments[0], name)
    if name in _NOT_IMPLEMENTED:
        raise unsupported(f"the XQuery function {name}()")
    if name not in _FUNCTIONS:
        raise fault(2395, f"there is no function {name}()")
    least, most, kind, apply = _FUNCTIONS[name]
    _check_count(name, len(arguments), least, most)
    if name == "sum" and arguments[0].kind in xquery_terms.NODE_KINDS:
        apply = _sum_of_nodes
    runs = [(term if name == "not" else xquery_terms.opened(term)).run for term in arguments]

    def run(focus: Focus) -> list[Any]:
        given = [run(focus) for run in runs] if runs or not most else [[focus.item]]
        result = apply(focus.call, *given)
        return result if isinstance(result, list) else [] if result is None else [result]

    return Term(run, kind, name not in ("data", "distinct-values") or arguments[0].is_single)


def cast(term: Term, written: str) -> Term:
    name = written.removeprefix("xs:")
    if written == "xdt:untypedAtomic":
        return xquery_terms.of_atoms(name, "atom", lambda a: Untyped(xquery_atoms.text_of(a)), term)
    if name == written or name not in xquery_atoms.TYPES:
        raise unsupported(f"the XQuery type {written[:128]}")
    kind = "number" if name in xquery_atoms.NUMBER_TYPES else name if name == "boolean" else "atom"
    made = xquery_terms.of_atoms(written, kind, lambda atom: xquery_atoms.cast(atom, name), term)
    if term.literal is not None and xquery_atoms.cast(term.literal, name) is None:
        raise fault(9319, f"'{xquery_atoms.text_of(term.literal)[:200]}' is not a valid {written}")
    return made
