"""The SQL of the outbox's two tables that applications and relays have in common."""

from brokerd_protocol.errors import InvalidArgument

# What a writer may set.
NAMES = ("from_service", "to_service", "topic", "type", "contract", "target_group")
_CONTENTS = ("headers", "body", "data")
COLUMNS = (*NAMES, *_CONTENTS, "delay")
BATCH_ROWS = 500
BATCH_BYTES = 4 * 1024 * 1024
NO_TABLES = "Create the outbox's tables with `brokerd outbox init`, or in a migration."

# No name may be this long, so a longer one is read only in part, and is refused all the same.
_NAME_CUT = 4100

_OUTBOX = """CREATE TABLE IF NOT EXISTS brokerd_outbox (
    id {id},
    token {token},
    created_at {created_at},
    from_service text NOT NULL,
    to_service text,
    topic text,
    body text,
    data {binary},
    type text,
    contract text,
    headers text,
    target_group text,
    delay double precision,
    refused text,
    CONSTRAINT brokerd_outbox_to_service_or_topic CHECK ((to_service IS NULL) <> (topic IS NULL)),
    CONSTRAINT brokerd_outbox_body_or_data CHECK (body IS NULL OR data IS NULL)
){options}"""
_STATE = """CREATE TABLE IF NOT EXISTS brokerd_outbox_state (
    id integer PRIMARY KEY CHECK (id = 1),
    identity text,
    place text,
    receipt text
)"""
STATE_ROW = "INSERT INTO brokerd_outbox_state (id) VALUES (1) ON CONFLICT DO NOTHING"


class Dialect:
    #: Expressions: the codec of the database's text, a row's token as text, and its age.
    encoding: str
    token: str
    age: str
    #: The name of a column that holds a value of the wrong type, if there is one.
    mistyped = "NULL"
    _definitions: dict[str, str]

    def create(self) -> list[str]:
        group = f"{self._prefix('from_service')}, {self._prefix('target_group')}"
        index = "CREATE INDEX IF NOT EXISTS brokerd_outbox_"
        return [
            _OUTBOX.format(**self._definitions),
            f"{index}pending ON brokerd_outbox (id) WHERE refused IS NULL",
            f"{index}refused ON brokerd_outbox\n    ({group}, id) WHERE refused IS NOT NULL",
            _STATE,
            STATE_ROW,
        ]

    def batch(self, largest: int) -> str:
        """A query for the next batch, whose rows are `rows.Row`s.

        Text is read as bytes, so that no row can make the query or the driver fail. The contents
        of a row of more than `largest` bytes are left unread.
        """
        size = " + ".join(f"coalesce({self._size(column)}, 0)" for column in _CONTENTS)
        same_group = " AND ".join(
            f"{self._prefix(f'r.{c}')} = {self._prefix(f'o.{c}')} AND r.{c} = o.{c}"
            for c in ("from_service", "target_group")
        )
        names = ", ".join(f"{self._name(column)} AS {column}" for column in NAMES)
        contents = ", ".join(
            f"CASE WHEN size <= {largest} THEN {self._bytes(column)} END AS {column}"
            for column in _CONTENTS
        )
        return (
            f"SELECT id, {self.token} AS token, {self.age} AS age, size, "
            f"{self.encoding} AS encoding, {self.mistyped} AS mistyped, "
            "(SELECT r.id FROM brokerd_outbox r WHERE r.refused IS NOT NULL AND "
            f"{same_group} AND r.id < o.id ORDER BY r.id LIMIT 1) AS behind, "
            f"{names}, {contents}, {self._delay()} AS delay FROM {self._lowest(size)} "
            f"WHERE total <= {BATCH_BYTES} OR total = size ORDER BY id"
        )

    def _lowest(self, size: str) -> str:
        """The lowest pending rows as `o`, each with its `size` and the running `total`."""
        raise NotImplementedError

    def _prefix(self, column: str) -> str:
        """PostgreSQL cannot index a long value, and must still be able to mark its row."""
        return f"substr({column}, 1, 200)"

    def _size(self, column: str) -> str:
        raise NotImplementedError

    def _bytes(self, column: str) -> str:
        raise NotImplementedError

    def _name(self, column: str) -> str:
        raise NotImplementedError

    def _delay(self) -> str:
        return "delay"


class _Postgres(Dialect):
    encoding = "getdatabaseencoding()::text"
    token = "token::text"
    # Subtracting the times themselves would fail for 'infinity'.
    age = "date_part('epoch', clock_timestamp()) - date_part('epoch', created_at)"
    _definitions = {  # noqa: RUF012
        # A cache would let a later insert draw a lower id.
        "id": "bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY",
        "token": "uuid NOT NULL DEFAULT gen_random_uuid()",
        "created_at": "timestamptz NOT NULL DEFAULT clock_timestamp()",
        "binary": "bytea",
        # Truncating the table's file would lock writers out.
        "options": " WITH (\n    autovacuum_vacuum_threshold = 5000,\n"
        "    autovacuum_vacuum_scale_factor = 0,\n    vacuum_truncate = false\n)",
    }

    def _lowest(self, size: str) -> str:
        return (
            f"(SELECT *, sum(size) OVER (ORDER BY id) AS total FROM (SELECT *, {size} AS size "
            f"FROM brokerd_outbox WHERE refused IS NULL ORDER BY id LIMIT {BATCH_ROWS}) l) o"
        )

    def _size(self, column: str) -> str:
        return f"octet_length({column})::bigint"

    def _bytes(self, column: str) -> str:
        return column if column == "data" else f"convert_to({column}, getdatabaseencoding())"

    def _name(self, column: str) -> str:
        return self._bytes(f"substr({column}, 1, {_NAME_CUT})")


class _Sqlite(Dialect):
    encoding = "(SELECT encoding FROM pragma_encoding)"
    token = "substr(hex(token), 1, 144)"
    age = "(julianday('now') - julianday(created_at)) * 86400"
    mistyped = "CASE {} END".format(
        " ".join(
            f"WHEN typeof({column}) NOT IN ('null', '{kind}') THEN '{column}'"
            for column, kind in (
                dict.fromkeys(COLUMNS, "text") | {"data": "blob", "delay": "real"}
            ).items()
        )
    )
    _definitions = {  # noqa: RUF012
        "id": "integer PRIMARY KEY AUTOINCREMENT",
        "token": "text NOT NULL DEFAULT (lower(hex(randomblob(16))))",
        "created_at": "text NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now'))",
        "binary": "blob",
        "options": "",
    }

    def _lowest(self, size: str) -> str:
        # Only ids and sizes pass through the window, which would copy whole rows.
        return (
            "(SELECT id, size, sum(size) OVER (ORDER BY id) AS total FROM "
            f"(SELECT id, {size} AS size FROM brokerd_outbox WHERE refused IS NULL ORDER BY id "
            f"LIMIT {BATCH_ROWS})) CROSS JOIN brokerd_outbox o USING (id)"
        )

    def _size(self, column: str) -> str:
        return f"length({self._bytes(column)})"

    def _bytes(self, column: str) -> str:
        return f"CAST({column} AS blob)"

    def _name(self, column: str) -> str:
        whole = self._bytes(column)  # substr() makes NULL of an empty blob
        return f"coalesce(substr({whole}, 1, {4 * _NAME_CUT}), {whole})"

    def _delay(self) -> str:
        return "CASE WHEN typeof(delay) = 'real' THEN delay END"


DIALECTS: dict[str, Dialect] = {"postgresql": _Postgres(), "sqlite": _Sqlite()}


def dialect_named(name: str) -> Dialect:
    if name not in DIALECTS:
        raise InvalidArgument(f"An outbox is in 'postgresql' or 'sqlite', not in {name!r}.")
    return DIALECTS[name]
