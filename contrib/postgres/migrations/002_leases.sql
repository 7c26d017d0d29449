-- Version 2: leases, and the schedule of Every.

-- A row for each slot that is taken. An owner is one Lease value in one process,
-- and round is the call of lease_sync in which it got the slot.
CREATE TABLE asynckit.lease_grant (
    name       bytea,
    number     bigint GENERATED ALWAYS AS IDENTITY,
    owner      bigint NOT NULL,
    round      bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (name, number)
);

-- A row for each owner that waits, with the time at which each of its callers
-- began to. Owners write their rows again and again, so a crash may lose them.
CREATE UNLOGGED TABLE asynckit.lease_waiter (
    name       bytea,
    owner      bigint,
    slots      integer NOT NULL,
    since      timestamptz[] NOT NULL,
    patience   interval NOT NULL, -- how long a free slot is kept for this owner
    notified   boolean NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (name, owner)
);

-- A row for each task of Every: when its last run was due, and under which grant it ran.
CREATE TABLE asynckit.lease_schedule (
    name   bytea PRIMARY KEY,
    due_at timestamptz NOT NULL,
    number bigint NOT NULL
);

-- lease_sync brings the tables in line with what one owner holds and wants. It
-- releases, renews, grants and queues, and tells other owners when it is their turn.
--
-- It is a procedure so that it can begin and commit a transaction of its own. The
-- session's isolation level then does not matter, and the lock is never held while
-- the server waits for a client, which may be paused or cut off.
CREATE PROCEDURE asynckit.lease_sync(
    p_name     bytea,
    p_key      bigint,     -- a hash of the name, for the lock and for notifications
    p_owner    bigint,
    p_round    bigint,     -- rises with each of the owner's calls
    p_slots    integer,
    p_ttl      interval,
    p_held     bigint[],   -- the grants in use; the owner's others are released
    p_renew    bigint[],
    p_waited   interval[], -- how long each caller has waited, the longest first
    p_tries    integer,    -- the callers that take a slot only if nobody waits for it
    p_patience interval,
    p_stay     interval,   -- how long the owner stays in the queue without another call
    INOUT renewed bigint[] DEFAULT NULL,
    INOUT granted bigint[] DEFAULT NULL,
    INOUT place   integer DEFAULT 0, -- in the queue, from 1, of the owner's first caller that still waits
    INOUT recheck double precision DEFAULT NULL -- seconds until a slot may come free unannounced
) LANGUAGE plpgsql AS $$
DECLARE
    v_now     timestamptz;
    v_since   timestamptz[];
    v_taken   integer;
    v_served  integer;  -- the waiting callers, of any owner, for whom there is a slot
    v_ours    integer;  -- those of them that are this owner's
    v_others  bigint[]; -- the owners of the rest
    v_dropped boolean;
    v_owner   bigint;
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    -- These tables have few rows, so the planner would read them whole. Between
    -- vacuums a busy lease fills them with dead rows, which only an index scan learns to skip.
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL plan_cache_mode = force_generic_plan;
    PERFORM pg_advisory_xact_lock(p_key);
    v_now := clock_timestamp();
    v_since := ARRAY(SELECT statement_timestamp() - unnest(p_waited));

    -- Releasing whatever the owner does not list also frees a grant whose reply
    -- was lost. The test of round stops a call that the network delayed from
    -- releasing what a later call was granted.
    UPDATE asynckit.lease_grant SET expires_at = v_now
    WHERE name = p_name AND owner = p_owner AND round < p_round AND number <> ALL (p_held) AND expires_at > v_now;

    -- Token.Check locks a row FOR KEY SHARE. That lets the updates here through,
    -- and keeps the row, and so the slot, until the checked transaction ends.
    DELETE FROM asynckit.lease_grant WHERE name = p_name AND number = ANY (ARRAY(
        SELECT number FROM asynckit.lease_grant WHERE name = p_name AND expires_at <= v_now FOR UPDATE SKIP LOCKED));

    IF cardinality(p_renew) > 0 THEN
        WITH extended AS (
            UPDATE asynckit.lease_grant SET expires_at = v_now + p_ttl
            WHERE name = p_name AND number = ANY (p_renew) AND expires_at > v_now
            RETURNING number)
        SELECT array_agg(number) INTO renewed FROM extended;
    END IF;

    DELETE FROM asynckit.lease_waiter WHERE name = p_name AND owner <> p_owner AND expires_at <= v_now;
    v_dropped := FOUND;

    -- Free slots go to the callers that have waited longest. Owners may disagree
    -- on the number of slots during a deploy, and each is held to its own.
    SELECT count(*) INTO v_taken FROM asynckit.lease_grant WHERE name = p_name;
    SELECT count(*), count(*) FILTER (WHERE owner = p_owner), array_agg(owner) FILTER (WHERE owner <> p_owner)
    INTO v_served, v_ours, v_others
    FROM (
        SELECT owner, slots, row_number() OVER (ORDER BY since, owner) AS nth
        FROM (
            SELECT owner, slots, unnest(since) AS since FROM asynckit.lease_waiter
            WHERE name = p_name AND owner <> p_owner AND slots > v_taken
            UNION ALL
            SELECT p_owner, p_slots, unnest(v_since) WHERE p_slots > v_taken
        ) callers
    ) queue
    WHERE v_taken + nth <= slots;

    FOR i IN 1 .. v_ours + least(p_tries, greatest(p_slots - v_taken - v_served, 0)) LOOP
        INSERT INTO asynckit.lease_grant (name, owner, round, expires_at)
        VALUES (p_name, p_owner, p_round, v_now + p_ttl)
        RETURNING granted || number INTO granted;
    END LOOP;

    -- An owner whose turn has come must answer soon, or lose its row: a dead one
    -- would keep the slot idle. Once one has failed to, all are asked, so that
    -- many dead owners cost no more time than two.
    IF v_others IS NOT NULL OR v_dropped THEN
        FOR v_owner IN
            UPDATE asynckit.lease_waiter SET notified = true, expires_at = least(expires_at, v_now + patience)
            WHERE name = p_name AND owner <> p_owner AND NOT notified AND (owner = ANY (v_others) OR v_dropped)
            RETURNING owner
        LOOP
            PERFORM pg_notify('asynckit_lease', p_key || ' ' || v_owner);
        END LOOP;
    END IF;

    IF v_ours < cardinality(v_since) THEN
        INSERT INTO asynckit.lease_waiter (name, owner, slots, since, patience, notified, expires_at)
        VALUES (p_name, p_owner, p_slots, v_since[v_ours + 1:], p_patience, false, v_now + p_stay)
        ON CONFLICT (name, owner) DO UPDATE
        SET since = excluded.since, patience = excluded.patience, notified = false, expires_at = excluded.expires_at;

        SELECT 1 + count(*) INTO place FROM asynckit.lease_waiter w, unnest(w.since) AS s (since)
        WHERE w.name = p_name AND s.since < v_since[v_ours + 1];
        recheck := extract(epoch FROM least(
            (SELECT min(expires_at) FROM asynckit.lease_grant WHERE name = p_name),
            (SELECT min(expires_at) FROM asynckit.lease_waiter WHERE name = p_name AND notified)) - v_now);
    ELSE
        DELETE FROM asynckit.lease_waiter WHERE name = p_name AND owner = p_owner;
    END IF;

    -- A crash that forgot a grant or a renewal would let two holders in. One that
    -- forgets a release only leaves the slot to expire, so that need not wait for the disk.
    IF granted IS NULL AND renewed IS NULL THEN
        SET LOCAL synchronous_commit = off;
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    COMMIT;
END $$;

-- lease_claim records that the holder of a grant starts a task's run, if one is
-- due. A holder that has claimed a run is told so again if it repeats the call.
CREATE PROCEDURE asynckit.lease_claim(
    p_name     bytea,
    p_number   bigint,
    p_interval interval,
    INOUT claimed boolean DEFAULT NULL,
    INOUT next_in double precision DEFAULT NULL -- seconds until the following run
) LANGUAGE plpgsql AS $$
DECLARE
    v_now timestamptz := clock_timestamp();
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    -- A run that is nearly on time counts from when it was due, so that the
    -- schedule does not drift. A later one counts from now, so that the runs that
    -- were missed are not made up, and the next one does not follow at once.
    INSERT INTO asynckit.lease_schedule AS s (name, due_at, number) VALUES (p_name, v_now, p_number)
    ON CONFLICT (name) DO UPDATE
    SET number = p_number,
        due_at = CASE WHEN v_now < s.due_at + p_interval + p_interval / 10 THEN s.due_at + p_interval ELSE v_now END
    WHERE s.due_at + p_interval <= v_now;

    SELECT number = p_number, extract(epoch FROM due_at + p_interval - v_now) INTO claimed, next_in
    FROM asynckit.lease_schedule WHERE name = p_name;
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    COMMIT;
END $$;
