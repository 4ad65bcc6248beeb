"""Every kind of statement, with the function that compiles it to a step."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from brokerd.sql.interpreter import interpreter
from brokerd.sql.interpreter.resolver import Resolver
from brokerd.sql.session.frame import Frame, Jump, Plan, Step
from brokerd.sql.statements import (
    broker_objects,
    conversations,
    cursors,
    execute,
    flow,
    inserts,
    merges,
    previews,
    principals,
    roles,
    schema,
    selects,
    subscriptions,
    updates,
)
from brokerd.sql.syntax import statements as st

S = TypeVar("S", bound=st.Statement)
_Compiler = Callable[[Resolver, S], Step]


def _direct(action: Callable[[Frame, S], Awaitable[Jump]]) -> _Compiler[S]:
    """For a statement that has nothing to compile: it looks everything up as it runs."""
    return lambda names, statement: lambda frame: action(frame, statement)


def _definition(action: Callable[[Frame, S], Awaitable[None]]) -> _Compiler[S]:
    """For a change to the catalog, which takes effect whole or not at all."""

    async def define(frame: Frame, statement: S) -> None:
        await interpreter.atomically(frame, partial(action, frame, statement))
        frame.session.row_count = 0

    return _direct(define)


COMPILERS: dict[type[st.Statement], _Compiler[Any]] = {
    st.Jump: _direct(flow.go_to),
    st.Label: _direct(flow.go_to),
    st.Notice: _direct(flow.notice),
    st.Use: _direct(flow.use),
    st.Block: flow.compile_block,
    flow.Probe: flow.compile_probe,
    st.If: flow.compile_if,
    st.While: flow.compile_while,
    st.Try: flow.compile_try,
    st.Return: flow.compile_return,
    st.Assign: flow.compile_assign,
    st.Print: flow.compile_print,
    st.Raise: flow.compile_raise,
    st.Throw: flow.compile_throw,
    st.Sleep: flow.compile_sleep,
    st.Transact: flow.compile_transact,
    st.SetOption: _direct(flow.set_option),
    st.SetLimit: flow.compile_set_limit,
    st.SetIdentityInsert: inserts.compile_set_identity_insert,
    st.Kill: _direct(flow.kill),
    st.KillSubscriptions: _direct(subscriptions.kill),
    st.SetContext: flow.compile_set_context,
    st.Execute: execute.compile_execute,
    st.ExecuteText: execute.compile_execute_text,
    st.AliasCursor: _direct(cursors.alias),
    st.DeclareCursor: cursors.compile_declare,
    st.UseCursor: cursors.compile_use,
    st.Read: selects.compile_read,
    st.Insert: inserts.compile_insert,
    st.Change: updates.compile_change,
    st.Merge: merges.compile_merge,
    st.ReturnRows: selects.compile_return_rows,
    st.DefineRole: _definition(roles.define),
    st.Membership: _direct(principals.change_members),
    st.CreateTable: _definition(schema.define_table),
    st.AlterTable: _definition(schema.alter_table),
    st.Truncate: _definition(schema.truncate),
    st.Module: _definition(schema.define_module),
    st.SwitchTrigger: _definition(schema.switch_trigger),
    st.CreateSchema: _definition(schema.create_schema),
    st.CreateSchemaCollection: _definition(schema.create_collection),
    st.Drop: _definition(schema.drop),
    st.BeginDialog: conversations.compile_begin_dialog,
    st.Send: conversations.compile_send,
    st.Receive: conversations.compile_receive,
    st.GetGroup: conversations.compile_get_group,
    st.EndConversation: conversations.compile_end,
    st.MoveConversation: conversations.compile_move,
    st.BeginTimer: conversations.compile_begin_timer,
    st.Define: _direct(broker_objects.define),
    st.Grant: _direct(principals.grant),
    st.Impersonate: principals.compile_impersonate,
}
# Any other statement clears @@ERROR when it succeeds.
_KEEP_ERROR = (st.Block, st.If, st.While, st.Try, st.Label, st.Jump)
_SET_ERROR = (st.Execute, st.ExecuteText, st.Raise)
# Besides whatever reads rows, these begin an implicit transaction.
_TOUCH_DATA = (
    *(st.Insert, st.Change, st.Merge, st.Truncate, st.CreateTable, st.AlterTable, st.Module),
    *(st.Drop, st.CreateSchema, st.DefineRole, st.Grant, st.BeginDialog, st.Send, st.Receive),
    *(st.GetGroup, st.EndConversation, st.MoveConversation, st.BeginTimer),
)


def make_plan(frame: Frame, statement: st.Statement, stamp: object) -> Plan:
    names, settings = Resolver(frame, may_leave_loop=True), frame.session.settings
    compile_step = partial(COMPILERS[type(statement)], names, statement)
    if settings.fmtonly or settings.noexec:
        step, touches_data = previews.compile_preview(names, statement, compile_step), False
    else:
        step = compile_step()
        touches_data = _touches_data(statement, names.reads_rows)
    names.finish()
    clears_error = not isinstance(statement, _KEEP_ERROR + _SET_ERROR)
    return Plan(step, stamp, names.temporary, clears_error, touches_data)


def _touches_data(statement: st.Statement, reads_rows: bool) -> bool:
    match statement:
        case st.Transact(verb) | st.UseCursor(verb):
            return verb not in ("COMMIT", "ROLLBACK", "SAVE", "CLOSE", "DEALLOCATE")
        case st.DeclareCursor():
            return False
    return reads_rows or isinstance(statement, _TOUCH_DATA)
