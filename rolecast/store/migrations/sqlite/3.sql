-- Format 3 adds actions, outputs that are objects, the data behind a score, and rollouts.
-- Once this file is released, it must never be edited.

ALTER TABLE searches ADD COLUMN format INTEGER NOT NULL DEFAULT 2;
UPDATE searches SET format = 1 WHERE scorer = '';
ALTER TABLE datapoints ADD COLUMN actions TEXT;
ALTER TABLE evaluations ADD COLUMN actions TEXT;
ALTER TABLE evaluations ADD COLUMN graded_under TEXT;
ALTER TABLE evaluations ADD COLUMN state TEXT;

CREATE TABLE rollouts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, created_at REAL NOT NULL,
    state TEXT NOT NULL);

CREATE TABLE rollout_runs (
    rollout INTEGER NOT NULL, key BLOB NOT NULL, position INTEGER, active_at REAL NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (rollout, key));
CREATE INDEX rollout_runs_in_order ON rollout_runs (rollout, position);
CREATE INDEX rollout_runs_by_time ON rollout_runs (rollout, active_at);

CREATE TABLE rollout_workers (
    rollout INTEGER NOT NULL, worker TEXT NOT NULL, batch INTEGER NOT NULL, seen_at REAL NOT NULL,
    PRIMARY KEY (rollout, worker));
