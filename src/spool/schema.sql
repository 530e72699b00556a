-- Version 1 of the spool, which docs/spool.md describes. Times are milliseconds since 1970.

CREATE TABLE jobs (
    id       INTEGER PRIMARY KEY,
    secret   BLOB NOT NULL,
    location TEXT NOT NULL,
    context  TEXT,
    created  INTEGER NOT NULL,
    deadline INTEGER NOT NULL,
    size     INTEGER NOT NULL,
    open     INTEGER NOT NULL,
    finished INTEGER
);
CREATE INDEX open_jobs ON jobs (deadline) WHERE finished IS NULL;
CREATE INDEX ended_jobs ON jobs (id) WHERE open = 0 AND finished IS NULL;
CREATE INDEX finished_jobs ON jobs (finished) WHERE finished IS NOT NULL;

CREATE TABLE tasks (
    job      INTEGER NOT NULL,
    number   INTEGER NOT NULL,
    key      TEXT NOT NULL,
    request  INTEGER,
    server   TEXT,
    lane     INTEGER,
    owner    INTEGER,
    due      INTEGER,
    ok       INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0,
    started  INTEGER,
    sent     INTEGER NOT NULL DEFAULT 0,
    result   TEXT,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;
CREATE INDEX claimed_tasks ON tasks (owner) WHERE owner IS NOT NULL;
CREATE INDEX waiting_tasks ON tasks (lane, due) WHERE due IS NOT NULL;

CREATE TABLE requests (
    job    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    head   TEXT NOT NULL,
    texts  TEXT NOT NULL,
    PRIMARY KEY (job, number)
) WITHOUT ROWID;

CREATE TABLE chunks (
    job    INTEGER NOT NULL,
    number INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    PRIMARY KEY (job, number)
);

CREATE TABLE lanes (
    id  INTEGER PRIMARY KEY,
    due INTEGER NOT NULL
);
CREATE INDEX due_lanes ON lanes (due);

CREATE TABLE owners (id INTEGER PRIMARY KEY AUTOINCREMENT);

CREATE TABLE totals (pending INTEGER NOT NULL);
INSERT INTO totals VALUES (0);
