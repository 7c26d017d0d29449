-- A database that the first release (commit 42c45a5) wrote, from pg_dump --inserts,
-- less the comments and the session's settings. Never edit it.
--
-- It has a job in each state, whose key is the state's name and whose payload is in
-- migrate_test.go. The process exited under the running one.
SET LOCAL check_function_bodies = false;
CREATE SCHEMA asynckit;
CREATE TYPE asynckit.river_job_state AS ENUM (
    'available',
    'cancelled',
    'completed',
    'discarded',
    'pending',
    'retryable',
    'running',
    'scheduled'
);
CREATE FUNCTION asynckit.job_uncount() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM asynckit.job_count;
    ELSE
        UPDATE asynckit.job_count c SET stored = stored - d.n
        FROM (SELECT kind, count(*) AS n FROM deleted GROUP BY kind) d
        WHERE c.kind = d.kind;
    END IF;
    RETURN NULL;
END $$;
CREATE FUNCTION asynckit.river_job_state_in_bitmask(bitmask bit, state asynckit.river_job_state) RETURNS boolean
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT CASE state
        WHEN 'available' THEN get_bit(bitmask, 7)
        WHEN 'cancelled' THEN get_bit(bitmask, 6)
        WHEN 'completed' THEN get_bit(bitmask, 5)
        WHEN 'discarded' THEN get_bit(bitmask, 4)
        WHEN 'pending'   THEN get_bit(bitmask, 3)
        WHEN 'retryable' THEN get_bit(bitmask, 2)
        WHEN 'running'   THEN get_bit(bitmask, 1)
        WHEN 'scheduled' THEN get_bit(bitmask, 0)
        ELSE 0
    END = 1;
$$;
CREATE TABLE asynckit.job (
    id text NOT NULL,
    kind text NOT NULL,
    scope bytea NOT NULL,
    key text,
    fingerprint text NOT NULL,
    params bytea[],
    input bytea,
    state text DEFAULT 'queued'::text NOT NULL,
    run integer DEFAULT 0 NOT NULL,
    progress double precision DEFAULT 0 NOT NULL,
    result bytea,
    problem bytea,
    river_id bigint NOT NULL,
    retention interval NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    started_at timestamp with time zone,
    lease_until timestamp with time zone,
    finished_at timestamp with time zone,
    expires_at timestamp with time zone,
    CONSTRAINT job_state_check CHECK ((state = ANY (ARRAY['queued'::text, 'running'::text, 'completed'::text, 'failed'::text, 'cancelled'::text])))
);
CREATE TABLE asynckit.job_count (
    kind text NOT NULL,
    stored bigint NOT NULL
);
CREATE TABLE asynckit.processed_event (
    consumer text NOT NULL,
    id bytea NOT NULL,
    processed_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE asynckit.river_job (
    id bigint NOT NULL,
    state asynckit.river_job_state DEFAULT 'available'::asynckit.river_job_state NOT NULL,
    attempt smallint DEFAULT 0 NOT NULL,
    max_attempts smallint DEFAULT 25 NOT NULL,
    attempted_at timestamp with time zone,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    finalized_at timestamp with time zone,
    scheduled_at timestamp with time zone DEFAULT now() NOT NULL,
    priority smallint DEFAULT 1 NOT NULL,
    args jsonb NOT NULL,
    attempted_by text[],
    errors jsonb[],
    kind text NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL,
    queue text DEFAULT 'default'::text NOT NULL,
    tags character varying(255)[] DEFAULT '{}'::character varying[] NOT NULL,
    unique_key bytea,
    unique_states bit(8),
    CONSTRAINT finalized_or_finalized_at_null CHECK ((((finalized_at IS NULL) AND (state <> ALL (ARRAY['cancelled'::asynckit.river_job_state, 'completed'::asynckit.river_job_state, 'discarded'::asynckit.river_job_state]))) OR ((finalized_at IS NOT NULL) AND (state = ANY (ARRAY['cancelled'::asynckit.river_job_state, 'completed'::asynckit.river_job_state, 'discarded'::asynckit.river_job_state]))))),
    CONSTRAINT kind_length CHECK (((char_length(kind) > 0) AND (char_length(kind) < 128))),
    CONSTRAINT max_attempts_is_positive CHECK ((max_attempts > 0)),
    CONSTRAINT priority_in_range CHECK (((priority >= 1) AND (priority <= 4))),
    CONSTRAINT queue_length CHECK (((char_length(queue) > 0) AND (char_length(queue) < 128)))
);
CREATE SEQUENCE asynckit.river_job_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE asynckit.river_job_id_seq OWNED BY asynckit.river_job.id;
CREATE UNLOGGED TABLE asynckit.river_leader (
    elected_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    leader_id text NOT NULL,
    name text DEFAULT 'default'::text NOT NULL,
    CONSTRAINT leader_id_length CHECK (((char_length(leader_id) > 0) AND (char_length(leader_id) < 128))),
    CONSTRAINT name_length CHECK ((name = 'default'::text))
);
CREATE TABLE asynckit.river_migration (
    line text NOT NULL,
    version bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT line_length CHECK (((char_length(line) > 0) AND (char_length(line) < 128))),
    CONSTRAINT version_gte_1 CHECK ((version >= 1))
);
CREATE TABLE asynckit.river_notification (
    id bigint NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    payload text NOT NULL,
    topic text NOT NULL,
    CONSTRAINT topic_length CHECK (((length(topic) > 0) AND (length(topic) < 128)))
);
CREATE SEQUENCE asynckit.river_notification_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE asynckit.river_notification_id_seq OWNED BY asynckit.river_notification.id;
CREATE TABLE asynckit.river_queue (
    name text NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    metadata jsonb DEFAULT '{}'::jsonb NOT NULL,
    paused_at timestamp with time zone,
    updated_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL
);
CREATE TABLE asynckit.schema_version (
    version integer NOT NULL,
    oldest_reader integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
ALTER TABLE ONLY asynckit.river_job ALTER COLUMN id SET DEFAULT nextval('asynckit.river_job_id_seq'::regclass);
ALTER TABLE ONLY asynckit.river_notification ALTER COLUMN id SET DEFAULT nextval('asynckit.river_notification_id_seq'::regclass);
INSERT INTO asynckit.job VALUES ('job_5KN4K26XDFCVTWJCPESFED42JU', 'a', '\x616e6e', '84ace2cd24b51c013328b69a96465a0b8aa5b4d59ce7d41793d3807b9467fe2e', '932539d2e76810ace2cffe13ca02442f8cd159d4e48ef87922fcd07a997edce5', NULL, NULL, 'completed', 1, 0, '\x226f6c6422', NULL, 1, '2190000:00:00', '2027-01-04 18:20:35.977425+00', '2027-01-04 18:20:35.985193+00', '2027-01-04 18:20:45.985193+00', '2027-01-04 18:20:35.985653+00', '2276-11-04 18:20:35.985653+00');
INSERT INTO asynckit.job VALUES ('job_5BCOY2LESQU3SQQL3IAQX7VF7T', 'a', '\x616e6e', '5bb7169f46d7c98fb490477b24c4ca51cce50bc17dbcce3ae637819b1051fc41', 'f0ddb9d87227d3fc9074e57eb5c679fce445f75eb509b6e159e7ec4f20a139a1', NULL, NULL, 'failed', 1, 0, NULL, '\x7b227469746c65223a22476f6e65222c22737461747573223a3431302c2264657461696c223a22676f6e65227d', 2, '2190000:00:00', '2027-01-04 18:20:37.183846+00', '2027-01-04 18:20:37.188392+00', '2027-01-04 18:20:47.188392+00', '2027-01-04 18:20:37.18902+00', '2276-11-04 18:20:37.18902+00');
INSERT INTO asynckit.job VALUES ('job_WYV6IIN2B4C3ZPY5CRFBJCL57M', 'a', '\x616e6e', '215e842ab45ff094c91bea58db0dea772a8de2ea5a5b8cacb68927ca16ae1f41', '94fb5cfda2da9e81c38893995ee9df62d4b259fd97c817515e884a38b19d4eab', NULL, NULL, 'cancelled', 0, 0, NULL, NULL, 4, '2190000:00:00', '2027-01-04 18:20:39.593346+00', NULL, NULL, '2027-01-04 18:20:39.594791+00', '2276-11-04 18:20:39.594791+00');
INSERT INTO asynckit.job VALUES ('job_CHJMQAKJWM56HODCESSIK3XLFD', 'a', '\x616e6e', '8ed240ca0685ad2fe1374c532fe0bf7981d78787b02766fab765531e6f99c2e0', '3d4483f4cd4494540c5e147eb6f3569f10b2850efd4417ddf389d9a2cf6e825e', '{"\\x6163636f756e74","\\x37"}', '\x7b226e223a5b312e353065332c2d302e302c6e756c6c5d2c22646f223a2272756e6e696e67222c22c389223a7b2262223a225c75643833645c75646530305c6e222c2242223a747275657d7d', 'running', 1, 0.5, NULL, NULL, 3, '2190000:00:00', '2027-01-04 18:20:38.387477+00', '2027-01-04 18:20:38.39621+00', '2027-01-04 18:20:50.397481+00', NULL, NULL);
INSERT INTO asynckit.job VALUES ('job_WSVAL72ESRP5T4FZABNAPBRL7N', 'a', '\x616e6e', '20e5f3bddf50cb96acc2b7b167ab4abdce2ee037bcc154a1c5c00f7bb801efdc', '39c1181389828c81e22f258788890dd017b340b23294b65659a4f4c63036adf4', '{"\\x6163636f756e74","\\x37"}', '\x7b226e223a5b312e353065332c2d302e302c6e756c6c5d2c22646f223a22717565756564222c22c389223a7b2262223a225c75643833645c75646530305c6e222c2242223a747275657d7d', 'queued', 0, 0, NULL, NULL, 5, '2190000:00:00', '2027-01-04 18:20:40.799248+00', NULL, NULL, NULL, NULL);
INSERT INTO asynckit.job_count VALUES ('a', 5);
INSERT INTO asynckit.processed_event VALUES ('c', '\x6531', '2027-01-04 18:20:42.00148+00');
INSERT INTO asynckit.processed_event VALUES ('c', '\x00ff', '2027-01-04 18:20:42.004512+00');
INSERT INTO asynckit.river_job VALUES (1, 'completed', 1, 5, '2027-01-04 18:20:35.983178+00', '2027-01-04 18:20:35.977564+00', '2027-01-04 18:20:35.985834+00', '2027-01-04 18:20:35.977564+00', 1, '{"id": "job_5KN4K26XDFCVTWJCPESFED42JU"}', '{vm_2027_01_04T18_20_35_966950}', NULL, 'asynckit_job', '{}', 'a', '{}', NULL, NULL);
INSERT INTO asynckit.river_job VALUES (2, 'completed', 1, 5, '2027-01-04 18:20:37.186479+00', '2027-01-04 18:20:37.183907+00', '2027-01-04 18:20:37.189206+00', '2027-01-04 18:20:37.183907+00', 1, '{"id": "job_5BCOY2LESQU3SQQL3IAQX7VF7T"}', '{vm_2027_01_04T18_20_35_966950}', NULL, 'asynckit_job', '{}', 'a', '{}', NULL, NULL);
INSERT INTO asynckit.river_job VALUES (4, 'cancelled', 0, 5, NULL, '2027-01-04 18:20:39.593435+00', '2027-01-04 18:20:39.594791+00', '2027-01-04 18:20:39.593435+00', 1, '{"id": "job_WYV6IIN2B4C3ZPY5CRFBJCL57M"}', NULL, NULL, 'asynckit_job', '{"cancel_attempted_at": "2027-01-04T18:20:39.595380234Z"}', 'a', '{}', NULL, NULL);
INSERT INTO asynckit.river_job VALUES (3, 'running', 1, 5, '2027-01-04 18:20:38.395694+00', '2027-01-04 18:20:38.38755+00', NULL, '2027-01-04 18:20:38.38755+00', 1, '{"id": "job_CHJMQAKJWM56HODCESSIK3XLFD"}', '{vm_2027_01_04T18_20_35_966950}', NULL, 'asynckit_job', '{"output": "2027-01-04T18:20:50.397481Z"}', 'a', '{}', NULL, NULL);
INSERT INTO asynckit.river_job VALUES (5, 'available', 0, 5, NULL, '2027-01-04 18:20:40.799336+00', NULL, '2027-01-04 18:20:40.799336+00', 1, '{"id": "job_WSVAL72ESRP5T4FZABNAPBRL7N"}', NULL, NULL, 'asynckit_job', '{}', 'a', '{}', NULL, NULL);
INSERT INTO asynckit.river_leader VALUES ('2027-01-04 18:20:35.974891+00', '2027-01-04 18:20:55.981901+00', 'vm_2027_01_04T18_20_35_966950', 'default');
INSERT INTO asynckit.river_migration VALUES ('main', 1, '2027-01-04 18:20:35.935553+00');
INSERT INTO asynckit.river_migration VALUES ('main', 2, '2027-01-04 18:20:35.937116+00');
INSERT INTO asynckit.river_migration VALUES ('main', 3, '2027-01-04 18:20:35.941182+00');
INSERT INTO asynckit.river_migration VALUES ('main', 4, '2027-01-04 18:20:35.941969+00');
INSERT INTO asynckit.river_migration VALUES ('main', 5, '2027-01-04 18:20:35.943957+00');
INSERT INTO asynckit.river_migration VALUES ('main', 6, '2027-01-04 18:20:35.948254+00');
INSERT INTO asynckit.river_migration VALUES ('main', 7, '2027-01-04 18:20:35.949331+00');
INSERT INTO asynckit.river_migration VALUES ('main', 8, '2027-01-04 18:20:35.952106+00');
INSERT INTO asynckit.river_queue VALUES ('no|kind', '2027-01-04 18:20:35.973661+00', '{}', NULL, '2027-01-04 18:20:35.973661+00');
INSERT INTO asynckit.river_queue VALUES ('a', '2027-01-04 18:20:35.97511+00', '{}', NULL, '2027-01-04 18:20:35.97511+00');
INSERT INTO asynckit.schema_version VALUES (1, 1, '2027-01-04 18:20:35.929023+00');
SELECT pg_catalog.setval('asynckit.river_job_id_seq', 5, true);
SELECT pg_catalog.setval('asynckit.river_notification_id_seq', 1, false);
ALTER TABLE ONLY asynckit.job_count
    ADD CONSTRAINT job_count_pkey PRIMARY KEY (kind);
ALTER TABLE ONLY asynckit.job
    ADD CONSTRAINT job_key_key UNIQUE (key);
ALTER TABLE ONLY asynckit.job
    ADD CONSTRAINT job_pkey PRIMARY KEY (id);
ALTER TABLE ONLY asynckit.processed_event
    ADD CONSTRAINT processed_event_pkey PRIMARY KEY (consumer, id);
ALTER TABLE ONLY asynckit.river_job
    ADD CONSTRAINT river_job_pkey PRIMARY KEY (id);
ALTER TABLE ONLY asynckit.river_leader
    ADD CONSTRAINT river_leader_pkey PRIMARY KEY (name);
ALTER TABLE ONLY asynckit.river_migration
    ADD CONSTRAINT river_migration_pkey1 PRIMARY KEY (line, version);
ALTER TABLE ONLY asynckit.river_notification
    ADD CONSTRAINT river_notification_pkey PRIMARY KEY (id);
ALTER TABLE ONLY asynckit.river_queue
    ADD CONSTRAINT river_queue_pkey PRIMARY KEY (name);
ALTER TABLE ONLY asynckit.schema_version
    ADD CONSTRAINT schema_version_pkey PRIMARY KEY (version);
CREATE INDEX job_expiry ON asynckit.job USING btree (kind, expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX job_unfinished ON asynckit.job USING btree (kind, state, created_at) WHERE (state = ANY (ARRAY['queued'::text, 'running'::text]));
CREATE INDEX processed_event_age ON asynckit.processed_event USING btree (consumer, processed_at);
CREATE INDEX river_job_args_index ON asynckit.river_job USING gin (args);
CREATE INDEX river_job_kind ON asynckit.river_job USING btree (kind);
CREATE INDEX river_job_metadata_index ON asynckit.river_job USING gin (metadata);
CREATE INDEX river_job_prioritized_fetching_index ON asynckit.river_job USING btree (state, queue, priority, scheduled_at, id);
CREATE INDEX river_job_state_and_finalized_at_index ON asynckit.river_job USING btree (state, finalized_at) WHERE (finalized_at IS NOT NULL);
CREATE UNIQUE INDEX river_job_unique_idx ON asynckit.river_job USING btree (unique_key) WHERE ((unique_key IS NOT NULL) AND (unique_states IS NOT NULL) AND asynckit.river_job_state_in_bitmask(unique_states, state));
CREATE INDEX river_notification_created_at_idx ON asynckit.river_notification USING btree (created_at);
CREATE INDEX river_notification_topic_id_idx ON asynckit.river_notification USING btree (topic, id);
CREATE TRIGGER job_deleted AFTER DELETE ON asynckit.job REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION asynckit.job_uncount();
CREATE TRIGGER job_truncated AFTER TRUNCATE ON asynckit.job FOR EACH STATEMENT EXECUTE FUNCTION asynckit.job_uncount();
