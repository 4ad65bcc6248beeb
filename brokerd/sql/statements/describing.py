"""The system procedures that describe a text's results or parameters without running it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from brokerd.sql.compile.expr import PLAIN, Traits
from brokerd.sql.errors import SqlError
from brokerd.sql.interpreter import calls, interpreter
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame
from brokerd.sql.session.output import Columns, OutputSink
from brokerd.sql.statements import results, target
from brokerd.sql.statements.system_procedures import Procedure
from brokerd.sql.syntax import lexer, parser, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.values import types
from brokerd.sql.values.types import Type
from brokerd.sql.views import descriptions
from brokerd.tables.rows import Row

_Guess = tuple[tree.Node | None, Type]
_UNKNOWN = Type("sql_variant", 1)  # marks a parameter that was not declared
_LONGEST_TEXT = 256 * 1024
_OF_A_USER_TYPE = (
    "{0}user_type_id int, {0}user_type_database sysname, {0}user_type_schema sysname, "
    "{0}user_type_name sysname, {0}assembly_qualified_type_name nvarchar(4000), "
    "{0}xml_collection_id int, {0}xml_collection_database sysname, "
    "{0}xml_collection_schema sysname, {0}xml_collection_name sysname, {0}is_xml_document bit, "
    "{0}is_case_sensitive bit, {0}is_fixed_length_clr_type bit"
)
_OF_A_TYPE = (
    "{0}system_type_id int, {0}system_type_name nvarchar(256), {0}max_length smallint, "
    "{0}precision tinyint, {0}scale tinyint"
)
_PARAMETERS = results.declared(
    (
        f"parameter_ordinal int, name sysname, {_OF_A_TYPE}, {_OF_A_USER_TYPE}, "
        "{0}is_input bit, {0}is_output bit, formal_parameter_name sysname, {0}tds_type_id int, "
        "{0}tds_length int"
    ).format("suggested_")
)
_RESULT = results.declared(
    (
        f"is_hidden bit, column_ordinal int, name sysname, is_nullable bit, {_OF_A_TYPE}, "
        f"collation_name sysname, {_OF_A_USER_TYPE}, source_server sysname, "
        "source_database sysname, source_schema sysname, source_table sysname, "
        "source_column sysname, is_identity_column bit, is_part_of_unique_key bit, "
        "is_updateable bit, is_computed_column bit, is_sparse_column_set bit, "
        "ordinal_in_order_by_list smallint, order_by_is_descending smallint, "
        "order_by_list_length smallint, tds_type_id int, tds_length int, tds_collation_id int, "
        "tds_collation_sort_id tinyint"
    ).format("")
)
#: The codes on the wire of the types whose codes are not their ids in sys.types.
_WIRE_CODES = {"bit": 104, "real": 109, "float": 109, "money": 110, "smallmoney": 110}
_WIRE_CODES |= dict.fromkeys(("tinyint", "smallint", "int", "bigint"), 38)
_WIRE_CODES |= {"datetime": 111, "smalldatetime": 111}


class _FirstResult(OutputSink):
    def __init__(self) -> None:
        self.columns: Columns = ()
        self.traits: Sequence[Traits] = ()

    async def rows(
        self, columns: Columns, rows: Sequence[Row], traits: Sequence[Traits] = ()
    ) -> None:
        if not self.columns:
            self.columns, self.traits = columns, traits or [PLAIN] * len(columns)


async def preview(frame: Frame, program: st.Program, output: OutputSink) -> None:
    """Give `output` the program's results without rows. An error is raised to the caller."""
    session = frame.session
    outer = session.output, session.settings
    session.output, session.settings = output, session.settings.copy()
    session.settings.fmtonly, session.settings.xact_abort = True, False
    session.tries += 1
    try:
        await interpreter.in_frame(Frame(session, program, {}))
    except SqlError as error:
        raise SqlError(error.number, error.message, severity=error.severity) from None
    finally:
        session.tries -= 1
        session.output, session.settings = outer


def _on_wire(kind: Type) -> tuple[int, int]:
    code = _WIRE_CODES.get(kind.name) or descriptions.type_id(kind)
    length = 17 if kind.name == "decimal" else descriptions.length_of(kind)
    return code, 8100 if kind.name == "xml" else 65535 if length < 0 else length


def _described(kind: Type) -> Row:
    number, _, *sizes = descriptions.type_row(kind)
    return number, descriptions.spelling(kind), *sizes


async def _first_result(frame: Frame, text: str | None, declared: str | None, mode: int) -> int:
    parameters = await calls.parse_long_parameters(frame, declared or "")
    found, rows = _FirstResult(), list[Row]()
    await preview(frame, await calls.parse_text(frame, text or "", parameters), found)
    for number, ((name, kind), traits) in enumerate(
        zip(found.columns, found.traits, strict=True), 1
    ):
        is_text = kind.family == "text"
        rows.append(
            (
                *(0, number, name or None, int(not traits.is_required), *_described(kind)),
                *(descriptions.collation_of(kind), *[None] * 9, 0, int(kind.minds_case), 0),
                *(*[None] * 5, int(traits.identity is not None), None, None, None, 0),
                *(None, None, None, *_on_wire(kind)),
                *((13632521, 52) if is_text else (None, None)),
            )
        )
    await results.send(frame, _RESULT, rows)
    return 0


async def _undeclared_parameters(frame: Frame, text: str | None, declared: str | None) -> int:
    """ODBC asks this before it sends a NULL, whose type it cannot know."""
    if len(text or "") > _LONGEST_TEXT:
        raise SqlError(11501, "The batch is too long to be analyzed. Declare its parameters.")
    known = {p.name: p.type for p in await calls.parse_long_parameters(frame, declared or "")}
    spellings, guesses = await frame.session.work.on_thread(
        lambda: _guess(frame, text or "", known)
    )
    rows: list[Row] = []
    for number, (name, spelling) in enumerate(spellings.items(), 1):
        kind = guesses.get(name, types.NVARCHAR)
        rows.append(
            (number, spelling, *_described(kind), *[None] * 9, 0, 0, 0, 1, 0, None, *_on_wire(kind))
        )
    await results.send(frame, _PARAMETERS, rows)
    return 0


def _guess(
    frame: Frame, text: str, known: dict[str, Type]
) -> tuple[dict[str, str], dict[str, Type]]:
    """The undeclared parameters, as they are spelt, and the types that their places suggest."""

    def check(count: int) -> None:
        frame.session.work.check()

    names = (t.text for t in lexer.tokenize(text, check) if t.kind == lexer.VARIABLE)
    spellings = {name.lower(): name for name in names if not name.startswith("@@")}
    program, undeclared = parser.parse_with_undeclared(text, known, _UNKNOWN, check)
    guesses: dict[str, Type] = {}
    for statement in tree.walk(program.body, st.Statement):
        with suppress(SqlError):  # such as a table that an earlier statement would make
            behind = _derived_columns(statement)
            for node, kind in _meetings(Resolver(frame, may_leave_loop=True), statement):
                for one in (
                    behind.get(node.parts[-1].lower(), ())
                    if isinstance(node, tree.Column)
                    else [node]
                ):
                    if isinstance(one, tree.Variable) and kind not in (_UNKNOWN, types.NULL):
                        guesses.setdefault(one.name, kind)
    return {name: spellings[name] for name in spellings if name in undeclared}, guesses


def _derived_columns(statement: st.Statement) -> dict[str, list[tree.Node]]:
    """What each column of a derived table stands for, as in `FROM (VALUES (@a)) AS v (a)`."""
    found: dict[str, list[tree.Node]] = {}
    is_about_rows = isinstance(statement, st.Insert | st.Change | st.Merge)
    for derived in tree.walk(statement, tree.Derived) if is_about_rows else ():
        body = derived.query.body
        items = body.items if isinstance(body, tree.Select) else []
        names = derived.columns or [item.alias or "" for item in items]
        for row in body.rows if isinstance(body, tree.Values) else [[item.value for item in items]]:
            for name, node in zip(names, row, strict=False):
                found.setdefault(name.lower(), []).append(node)
    return found


def _meetings(names: Resolver, statement: st.Statement) -> Iterator[_Guess]:
    """Each expression that must fit a known type, with that type."""
    match statement:
        case st.Insert(table, columns, tree.Query(body)):
            into = target.TargetTable(names, table)
            kinds = [into.columns[place][1] for place in into.places_of(columns)]
            listed: list[Any] = body.rows if isinstance(body, tree.Values) else []
            if isinstance(body, tree.Select):
                listed = [[item.value for item in body.items]]
            for row in listed:
                yield from zip(row, kinds, strict=False)
        case st.Execute(tree.Name() as name, arguments) if stored := names.find(name)[1]:
            parameters = stored.module.parameters if stored.kind != "TABLE" else []
            by_name = {parameter.name: parameter for parameter in parameters}
            for argument, parameter in zip(arguments, parameters, strict=False):
                yield argument.value, by_name.get(argument.name or "", parameter).type
        case st.Assign(pairs):
            yield from ((node, variable.type) for variable, node in pairs)
        case st.Send(handles, body=body):
            yield from ((handle, types.GUID) for handle in handles)
            yield body, types.VARBINARY
        case st.EndConversation(handle) | st.BeginTimer(handle) | st.Receive(filter=(_, handle)):
            yield handle, types.GUID
    if isinstance(statement, st.Read | st.Insert | st.Change | st.Merge):
        yield from _meetings_with_columns(names, statement)


def _meetings_with_columns(names: Resolver, statement: st.Statement) -> Iterator[_Guess]:
    """A column is sought by its bare name in all of the statement's tables."""
    columns: dict[str, Type] = {}
    for table in tree.walk(statement, tree.Table):
        with suppress(SqlError):
            relation = names.relation(names.binder().unit, table, {})
            columns |= {name.lower(): kind for name, kind in relation.columns}

    def type_of(node: tree.Node) -> Type:
        if isinstance(node, tree.Column):
            return columns.get(node.parts[-1].lower(), types.NULL)
        return node.type if isinstance(node, tree.Variable | tree.Cast) else types.NULL

    for part in tree.walk(statement, object):
        match part:
            case st.Setting(column=str(column)):
                yield part.value, type_of(tree.Column([column]))
            case st.When(columns=list(listed)):
                yield from zip(
                    part.values, (type_of(tree.Column([c])) for c in listed), strict=False
                )
            case tree.Comparison(_, left, right) | tree.Operator(_, [left, right]):
                yield from ((left, type_of(right)), (right, type_of(left)))
            case tree.In(value, list(among)):
                yield from ((one, type_of(value)) for one in among)
            case tree.Cast(value, kind):
                yield value, kind
            case tree.Select(top=top) | tree.Query(offset=top):
                yield top, types.BIGINT


PROCEDURES = {
    "sp_describe_first_result_set": Procedure(
        "@tsql nvarchar(max), @params nvarchar(max) = NULL, @browse_information_mode tinyint = 0",
        _first_result,
    ),
    "sp_describe_undeclared_parameters": Procedure(
        "@tsql nvarchar(max), @params nvarchar(max) = NULL", _undeclared_parameters
    ),
}
