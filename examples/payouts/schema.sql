-- One transaction. The lock makes processes that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('payouts schema'));

CREATE TABLE IF NOT EXISTS account (
    id      text PRIMARY KEY,
    balance bigint NOT NULL CHECK (balance >= 0)
);

CREATE TABLE IF NOT EXISTS payout (
    seq     bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    request text NOT NULL,
    account text NOT NULL,
    cents   bigint NOT NULL,
    paid    boolean NOT NULL -- false: no such account, or too little in it
);

CREATE TABLE IF NOT EXISTS dead_letter (
    topic     text,
    partition integer,
    "offset"  bigint,
    key       bytea,
    value     bytea,
    reason    text NOT NULL,
    PRIMARY KEY (topic, partition, "offset")
);
