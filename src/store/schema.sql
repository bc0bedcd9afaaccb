CREATE TABLE blobs (
    number INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE, -- SHA-256 of the uncompressed content
    size   INTEGER NOT NULL,     -- uncompressed
    data   BLOB NOT NULL         -- one zstd frame
) STRICT;

-- The record is the truth about a job. The other columns count its runs, or serve a query.
CREATE TABLE jobs (
    number     INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    key        BLOB NOT NULL,
    record     BLOB NOT NULL,    -- digest of the record's JSON
    outcome    TEXT NOT NULL,
    signature  TEXT,             -- set unless the compiler returned
    can_answer INTEGER NOT NULL, -- no compile error, and the manifest has no gap
    runs       INTEGER NOT NULL,
    streak     INTEGER NOT NULL, -- runs since a success superseded this failure
    first_run  INTEGER NOT NULL, -- milliseconds since 1970
    last_used  INTEGER NOT NULL
) STRICT;
CREATE INDEX jobs_by_key ON jobs (key);
CREATE INDEX jobs_by_signature ON jobs (signature) WHERE signature IS NOT NULL;
CREATE INDEX jobs_by_eviction_order ON jobs (signature IS NOT NULL, last_used);

-- Which job read or produced each blob. A blob that no job names is deleted.
CREATE TABLE job_blobs (
    job  INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    blob INTEGER NOT NULL REFERENCES blobs,
    role TEXT NOT NULL,          -- record, input, read, output or log
    PRIMARY KEY (job, blob, role)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_blobs_by_blob ON job_blobs (blob);

-- How far `minimize` has got with a crash.
CREATE TABLE reductions (
    job         INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    tokens      INTEGER NOT NULL,
    is_finished INTEGER NOT NULL,
    digest      BLOB NOT NULL,    -- of the state's JSON
    state       BLOB NOT NULL     -- one zstd frame
) STRICT;
