"""Define the store's tables, as a list of migrations.

A change adds a migration at the end, and never edits an earlier one. Some stored names differ from those in the code:
`verdicts` holds results, `measured_windows` is the window cache and its `stamp` the cache key, `profiles.marks` holds
drift states, and `outbox.fault` is the last delivery error.
"""

_KEY_COLUMNS = "contract TEXT NOT NULL, major INTEGER NOT NULL, server TEXT NOT NULL"
_PERIOD_COLUMNS = "key TEXT NOT NULL, window_start TIMESTAMP, window_end TIMESTAMP, as_of TIMESTAMP NOT NULL"


def _worst_health(condition: str) -> str:
    """Return SQL for the worst health of a report's problems that meet a condition, or NULL if it has none."""
    return f"""CASE WHEN bool_or({condition} AND status = 'error') THEN 'error'
                    WHEN bool_or({condition} AND severity = 'error') THEN 'fail'
                    WHEN bool_or({condition}) THEN 'warn' END"""


def _select_built_in(metric: str) -> str:
    """Return SQL for the rows of the `metrics` view that one column of `field_metrics` holds."""
    return f"""SELECT contract, major, server, window_start, window_end, as_of, object, field, '{metric}', NULL, NULL,
                      "{metric}", CASE WHEN window_start IS NULL THEN key END, report_id
               FROM field_metrics WHERE "{metric}" IS NOT NULL"""


# Migration n takes a store from format n - 1 to format n. Every time is in UTC.
# Each statement must run on both DuckDB and PostgreSQL; only PostgreSQL makes the indexes.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        "CREATE TABLE contract_ops_format (version INTEGER NOT NULL)",
        "INSERT INTO contract_ops_format VALUES (0)",
        f"""CREATE TABLE reports (
            report_id BIGINT NOT NULL, {_KEY_COLUMNS}, version TEXT NOT NULL, as_of TIMESTAMP NOT NULL,
            window_start TIMESTAMP, window_end TIMESTAMP, status TEXT NOT NULL, fingerprint TEXT,
            recorded_at TIMESTAMP NOT NULL)""",
        """CREATE TABLE verdicts (
            report_id BIGINT NOT NULL, ordinal INTEGER NOT NULL, id TEXT NOT NULL, object TEXT, field TEXT,
            rule TEXT NOT NULL, status TEXT NOT NULL, severity TEXT NOT NULL, value DOUBLE PRECISION, "rows" BIGINT,
            message TEXT NOT NULL, expected TEXT, cause TEXT, estimate DOUBLE PRECISION, runbook TEXT,
            windowed BOOLEAN NOT NULL, samples TEXT, figures TEXT)""",
        f"""CREATE TABLE profiles (
            {_KEY_COLUMNS}, object TEXT NOT NULL, key TEXT NOT NULL, observed_at TIMESTAMP NOT NULL,
            windowed BOOLEAN NOT NULL, report_id BIGINT NOT NULL, body BYTEA NOT NULL, marks TEXT)""",
        f"""CREATE TABLE measured_windows (
            {_KEY_COLUMNS}, object TEXT NOT NULL, window_start TIMESTAMP NOT NULL, window_end TIMESTAMP NOT NULL,
            stamp TEXT NOT NULL, counts TEXT NOT NULL, profile BYTEA NOT NULL)""",
        f"""CREATE TABLE incidents (
            incident_id BIGINT NOT NULL, {_KEY_COLUMNS}, opened_at TIMESTAMP NOT NULL, acknowledged_at TIMESTAMP,
            resolved_at TIMESTAMP, state TEXT NOT NULL)""",
        f"""CREATE TABLE topic_offsets (
            {_KEY_COLUMNS}, object TEXT NOT NULL, cluster TEXT NOT NULL, topic TEXT NOT NULL, number INTEGER NOT NULL,
            next_offset BIGINT NOT NULL)""",
        f"CREATE TABLE summaries ({_KEY_COLUMNS}, summary TEXT NOT NULL)",
        f"CREATE TABLE notices ({_KEY_COLUMNS}, topic TEXT NOT NULL, said_at TIMESTAMP NOT NULL, gist TEXT NOT NULL)",
        "CREATE TABLE gate_verdicts (contract TEXT NOT NULL, judged_at TIMESTAMP NOT NULL, verdict TEXT NOT NULL)",
        """CREATE TABLE observed_uses (
            contract TEXT NOT NULL, reader TEXT NOT NULL, field TEXT NOT NULL, seen_at TIMESTAMP NOT NULL)""",
        f"""CREATE TABLE mutes (
            {_KEY_COLUMNS}, rule TEXT, muted_at TIMESTAMP NOT NULL, expires_at TIMESTAMP NOT NULL, reason TEXT NOT NULL,
            muted_by TEXT NOT NULL)""",
        """CREATE TABLE outbox (
            message_id BIGINT NOT NULL, incident_id BIGINT NOT NULL, audience TEXT NOT NULL, action TEXT NOT NULL,
            channel TEXT, body TEXT NOT NULL, queued_at TIMESTAMP NOT NULL, due_at TIMESTAMP NOT NULL,
            attempts INTEGER NOT NULL, sent_at TIMESTAMP, fault TEXT, slack_channel TEXT, slack_ts TEXT)""",
        """CREATE VIEW results AS
            SELECT r.contract, r.major, r.version, r.server, r.as_of, r.window_start, r.window_end,
                   v.id, v.object, v.field, v.rule, v.status, v.severity, v.value, v."rows", v.message, v.expected,
                   v.cause, v.estimate, v.windowed, r.latest OR NOT v.windowed AS latest,
                   r.status AS report_status, r.report_id, r.recorded_at
            FROM (SELECT *, row_number() OVER (
                      PARTITION BY contract, major, server, window_start, window_end
                      ORDER BY fingerprint IS NULL, as_of DESC, report_id DESC) = 1 AS latest
                  FROM reports) AS r
            JOIN verdicts AS v USING (report_id)""",
        "CREATE INDEX reports_by_id ON reports (report_id)",
        "CREATE INDEX reports_by_stream ON reports (contract, major, server, as_of)",
        "CREATE INDEX verdicts_by_report ON verdicts (report_id)",
        "CREATE INDEX profiles_by_report ON profiles (report_id)",
        "CREATE INDEX profiles_by_stream ON profiles (contract, major, server)",
        "CREATE INDEX measured_windows_by_stream ON measured_windows (contract, major, server, window_start)",
        "CREATE INDEX incidents_by_id ON incidents (incident_id)",
        "CREATE INDEX incidents_unresolved ON incidents (contract) WHERE resolved_at IS NULL",
        "CREATE INDEX summaries_by_contract ON summaries (contract)",
        "CREATE INDEX mutes_by_contract ON mutes (contract)",
        "CREATE INDEX outbox_by_id ON outbox (message_id)",
        "CREATE INDEX outbox_by_incident ON outbox (incident_id)",
        "CREATE INDEX outbox_waiting ON outbox (message_id) WHERE sent_at IS NULL",
    ),
    (
        f"CREATE TABLE breaches ({_KEY_COLUMNS}, name TEXT NOT NULL, body TEXT NOT NULL)",
        f"""CREATE TABLE surveys (
            {_KEY_COLUMNS}, object TEXT NOT NULL, definition TEXT NOT NULL, full_check_at TIMESTAMP NOT NULL,
            unmeasured TEXT NOT NULL, body BYTEA NOT NULL)""",
        f"CREATE TABLE rule_ids ({_KEY_COLUMNS}, content TEXT NOT NULL, id TEXT NOT NULL)",
        "ALTER TABLE verdicts ADD COLUMN planned_id TEXT",
        "ALTER TABLE verdicts ADD COLUMN combined BOOLEAN",
        "ALTER TABLE reports ADD COLUMN coverage TEXT",
        "ALTER TABLE reports ADD COLUMN window_status TEXT",
        "ALTER TABLE reports ADD COLUMN dataset_status TEXT",
        f"""UPDATE reports SET window_status = worst.in_window, dataset_status = worst.in_dataset
            FROM (SELECT report_id, {_worst_health("windowed")} AS in_window,
                         {_worst_health("NOT windowed")} AS in_dataset
                  FROM verdicts WHERE status IN ('fail', 'error') GROUP BY report_id) AS worst
            WHERE reports.report_id = worst.report_id""",
        """CREATE OR REPLACE VIEW results AS
            SELECT r.contract, r.major, r.version, r.server, r.as_of, r.window_start, r.window_end,
                   v.id, v.object, v.field, v.rule, v.status, v.severity, v.value, v."rows", v.message, v.expected,
                   v.cause, v.estimate, v.windowed, r.latest OR NOT v.windowed AS latest,
                   r.status AS report_status, r.report_id, r.recorded_at, coalesce(v.combined, FALSE) AS combined
            FROM (SELECT *, row_number() OVER (
                      PARTITION BY contract, major, server, window_start, window_end
                      ORDER BY fingerprint IS NULL, as_of DESC, report_id DESC) = 1 AS latest
                  FROM reports) AS r
            JOIN verdicts AS v USING (report_id)""",
        "CREATE INDEX breaches_by_contract ON breaches (contract)",
        "CREATE INDEX surveys_by_contract ON surveys (contract)",
        "CREATE INDEX rule_ids_by_contract ON rule_ids (contract)",
    ),
    (
        f"""CREATE TABLE dismissals (
            {_KEY_COLUMNS}, object TEXT NOT NULL, field TEXT NOT NULL, finding TEXT NOT NULL, reason TEXT NOT NULL,
            dismissed_by TEXT NOT NULL, dismissed_at TIMESTAMP NOT NULL)""",
        "ALTER TABLE profiles ADD COLUMN age INTEGER",
        "ALTER TABLE profiles ADD COLUMN earlier BYTEA",
        "ALTER TABLE verdicts ADD COLUMN segment_field TEXT",
        "ALTER TABLE verdicts ADD COLUMN segment_value TEXT",
        "ALTER TABLE verdicts ADD COLUMN segment_share DOUBLE PRECISION",
        """CREATE OR REPLACE VIEW results AS
            SELECT r.contract, r.major, r.version, r.server, r.as_of, r.window_start, r.window_end,
                   v.id, v.object, v.field, v.rule, v.status, v.severity, v.value, v."rows", v.message, v.expected,
                   v.cause, v.estimate, v.windowed, r.latest OR NOT v.windowed AS latest,
                   r.status AS report_status, r.report_id, r.recorded_at, coalesce(v.combined, FALSE) AS combined,
                   v.segment_field, v.segment_value, v.segment_share
            FROM (SELECT *, row_number() OVER (
                      PARTITION BY contract, major, server, window_start, window_end
                      ORDER BY fingerprint IS NULL, as_of DESC, report_id DESC) = 1 AS latest
                  FROM reports) AS r
            JOIN verdicts AS v USING (report_id)""",
        "CREATE INDEX dismissals_by_contract ON dismissals (contract)",
        f"""CREATE TABLE rule_metrics (
            {_KEY_COLUMNS}, object TEXT NOT NULL, {_PERIOD_COLUMNS}, metric TEXT NOT NULL, expression TEXT NOT NULL,
            segment_field TEXT, segment_value TEXT, "rows" BIGINT, value DOUBLE PRECISION NOT NULL)""",
        f"""CREATE TABLE field_metrics (
            {_KEY_COLUMNS}, object TEXT NOT NULL, {_PERIOD_COLUMNS}, report_id BIGINT NOT NULL, field TEXT,
            "rows" BIGINT, null_share DOUBLE PRECISION, "distinct" BIGINT, mean DOUBLE PRECISION,
            "sum" DOUBLE PRECISION, "min" DOUBLE PRECISION, median DOUBLE PRECISION, "max" DOUBLE PRECISION)""",
        " UNION ALL ".join(
            [
                """CREATE VIEW metrics AS
                   SELECT contract, major, server, window_start, window_end, as_of, object, NULL AS field, metric,
                          segment_field, segment_value, value, CASE WHEN window_start IS NULL THEN key END AS batch,
                          CAST(NULL AS BIGINT) AS report_id
                   FROM rule_metrics""",
                *map(_select_built_in, ("rows", "null_share", "distinct", "mean", "sum", "min", "median", "max")),
            ]
        ),
        f"""CREATE TABLE private_fields (
            {_KEY_COLUMNS}, object TEXT NOT NULL, field TEXT NOT NULL, classified BOOLEAN NOT NULL)""",
        "CREATE INDEX field_metrics_by_key ON field_metrics (contract, major, server, key)",
        "CREATE INDEX field_metrics_by_window ON field_metrics (contract, major, server, window_start)",
        "CREATE INDEX private_fields_by_contract ON private_fields (contract)",
        "CREATE INDEX rule_metrics_by_key ON rule_metrics (contract, major, server, key)",
    ),
    tuple(
        f"ALTER TABLE {table} ADD COLUMN {metric}_{end} DOUBLE PRECISION"
        for table, metrics in (("field_metrics", ("rows", "null_share", "median")), ("rule_metrics", ("value",)))
        for metric in metrics
        for end in ("low", "high")
    ),
)
FORMAT_VERSION = len(MIGRATIONS)
FIRST_FORMAT_WITH_METRICS = 3  # an older store gets them from its profiles
