-- Version 2, the part for jobs. A released migration never changes: add the next version.
-- It only adds, so a release that knows version 1 may go on using the schema.
INSERT INTO asynckit.schema_version (version, oldest_reader) VALUES (2, 1);

-- Constant defaults rewrite no row, so this is quick however many jobs there are.
ALTER TABLE asynckit.job
    ADD COLUMN fields  bytea[],                    -- log fields and the trace, as params is written
    ADD COLUMN attempt integer NOT NULL DEFAULT 1, -- of the present run, or of the next
    ADD COLUMN rescues integer NOT NULL DEFAULT 0, -- runs that were lost with their process
    ADD COLUMN due_at  timestamptz;                -- when it was queued again, or will be for a retry

-- Submissions no longer raise stored. It is counted afresh from time to time, as a
-- rule by the reporter: the one process that exports the kind's figures.
ALTER TABLE asynckit.job_count
    ADD COLUMN counted_at     timestamptz NOT NULL DEFAULT 'epoch',
    ADD COLUMN reporter       text NOT NULL DEFAULT '',
    ADD COLUMN reporter_until timestamptz NOT NULL DEFAULT 'epoch';
