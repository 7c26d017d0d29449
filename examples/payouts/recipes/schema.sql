CREATE TABLE account (
    id      text PRIMARY KEY,
    balance bigint NOT NULL,
    version bigint NOT NULL DEFAULT 0 -- every writer of balance raises it
);

CREATE TABLE report (
    name text PRIMARY KEY,
    body text NOT NULL
);
