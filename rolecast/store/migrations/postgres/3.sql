-- Format 3 adds actions, outputs that are objects, the data behind a score, and rollouts.
-- Once this file is released, it must never be edited.

ALTER TABLE searches ADD COLUMN format BIGINT NOT NULL DEFAULT 2;
ALTER TABLE datapoints ADD COLUMN actions TEXT;
ALTER TABLE evaluations ADD COLUMN actions TEXT;
ALTER TABLE evaluations ADD COLUMN graded_under TEXT;
ALTER TABLE evaluations ADD COLUMN state TEXT;

CREATE TABLE rollouts (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT NOT NULL UNIQUE, created_at DOUBLE PRECISION NOT NULL,
    state TEXT NOT NULL);

CREATE TABLE rollout_runs (
    rollout BIGINT NOT NULL, key BYTEA NOT NULL, position BIGINT, active_at DOUBLE PRECISION NOT NULL,
    record TEXT NOT NULL, PRIMARY KEY (rollout, key));
CREATE INDEX rollout_runs_in_order ON rollout_runs (rollout, position);
CREATE INDEX rollout_runs_by_time ON rollout_runs (rollout, active_at);

CREATE TABLE rollout_workers (
    rollout BIGINT NOT NULL, worker TEXT NOT NULL, batch BIGINT NOT NULL, seen_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (rollout, worker));
