-- The tables that version 2 added or replaced.

CREATE TABLE job_usage (
    job     INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    source  BLOB NOT NULL,              -- its file name
    program BLOB,                       -- the name of the last program that asked
    hits    INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX job_usage_by_source ON job_usage (source);

-- The keys under which a result is an IR hit.
CREATE TABLE job_keys (
    key BLOB NOT NULL,
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    PRIMARY KEY (key, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_keys_by_job ON job_keys (job);

-- What can be worked out again, such as a toolchain's digest.
CREATE TABLE memos (
    number INTEGER PRIMARY KEY,
    kind   TEXT NOT NULL,
    name   BLOB NOT NULL,
    value  TEXT NOT NULL,
    UNIQUE (kind, name)
) STRICT;

CREATE TABLE counters (
    name  TEXT PRIMARY KEY,
    value REAL NOT NULL
) STRICT;
