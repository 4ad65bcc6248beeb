"""SELECT as a statement: to the client, into variables, or into a new table."""

from brokerd.sql.compile import queries, sources
from brokerd.sql.compile.expr import Expr, cell, convert
from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver, Value
from brokerd.sql.session.frame import Frame, Step
from brokerd.sql.statements import inserts, results, schema, subscriptions
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax import tree
from brokerd.sql.values import types


def compile_read(names: Resolver, statement: st.Read) -> Step:
    first = statement.query.first
    assert first is not None
    if first.items[0].variable is not None:
        return _assign(names, statement, first)
    query = results.CompiledQuery(names, statement.query, statement.prefix)
    if first.into is not None:
        return _into(query, first.into)

    names.results.append((query.columns, query.traits))

    async def step(frame: Frame) -> None:
        if (request := frame.session.notification) is not None and not frame.session.triggers:
            await subscriptions.subscribe(frame, statement, request)
        await results.count(frame, "SELECT", await query.send(frame))

    return step


def compile_return_rows(names: Resolver, statement: st.ReturnRows) -> Step:
    query = results.CompiledQuery(names, statement.read.query, statement.read.prefix)

    async def step(frame: Frame) -> None:
        frame.result = await query.rows(frame)

    return step


def _assign(names: Resolver, statement: st.Read, select: tree.Select) -> Step:
    """SQLite supplies only the columns, so that each row sees what the one before assigned."""
    binder = names.binder(prefix=statement.prefix)
    unit, clause = binder.unit, queries.with_common_tables(binder)
    rows = queries.bind(binder, statement.query)
    if rows.distinct:
        leaves, sql = [], rows.render(unit)
        exprs = [cell(index, kind) for index, kind in enumerate(rows.types)]
    else:
        leaves = list(dict.fromkeys(text for expr in rows.exprs for text in expr.leaves))
        sql = f"SELECT {', '.join(leaves) or 'NULL'}{rows.tail}"
        exprs = [Expr(expr.type, expr.run, (), expr.flags) for expr in rows.exprs]
    targets = [item.variable for item in select.items if item.variable]
    pairs = [
        (v.name, Value(unit, convert(e, v.type))) for v, e in zip(targets, exprs, strict=False)
    ]

    async def step(frame: Frame) -> None:
        session, held = frame.session, list[object]()
        found = (
            await session.query(unit, clause + sql, frame, held) if leaves or rows.tail else [()]
        )
        if (most := session.settings.rowcount) and not session.in_function:
            del found[most:]
        for row in found:
            await frame.session.yield_if_due()
            for name, value in pairs:
                frame.row, frame.held = row, held
                frame.inputs = dict(zip(leaves, row, strict=False))
                frame.variables[name] = await value(frame)
        session.row_count, frame.held = len(found), []

    return step


def _into(query: results.CompiledQuery, name: tree.Name) -> Step:
    shape = queries.Rows([n for n, _ in query.columns], [cell(0, t) for _, t in query.columns])
    keeps_identity = sum(traits.identity is not None for traits in query.traits) == 1
    columns = [
        st.ColumnDefinition(
            column,
            types.INT if kind.name in ("null", "int") else kind,
            not traits.is_required,
            traits.identity if keeps_identity else None,
        )
        for (column, kind), traits in zip(
            sources.named(shape, None, name.name), query.traits, strict=True
        )
    ]

    async def step(frame: Frame) -> None:
        async def create_and_fill() -> None:
            rows = await query.rows(frame)
            await schema.create_table(frame, name, st.Layout(tuple(columns)))
            await inserts.fill(frame, name, query.columns, rows)
            await results.count(frame, "SELECT INTO", len(rows))

        await interpreter.atomically(frame, create_and_fill)

    return step
