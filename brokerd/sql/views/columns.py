"""The declared type of every column of the views. A new column must be added here."""

from collections.abc import Iterable

from brokerd.sql.values import types
from brokerd.sql.values.types import Type

_COLUMNS = {
    types.GUID: """connection_id conversation_group_id conversation_handle conversation_id
        inbound_session_key_identifier outbound_session_key_identifier service_broker_guid""",
    types.DATETIME: """certificate_expiry connect_time crdate create_date dead_time dialog_timer
        enqueue_time expiry_date last_activated_time last_active last_activity_time
        last_empty_rowset_time lifetime locked_since login_time modify_date prepared_at
        retry_time security_timestamp start_date started_at due_time last_time next_time
        reported_at created last_batch last_request_start_time start_time refdate CREATED
        LAST_ALTERED created_at expires_at""",
    types.BIT: """has_state is_accept is_activation_enabled is_admin is_admin_endpoint
        is_anonymous_on is_broker_enabled is_broker_priority_honored is_computed
        is_conversation_error is_db_chaining_on is_disabled is_dynamic_port is_end_of_dialog
        is_enqueue_enabled is_honor_broker_priority_on is_identity is_included_column
        is_initiator is_instead_of_trigger is_master_key_encrypted_by_server
        is_message_forwarding_enabled is_ms_shipped is_nullable is_one_way is_orphan is_output
        is_paused is_poison_message_handling_enabled is_primary_key is_published is_read_only
        is_receive_enabled is_receive_flow_controlled is_retention_enabled is_returned
        is_schema_published is_send_flow_controlled is_sent_by_initiator is_sent_by_target
        is_system is_trustworthy_on is_unique is_user_defined lacks_new_key is_parked
        ansi_null_dflt_on ansi_nulls ansi_padding ansi_warnings arithabort concat_null_yields_null
        has_filter is_assembly_type is_auto_executed is_column_set is_descending_key is_filestream
        is_fixed_role is_hidden is_hypothetical is_memory_optimized is_not_for_replication
        is_not_trusted is_persisted is_read_committed_snapshot_on is_rowguidcol is_sparse
        is_table_type is_unique_constraint is_user_process quoted_identifier""",
    types.BIGINT: """backlog blocked_by depth dialogs end_dialog_sequence
        first_out_of_order_sequence half_closed id last_out_of_order_sequence max_messages
        message_sequence_number messages receive_sequence received row_count rows send_sequence
        sent system_sequence unread pending refused log_position""",
    types.INT: """attempts certificate_id column_id database_id dbid endpoint_id error_code
        execute_as execute_as_principal_id failures far_principal_id index_column_id index_id
        internal_type key_ordinal last_send_tran_id local_service_id login_state max_attempts
        max_length max_readers message_id message_type_id object_id parameter_id parent_class
        parent_id parent_obj parent_object_id partition_number peer_arbitration_id
        peer_certificate_id precision principal_id priority priority_id queue_id readers
        receive_sequence_frag remote_principal_id remote_service_binding_id route_id scale
        schema_id service_contract_id service_id service_queue_id spid symmetric_key_id
        system_type_id tasks_waiting topic_id transport_stream_id uid user_type_id
        xml_collection_id CHARACTER_MAXIMUM_LENGTH DATETIME_PRECISION NUMERIC_PRECISION
        NUMERIC_SCALE ORDINAL_POSITION CHARACTER_OCTET_LENGTH client_tcp_port constraint_column_id
        constraint_object_id default_object_id grantee_principal_id grantor_principal_id
        host_process_id isnullable issqlrole key_index_id local_tcp_port lock_timeout major_id
        member_principal_id minor_id net_packet_size open_transaction_count owning_principal_id
        parent_column_id prev_error protocol_version referenced_column_id referenced_object_id
        request_id role_principal_id sysadmin text_size timeout total_elapsed_time
        unique_index_id""",
    types.SMALLINT: """blocked blocking_session_id colid date_first deadlock_priority length
        open_tran session_id transaction_isolation_level xusertype NUMERIC_PRECISION_RADIX""",
    types.TINYINT: """class compatibility_level delete_referential_action generated_always_type
        partition_ordinal snapshot_isolation_state temporal_type update_referential_action
        user_access""",
    types.VARIANT: "increment_value last_value seed_value value",
    types.NVARCHAR: "definition filter_definition",
    Type("varbinary", 128): "context_info owner_sid security_id sid",
    types.VARBINARY: "message_body",
    types.SYSNAME: """login_state_desc name auth_scheme class_desc client_interface_name
        client_net_address date_format default_schema_name delete_referential_action_desc
        encrypt_option host_name hostname language local_net_address login_name loginame
        net_transport original_login_name permission_name program_name protocol_type status
        update_referential_action_desc usage CATALOG_NAME CHARACTER_SET_NAME CHECK_OPTION
        COLLATION_NAME DELETE_RULE IS_RESULT IS_UPDATABLE MATCH_OPTION PARAMETER_MODE
        PARAMETER_NAME SCHEMA_NAME SCHEMA_OWNER SEQUENCE_CATALOG SEQUENCE_NAME SEQUENCE_SCHEMA
        UNIQUE_CONSTRAINT_CATALOG UNIQUE_CONSTRAINT_NAME UNIQUE_CONSTRAINT_SCHEMA UPDATE_RULE""",
    types.BROKER_NAME: """far_service from_service_name message_type_name remote_service_name
        service_contract_name service_name to_service_name""",
    types.MESSAGE: """activation_procedure address adjacent_broker_address allow
        authentication_method broker_instance client collation_name connection_auth
        connection_auth_desc contract contracts creator_sid database encoding
        encryption_algorithm encryption_algorithm_desc event far_broker_instance fingerprint
        from_broker_instance grants group_name headers hops_remaining idle_limit
        internal_type_desc ip_address last_error last_failure last_out_of_order_frag link
        local_service locks loginname marker_table message_forwarding_size
        message_fragment_number message_types mirror_address parent_class_desc permission place
        poison port principal_name procedure_name protocol protocol_desc queue reason
        receives_posted remote_user_name schema sends_posted service state state_desc subject
        subscribers subscriptions target_group time_consumed time_to_live to_broker_instance
        total_bytes_received total_bytes_sent total_fragments_received total_fragments_sent
        total_receives total_sends transmission_status type type_desc user user_access_desc
        validation validation_desc validation_name xtype COLUMN_NAME CONSTRAINT_CATALOG
        CONSTRAINT_NAME CONSTRAINT_SCHEMA CONSTRAINT_TYPE DATA_TYPE IS_NULLABLE ROUTINE_CATALOG
        ROUTINE_NAME ROUTINE_SCHEMA ROUTINE_TYPE SPECIFIC_CATALOG SPECIFIC_NAME SPECIFIC_SCHEMA
        TABLE_CATALOG TABLE_NAME TABLE_SCHEMA TABLE_TYPE cron label timezone CHECK_CLAUSE
        COLUMN_DEFAULT VIEW_DEFINITION
        waits_for link_address problem role version IS_DEFERRABLE INITIALLY_DEFERRED""",
    types.FLOAT: "lag silence oldest_age retry_delay retry_max_delay",
}
_TYPES = {column: kind for kind, columns in _COLUMNS.items() for column in columns.split()}
#: The columns whose type in one view differs from their type in the others.
_EXCEPTIONS = {
    ("services", "name"): types.BROKER_NAME,
    ("service_contracts", "name"): types.BROKER_NAME,
    ("service_message_types", "name"): types.BROKER_NAME,
    ("prepared_transactions", "id"): types.GUID,
    ("databases", "state"): types.TINYINT,
    ("dm_qn_subscriptions", "status"): types.INT,
    ("dm_qn_subscriptions", "id"): types.INT,
    ("systypes", "xtype"): types.TINYINT,
    ("syscolumns", "xtype"): types.TINYINT,
    ("indexes", "type"): types.TINYINT,
    ("dm_broker_connections", "state"): types.INT,
    ("dm_broker_connections", "state_desc"): types.SYSNAME,
}


def typed(view: str, columns: Iterable[str]) -> list[tuple[str, Type]]:
    return [(column, _EXCEPTIONS.get((view, column)) or _TYPES[column]) for column in columns]
