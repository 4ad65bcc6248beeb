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
    principals,
    schema,
    selects,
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
    st.SetOption: flow.compile_set_option,
    st.SetContext: flow.compile_set_context,
    st.Execute: execute.compile_execute,
    st.ExecuteText: execute.compile_execute_text,
    st.AliasCursor: _direct(cursors.alias),
    st.DeclareCursor: cursors.compile_declare,
    st.UseCursor: cursors.compile_use,
    st.Read: selects.compile_read,
    st.Insert: inserts.compile_insert,
    st.Change: updates.compile_change,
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


def make_plan(frame: Frame, statement: st.Statement, stamp: object) -> Plan:
    names = Resolver(frame, may_leave_loop=True)
    step = COMPILERS[type(statement)](names, statement)
    names.finish()
    return Plan(step, stamp, names.temporary, not isinstance(statement, _KEEP_ERROR + _SET_ERROR))
