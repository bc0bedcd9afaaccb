-- Version 1 may lack these tables, or some of their rows.

CREATE TABLE IF NOT EXISTS job_usage (
    job     INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    source  BLOB NOT NULL,              -- its file name
    program BLOB,                       -- the name of the last program that asked
    hits    INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX IF NOT EXISTS job_usage_by_source ON job_usage (source);

-- The actions of successful jobs, for finding one that is equivalent to a program's call.
CREATE TABLE IF NOT EXISTS job_actions (
    job         INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    action      INTEGER NOT NULL,       -- its position in the job
    similar_key BLOB NOT NULL,
    macros      BLOB NOT NULL,          -- an 8-byte hash of each -D and -U
    PRIMARY KEY (job, action)
) STRICT;
CREATE INDEX IF NOT EXISTS job_actions_by_key ON job_actions (similar_key, job);
