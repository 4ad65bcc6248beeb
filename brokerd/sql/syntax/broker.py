"""The grammar of Service Broker's verbs and objects, and of users."""

from collections.abc import Callable
from typing import Any

from brokerd.sql.errors import bad_syntax, unsupported
from brokerd.sql.syntax import databases, expressions, lexer, queries, tree
from brokerd.sql.syntax import statements as st
from brokerd.sql.syntax.reader import TokenReader
from brokerd.sql.values.types import INT

Options = dict[str, Any]

FOREVER = tree.Literal(-1, INT)
_KEYS = "brokerd needs no keys: links use mutual TLS, and are made with `brokerd link invite`."
#: Statements that are accepted with a notice.
REPLACED = {
    "MASTER KEY": _KEYS,
    "SERVICE MASTER KEY": _KEYS,
    "CERTIFICATE": _KEYS,
    "SIGNATURE": "A procedure gets more rights than its caller with EXECUTE AS.",
    "REMOTE SERVICE BINDING": "A link's own permissions say which services it may send to.",
    "ENDPOINT": "The daemon listens for links where `brokerd serve --link` says.",
}
# The reserved words that those statements may contain. Any other starts the next statement.
_WITHIN_REPLACED = frozenset("ALL AS AUTHORIZATION BY FOR FROM KEY OFF ON TO USER WITH".split())

# Verbs


def _object(r: TokenReader) -> tree.Node:
    """The name of a service, contract or type, which may be in a variable."""
    if r.sees_variable:
        return r.variable()
    return expressions.text_literal(r.string() if r.sees_string else _name(r))


def _name(r: TokenReader) -> str:
    return "DEFAULT" if r.take("DEFAULT") else r.identifier()


def begin_dialog(r: TokenReader) -> st.Statement:
    r.take("CONVERSATION")
    handle = r.variable()
    r.expect("FROM SERVICE")
    values = {"from_service": _object(r)}
    r.expect("TO SERVICE")
    values["to_service"] = expressions.simple_value(r)
    if r.take(","):
        values["broker_instance"] = expressions.simple_value(r)
    if r.take("ON CONTRACT"):
        values["contract"] = _object(r)
    for _ in r.each_of_list("WITH"):
        option = r.expect(
            "RELATED_CONVERSATION", "RELATED_CONVERSATION_GROUP", "LIFETIME", "ENCRYPTION"
        )
        r.expect("=")
        if option == "ENCRYPTION":
            r.switch()  # links are always encrypted
        else:
            values[option.lower()] = expressions.value(r)
    return st.BeginDialog(handle, values)


def send(r: TokenReader) -> st.Statement:
    handles = r.parenthesized(expressions.value) if r.sees("(") else [expressions.simple_value(r)]
    kind = _object(r) if r.take("MESSAGE TYPE") else None
    return st.Send(handles, kind, expressions.simple_value(r) if r.sees("(") else None)


def receive(r: TokenReader) -> st.Receive:
    line, top = r.line, queries.top(r)
    items = queries.items(r)
    r.expect("FROM")
    statement = st.Receive(items, r.name(), top)
    statement.into = r.table_name() if r.take("INTO") else None
    assigns = {item.variable is not None for item in items}
    if len(assigns) > 1:
        raise bad_syntax(
            8447, "A RECEIVE that assigns to a variable cannot also return data.", line
        )
    if statement.into and True in assigns:
        raise bad_syntax(8450, "A RECEIVE that assigns to a variable cannot have INTO.", line)
    if r.take("WHERE"):
        match expressions.condition(r):
            case tree.Comparison("=", tree.Column([*_, column]), wanted) if column.lower() in (
                "conversation_handle",
                "conversation_group_id",
            ):
                statement.filter = column.lower(), wanted
            case _:
                said = "RECEIVE can only ask for one conversation_handle or conversation_group_id."
                raise bad_syntax(102, said, line)
    return statement


def get_group(r: TokenReader) -> st.GetGroup:
    variable = r.variable()
    r.expect("FROM")
    return st.GetGroup(variable, r.name())


def wait_for(r: TokenReader) -> st.Statement:
    if word := r.take("DELAY", "TIME"):
        return st.Sleep(expressions.simple_value(r), word == "DELAY")
    r.expect("(")
    is_receive = r.expect("RECEIVE", "GET CONVERSATION GROUP") == "RECEIVE"
    statement = receive(r) if is_receive else get_group(r)
    r.take(";")
    r.expect(")")
    statement.timeout = expressions.value(r) if r.take(", TIMEOUT") else FOREVER
    return statement


def end_conversation(r: TokenReader) -> st.Statement:
    statement = st.EndConversation(expressions.simple_value(r))
    if r.take("WITH ERROR ="):
        code = expressions.simple_value(r)
        r.expect("DESCRIPTION =")
        statement.error = code, expressions.value(r)
    statement.cleanup = bool(r.take("WITH CLEANUP"))
    return statement


def move_conversation(r: TokenReader) -> st.Statement:
    handle = expressions.simple_value(r)
    r.expect("TO")
    return st.MoveConversation(handle, expressions.simple_value(r))


def begin_timer(r: TokenReader) -> st.Statement:
    handle = expressions.simple_value(r)
    r.expect("TIMEOUT =")
    return st.BeginTimer(handle, expressions.value(r))


# Definitions


def define(r: TokenReader, verb: str, kind: str) -> st.Statement:
    if kind == "DATABASE" and r.take("CURRENT"):
        name = tree.Name("")
    else:
        name = r.name() if kind == "QUEUE" else tree.Name(r.identifier())
    statement = st.Define(verb, kind, name)
    if r.take("AUTHORIZATION"):
        statement.options["owner"] = r.identifier()
    OBJECTS[kind](r, verb, statement.options)
    return statement


def drop(r: TokenReader, kind: str) -> st.Statement:
    line, if_exists = r.line, bool(r.take("IF EXISTS"))
    names = r.list_of(TokenReader.name)
    scope = {"queue": _notification_scope(r)} if kind == "EVENT NOTIFICATION" else {}
    drops: list[st.Statement] = [st.Define("DROP", kind, name, scope, if_exists) for name in names]
    for statement in drops:
        statement.line = line
    return st.Block(drops)


def replaced(r: TokenReader, verb: str, kind: str) -> st.Statement:
    while not r.is_done:
        is_option = r.peek().key in ("ENCRYPTION", "PRIVATE")  # as in DROP ENCRYPTION BY
        is_foreign = r.token.key in lexer.RESERVED and r.token.key not in _WITHIN_REPLACED
        is_next = r.sees(";") or r.sees("RECEIVE") or (queries.starts_statement(r))
        if is_next or (is_foreign and not is_option):
            break
        r.refuse("MESSAGE_FORWARDING = ENABLED", "FOR DATABASE_MIRRORING", "FOR TSQL")
        r.advance()
    return st.Notice(f"{verb} {kind} has no effect. {REPLACED[kind]}")


def grant(r: TokenReader, is_revoke: bool) -> st.Statement:
    def permission(r: TokenReader) -> str:
        words = [r.word()]
        while r.token.kind == lexer.WORD and r.token.key not in ("ON", "TO", "FROM"):
            words.append(r.word())
        r.refuse("(", context="permissions on columns")
        return " ".join(words)

    permissions, kind, on = r.list_of(permission), None, None
    if r.take("ON"):
        for length in (1, 2, 3):
            if r.peek(length).key == "::":
                kind = " ".join(r.word() for _ in range(length))
                r.advance()
                break
        on = r.name()
    r.expect("TO", "FROM")
    users = r.list_of(lambda r: "public" if r.take("PUBLIC") else r.identifier())
    r.refuse("WITH GRANT OPTION")
    r.take("CASCADE")
    _ = r.take("AS") and r.identifier()  # who grants it, which is not recorded
    return st.Grant(is_revoke, permissions, kind, on, users)


def _message_type(r: TokenReader, verb: str, options: Options) -> None:
    options["validation"] = "none"
    if r.take("VALIDATION ="):
        options["validation"] = r.expect("NONE", "EMPTY", "WELL_FORMED_XML", "VALID_XML").lower()
    if options["validation"] == "valid_xml":
        r.expect("WITH SCHEMA COLLECTION")
        options["collection"] = r.name()


def _contract(r: TokenReader, verb: str, options: Options) -> None:
    def usage(r: TokenReader) -> tuple[str, str]:
        name = _name(r)
        r.expect("SENT BY")
        return name, r.expect("INITIATOR", "TARGET", "ANY").lower()

    if verb == "ALTER":
        raise bad_syntax(102, "A contract cannot be altered. Drop it and create it again.", r.line)
    options["types"] = r.parenthesized(usage)


def _activation(r: TokenReader) -> tuple[str, Any]:
    option = r.expect("STATUS =", "PROCEDURE_NAME =", "MAX_QUEUE_READERS =", "EXECUTE AS", "DROP")
    if option == "STATUS =":
        return "enabled", r.switch()
    if option == "PROCEDURE_NAME =":
        return "procedure", r.name()
    if option == "MAX_QUEUE_READERS =":
        return "max_readers", r.integer()
    return ("drop", True) if option == "DROP" else ("execute_as", principal(r))


def principal(r: TokenReader) -> str | st.RunAs:
    return st.RunAs[word] if (word := r.take("SELF", "OWNER", "CALLER")) else r.string()


def _queue(r: TokenReader, verb: str, options: Options) -> None:
    if verb == "ALTER" and r.take("REBUILD", "REORGANIZE", "MOVE TO"):  # upkeep of storage
        if r.peek(-1).key == "TO":
            r.advance()
        elif r.take("WITH"):
            r.skip_parentheses()
        return
    for _ in r.each_of_list("WITH"):
        option = r.expect("STATUS =", "RETENTION =", "ACTIVATION", "POISON_MESSAGE_HANDLING")
        if option == "ACTIVATION":
            options["activation"] = dict(r.parenthesized(_activation))
        elif option == "POISON_MESSAGE_HANDLING":
            r.expect("( STATUS =")
            options["poison"] = "disable" if r.switch() else "off"
            r.expect(")")
        else:
            options["enabled" if option == "STATUS =" else "retention"] = r.switch()
    if r.take("ON"):
        r.advance()


def _service(r: TokenReader, verb: str, options: Options) -> None:
    if r.expect("ON QUEUE") if verb == "CREATE" else r.take("ON QUEUE"):
        options["queue"] = r.name()
    if verb == "CREATE":
        options["contracts"] = r.parenthesized(_name) if r.sees("(") else []
    elif r.sees("("):
        changes = r.parenthesized(lambda r: (r.expect("ADD CONTRACT", "DROP CONTRACT"), _name(r)))
        options["add_contracts"] = [name for what, name in changes if what == "ADD CONTRACT"]
        options["drop_contracts"] = [name for what, name in changes if what == "DROP CONTRACT"]


def _route(r: TokenReader, verb: str, options: Options) -> None:
    r.expect("WITH")
    for _ in r.each_of_list():
        r.refuse("MIRROR_ADDRESS", context="routes with a {}")
        line, option = r.line, r.expect("SERVICE_NAME", "BROKER_INSTANCE", "LIFETIME", "ADDRESS")
        r.expect("=")
        given = r.integer() if option == "LIFETIME" else r.string()
        if option == "ADDRESS" and str(given).upper() == "TRANSPORT":
            raise unsupported("TRANSPORT routes", line, "Give the address itself.")
        options["service" if option == "SERVICE_NAME" else option.lower()] = given


def _priority(r: TokenReader, verb: str, options: Options) -> None:
    def criterion(r: TokenReader) -> tuple[str, Any]:
        option = r.expect(
            "CONTRACT_NAME", "LOCAL_SERVICE_NAME", "REMOTE_SERVICE_NAME", "PRIORITY_LEVEL"
        )
        r.expect("=")
        if option == "PRIORITY_LEVEL":
            return "level", 5 if r.take("DEFAULT") else r.integer()
        name = r.take("ANY") or (r.string() if r.sees_string else _name(r))
        return option.lower().removesuffix("_name"), name

    r.expect("FOR CONVERSATION")
    if r.sees("SET ("):
        r.advance()
        options.update(r.parenthesized(criterion))


def _notification_scope(r: TokenReader) -> tree.Name:
    r.refuse("ON SERVER", "ON DATABASE", context="event notifications {}")
    r.expect("ON QUEUE")
    return r.name()


def _notification(r: TokenReader, verb: str, options: Options) -> None:
    if verb == "ALTER":
        raise r.unexpected()
    options["queue"] = _notification_scope(r)
    r.take("WITH FAN_IN")
    r.expect("FOR")
    options["event"] = r.expect("QUEUE_ACTIVATION", "BROKER_QUEUE_DISABLED")
    r.refuse(",", context="several events in one notification", instead="Create one for each.")
    r.expect("TO SERVICE")
    options["service"] = r.string()
    r.expect(",")
    options["broker_instance"] = r.string()


def _user(r: TokenReader, verb: str, options: Options) -> None:
    r.refuse("FROM WINDOWS", "FROM EXTERNAL", "ENABLE", "DISABLE", context="{} for a user")
    if r.take("FOR LOGIN", "FROM LOGIN"):
        options["login"] = r.identifier()
    elif r.take("FOR CERTIFICATE", "FROM CERTIFICATE"):
        r.identifier()
        options["has_no_login"] = True
    elif r.take("WITHOUT LOGIN"):
        options["has_no_login"] = True
    for _ in r.each_of_list("WITH"):
        if r.take("PASSWORD ="):
            options["password"] = r.string()
        elif r.take("CHECK_POLICY =", "CHECK_EXPIRATION ="):
            r.switch()
        elif r.take("DEFAULT_DATABASE ="):
            r.identifier()
            options["notice"] = "DEFAULT_DATABASE has no effect: a client's URL names its database."
        elif r.take("DEFAULT_LANGUAGE ="):
            if (language := r.identifier()).lower() not in ("us_english", "english"):
                raise unsupported(f"the language {language}", r.line)
        elif r.take("DEFAULT_SCHEMA ="):
            if r.identifier().lower() != "dbo":
                raise unsupported("a DEFAULT_SCHEMA other than dbo", r.peek(-1).line)
        else:
            raise unsupported(f"the option {r.token.text} for a user", r.line)


OBJECTS: dict[str, Callable[[TokenReader, str, Options], None]] = {
    "MESSAGE TYPE": _message_type,
    "CONTRACT": _contract,
    "QUEUE": _queue,
    "SERVICE": _service,
    "ROUTE": _route,
    "BROKER PRIORITY": _priority,
    "EVENT NOTIFICATION": _notification,
    "DATABASE": databases.options,
    "USER": _user,
    "LOGIN": _user,
}
