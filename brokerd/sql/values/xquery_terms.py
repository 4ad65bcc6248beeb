"""Compiled XQuery expressions, and the operators that combine them. Each gives a list of items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from brokerd.sql.values import types, xml_nodes, xquery_atoms
from brokerd.sql.values.xquery_atoms import ATOMS, Untyped, fault

NODE_KINDS = (
    "document",
    "element",
    "attribute",
    "text",
    "comment",
    "processing-instruction",
    "node",
)
ATOM_KINDS = ("number", "boolean", "atom")

BETWEEN_CHECKS = 1024
_ITEM_SIZE = 8


class Call:
    """One evaluation. It counts its work, and calls `check` often, which may pause or end it."""

    def __init__(self, values: Sequence[list[Any]], check: Callable[[], None]) -> None:
        self.values, self._check, self._spent = values, check, 0
        self._held = 0

    def spend(self, steps: int) -> None:
        self._spent += steps
        if self._spent > BETWEEN_CHECKS:
            self._spent = 0
            self._check()

    def hold(self, items: list[Any]) -> None:
        """Counts what constructors keep until the result is written."""
        self.spend(1 + len(items))
        self._held += _size(items)
        types.check_size(self._held)


def _size(items: list[Any]) -> int:
    texts = (item if isinstance(item, str) else getattr(item, "value", "") for item in items)
    return sum(max(len(text), _ITEM_SIZE) for text in texts)


class Focus(NamedTuple):
    call: Call
    item: Any
    position: int = 1
    size: int = 1


@dataclass(frozen=True, slots=True)
class Term:
    """`kind` is a kind of node or atom, "empty", or "any" if only the SQL value can tell."""

    run: Callable[[Focus], list[Any]]
    kind: str
    is_single: bool = True  # by its form, it gives at most one item
    is_built: bool = False  # it may give constructed nodes
    is_fixed: bool = False  # it does not depend on the focus
    references: tuple[int, ...] = ()  # the SQL values that it may give as they are
    literal: Any = None


class Predicate(NamedTuple):
    term: Term
    work: int  # about the steps that it takes for one item
    counts: bool  # it may depend on the position


class Step(NamedTuple):
    axis: str
    test: xml_nodes.Test
    predicates: Sequence[Predicate] = ()


EMPTY = Term(lambda focus: [], "empty", is_fixed=True)
ROOT = Term(lambda focus: [xml_nodes.root_of(focus.item)], "document")


def constant(atom: Any) -> Term:
    kind = "number" if xquery_atoms.is_number(atom) else "atom"
    return Term(lambda focus: [atom], kind, is_fixed=True, literal=atom)


def opened(term: Term) -> Term:
    """SQL Server can return a constructed node or nest it, but cannot look into it."""
    if term.is_built:
        raise fault(2373, "this operation is not supported with constructed XML")
    return term


def atoms(items: list[Any], call: Call) -> list[Any]:
    found, size = [], 0
    for item in items:
        if not isinstance(item, ATOMS):
            item = Untyped(xml_nodes.string_of(item))
            types.check_size(size := size + len(item))  # each may hold most of the document
        call.spend(2 + len(item) // 64 if isinstance(item, str) else 2)
        found.append(item)
    return found


def only(items: list[Any], user: str) -> Any:
    if len(items) > 1:
        raise fault(2389, f"'{user}' requires a single item. Write (path)[1]")
    return items[0] if items else None


def joined(items: list[Any], call: Call) -> str:
    texts = [xquery_atoms.text_of(atom) for atom in atoms(items, call)]
    types.check_size(sum(map(len, texts)))
    return " ".join(texts)


def truth(items: list[Any], number: int = 2204) -> bool:
    if not items or not isinstance(items[0], ATOMS):
        return bool(items)
    if len(items) > 1 or not isinstance(items[0], bool):
        raise fault(number, f"xs:{xquery_atoms.type_of(items[0])} cannot be used as a condition")
    return items[0]


def _either(terms: Sequence[Term], run: Callable[[Focus], list[Any]], is_single: bool) -> Term:
    kinds = {term.kind for term in terms} - {"empty"}
    has_nodes = not kinds.isdisjoint(NODE_KINDS)
    if has_nodes and not kinds.isdisjoint(ATOM_KINDS):
        raise fault(2210, "a sequence cannot have both nodes and values")
    mixed = "any" if "any" in kinds else "node" if has_nodes else "atom"
    return Term(
        run,
        mixed if len(kinds) > 1 else next(iter(kinds), "empty"),
        is_single,
        any(term.is_built for term in terms),
        references=tuple(place for term in terms for place in term.references),
    )


def sequence(terms: Sequence[Term]) -> Term:
    def run(focus: Focus) -> list[Any]:
        found: list[Any] = []
        size = 0
        for term in terms:
            found += (items := term.run(focus))
            types.check_size(size := size + _size(items))
            focus.call.spend(1 + len(items))
        if len({isinstance(item, ATOMS) for item in found}) > 1:
            raise fault(2210, "a sequence cannot have both nodes and values")
        return found

    return terms[0] if len(terms) == 1 else _either(terms, run, False)


def choice(condition: Term, then: Term, otherwise: Term) -> Term:
    def run(focus: Focus) -> list[Any]:
        return (then if truth(condition.run(focus)) else otherwise).run(focus)

    return _either([then, otherwise], run, then.is_single and otherwise.is_single)


def logic(word: str, terms: Sequence[Term]) -> Term:
    holds = all if word == "and" else any
    return Term(lambda focus: [holds(truth(term.run(focus)) for term in terms)], "boolean")


def comparison(holds: Callable[[Any, Any], Any], left: Term, right: Term, word: str) -> Term:
    """A symbol is true of any pair from two sequences. A word, such as eq, takes single values."""
    left, right = opened(left), opened(right)

    def run(focus: Focus) -> list[Any]:
        call = focus.call
        ones, others = atoms(left.run(focus), call), atoms(right.run(focus), call)
        if word.isalpha() and None in (only(ones, word), only(others, word)):
            return []
        for one in ones:
            for other in others:
                call.spend(2)
                if xquery_atoms.compare(holds, one, other):
                    return [True]
        return [False]

    return Term(run, "boolean")


def of_atoms(user: str, kind: str, function: Callable[..., Any], *terms: Term) -> Term:
    """An operation on single values, which is empty if any of them is."""
    runs = [opened(term).run for term in terms]

    def run(focus: Focus) -> list[Any]:
        given = [only(atoms(run(focus), focus.call), user) for run in runs]
        return [] if None in given or (result := function(*given)) is None else [result]

    return Term(run, kind, is_fixed=all(term.is_fixed for term in terms))


def _filter(items: list[Any], predicates: Sequence[Predicate], call: Call) -> list[Any]:
    for term, work, _ in predicates:
        kept = []
        for position, item in enumerate(items, 1):
            call.spend(work)
            found = term.run(Focus(call, item, position, len(items)))
            if len(found) != 1 or not xquery_atoms.is_number(place := found[0]):
                if truth(found, 2203):
                    kept.append(item)
            elif term.is_fixed:
                is_there = 1 <= place <= len(items) and place == int(place)
                kept = [items[int(place) - 1]] if is_there else []
                break
            elif place == position:
                kept.append(item)
        items = kept
    return items


def _picks_one(predicates: Sequence[Predicate]) -> bool:
    return any(one.term.kind in ("number", "any") for one in predicates)


def filtered(term: Term, predicates: Sequence[Predicate]) -> Term:
    if not predicates:
        return term
    run = opened(term).run
    return Term(
        lambda focus: _filter(run(focus), predicates, focus.call),
        term.kind,
        term.is_single or _picks_one(predicates),
    )


def path(start: Term, steps: Sequence[Step]) -> Term:
    if not steps:
        return start
    if opened(start).kind in ATOM_KINDS:
        raise fault(2374, "a node or set of nodes is required for /")
    kind, is_single, plan = start.kind, start.is_single, []
    is_flat = is_single  # the nodes are in order and none is within another, so children are too
    for axis, test, predicates in steps:
        plan.append((xml_nodes.finder(axis, test), predicates, is_flat and axis != "parent"))
        is_named = axis == "attribute" and test.kind == axis and "*" not in test.name
        is_single &= is_named or axis in ("self", "parent") or _picks_one(predicates)
        is_flat = is_single or (is_flat and axis in ("child", "attribute", "self"))
        kind = kind if (axis, test.kind) == ("self", "node") else test.kind

    def run(focus: Focus) -> list[Any]:
        items, call = start.run(focus), focus.call
        if items and isinstance(items[0], ATOMS):
            raise fault(2374, "a node or set of nodes is required for /")
        for find, predicates, keeps_order in plan:
            found: list[Any] = []
            for item in items:
                call.spend(2)
                found += _filter(find(item, call.spend), predicates, call)
                if len(items) > 1:
                    types.check_size(_ITEM_SIZE * len(found))
            if len(items) > 1 and not keeps_order:
                found = xml_nodes.in_document_order(found, call.spend)
            items = found
        return items

    return Term(run, kind, is_single)
