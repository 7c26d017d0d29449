-- Version 1. A released migration never changes: add the next file.

-- A release that knows versions up to N may use the schema if no row has an
-- oldest_reader above N.
CREATE TABLE asynckit.schema_version (
    version       integer PRIMARY KEY,
    oldest_reader integer NOT NULL,
    applied_at    timestamptz NOT NULL DEFAULT now()
);
INSERT INTO asynckit.schema_version (version, oldest_reader) VALUES (1, 1);

CREATE TABLE asynckit.processed_event (
    consumer     text,
    id           bytea,
    processed_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (consumer, id)
);
CREATE INDEX processed_event_age ON asynckit.processed_event (consumer, processed_at);

-- What users send is bytea: text and jsonb reject NUL, and jsonb rewrites numbers.
CREATE TABLE asynckit.job (
    id          text PRIMARY KEY,
    kind        text NOT NULL,
    scope       bytea NOT NULL,
    key         text UNIQUE,
    fingerprint text NOT NULL,
    params      bytea[],
    input       bytea,
    state       text NOT NULL DEFAULT 'queued'
                CHECK (state IN ('queued', 'running', 'completed', 'failed', 'cancelled')),
    run         integer NOT NULL DEFAULT 0,
    progress    double precision NOT NULL DEFAULT 0,
    result      bytea,
    problem     bytea,
    river_id    bigint NOT NULL,
    retention   interval NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now(),
    started_at  timestamptz,
    lease_until timestamptz,
    finished_at timestamptz,
    expires_at  timestamptz
);
CREATE INDEX job_unfinished ON asynckit.job (kind, state, created_at) WHERE state IN ('queued', 'running');
CREATE INDEX job_expiry ON asynckit.job (kind, expires_at) WHERE expires_at IS NOT NULL;

-- The number of rows in job, by kind. A submission raises it, if there is room.
-- A trigger lowers it, so that an operator may delete jobs too.
CREATE TABLE asynckit.job_count (
    kind   text PRIMARY KEY,
    stored bigint NOT NULL
);
CREATE FUNCTION asynckit.job_uncount() RETURNS trigger LANGUAGE plpgsql AS $$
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
CREATE TRIGGER job_deleted AFTER DELETE ON asynckit.job REFERENCING OLD TABLE AS deleted
    FOR EACH STATEMENT EXECUTE FUNCTION asynckit.job_uncount();
CREATE TRIGGER job_truncated AFTER TRUNCATE ON asynckit.job
    FOR EACH STATEMENT EXECUTE FUNCTION asynckit.job_uncount();
