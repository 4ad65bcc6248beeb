"""The store's format. To change it, append a migration; never edit one that was released.

A store may be migrated with rows in its journal, so each name in `statements.SQL` must go on
taking the rows that it once took.
"""

#: "BRKD", in SQLite's file header.
APPLICATION_ID = 0x42524B44

#: Step N takes a store from version N to N + 1. A new store is an empty file taken through all.
MIGRATIONS: list[str] = [
    """
    CREATE TABLE journal (number INTEGER PRIMARY KEY, content BLOB NOT NULL);

    CREATE TABLE entries (id INTEGER PRIMARY KEY, kind TEXT NOT NULL, fields BLOB NOT NULL);

    CREATE TABLE groups (
        id BLOB PRIMARY KEY, service_id INTEGER NOT NULL, name TEXT, members INTEGER NOT NULL,
        rank INTEGER NOT NULL, hidden INTEGER NOT NULL, paused INTEGER NOT NULL,
        has_state INTEGER NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX groups_ready ON groups (service_id, hidden, rank) WHERE rank > 0;
    CREATE INDEX groups_with_state ON groups (service_id) WHERE has_state;

    CREATE TABLE endpoints (
        number INTEGER PRIMARY KEY,
        handle BLOB NOT NULL UNIQUE, conversation BLOB NOT NULL, is_initiator INTEGER NOT NULL,
        kind INTEGER NOT NULL, service_id INTEGER NOT NULL, far_service TEXT NOT NULL,
        contract TEXT NOT NULL, priority INTEGER NOT NULL, target_group TEXT, broker_instance BLOB,
        expires_at INTEGER NOT NULL,
        state TEXT NOT NULL, active_at INTEGER NOT NULL, send_sequence INTEGER NOT NULL,
        receive_sequence INTEGER NOT NULL, rank INTEGER NOT NULL, inbox_head INTEGER NOT NULL,
        inbox_count INTEGER NOT NULL,
        group_id BLOB NOT NULL, outbox_head INTEGER NOT NULL, outbox_count INTEGER NOT NULL,
        retained_head INTEGER NOT NULL, retained_count INTEGER NOT NULL, far_handle BLOB,
        far_broker BLOB, timer_at INTEGER NOT NULL, due_at INTEGER NOT NULL,
        lane_id INTEGER NOT NULL, lane_place INTEGER NOT NULL, reason TEXT,
        error_code INTEGER NOT NULL, removal INTEGER NOT NULL, peer_id INTEGER NOT NULL,
        link TEXT, channel_id INTEGER NOT NULL, flight_head INTEGER NOT NULL,
        flight_count INTEGER NOT NULL, ticks BLOB, failures BLOB
    );
    CREATE INDEX endpoints_ready ON endpoints (group_id, rank) WHERE rank > 0;
    CREATE INDEX endpoints_due ON endpoints (due_at) WHERE due_at > 0;
    CREATE INDEX endpoints_in_lane ON endpoints (lane_id, lane_place) WHERE lane_id > 0;
    CREATE INDEX endpoints_failing ON endpoints (number) WHERE failures IS NOT NULL;
    CREATE INDEX endpoints_retaining ON endpoints (service_id) WHERE retained_count > 0;

    CREATE TABLE runs (
        last INTEGER PRIMARY KEY, endpoint INTEGER NOT NULL, box INTEGER NOT NULL,
        channel_id INTEGER NOT NULL, size INTEGER NOT NULL, sequence INTEGER NOT NULL,
        time INTEGER NOT NULL, not_before INTEGER NOT NULL, is_sent_copy INTEGER NOT NULL,
        content BLOB NOT NULL
    );
    CREATE INDEX runs_by_box ON runs (endpoint, box);
    CREATE INDEX runs_in_channel ON runs (channel_id) WHERE channel_id > 0;

    CREATE TABLE clients (key BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL)
        WITHOUT ROWID;
    CREATE TABLE commit_keys (
        key TEXT PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL
    ) WITHOUT ROWID;
    CREATE INDEX commit_keys_by_expiry ON commit_keys (expires_at);
    CREATE TABLE dead_letters (
        key INTEGER PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL
    );
    CREATE INDEX dead_letters_by_expiry ON dead_letters (expires_at);
    CREATE TABLE settled (key BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL)
        WITHOUT ROWID;
    CREATE TABLE group_states (
        key BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL
    );
    """,
    # Version 2's entries, failures and dead letters also have fields that version 1 cannot read.
    """
    CREATE TABLE group_letters (
        key BLOB PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL
    ) WITHOUT ROWID;
    CREATE TABLE outcomes (key TEXT PRIMARY KEY, expires_at INTEGER NOT NULL, value BLOB NOT NULL);
    CREATE INDEX outcomes_by_expiry ON outcomes (expires_at);
    """,
]
