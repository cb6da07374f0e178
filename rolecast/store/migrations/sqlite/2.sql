-- Format 2 adds tenants, repeats, metrics, traces and events. This file is released, so it must never be edited.
-- SQLite cannot change a table's key or the order of its columns, so three tables are copied into new ones.

ALTER TABLE searches RENAME TO old;
CREATE TABLE searches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE, key TEXT NOT NULL, tenant TEXT NOT NULL DEFAULT '',
    version TEXT NOT NULL, scorer TEXT NOT NULL DEFAULT '', roles TEXT NOT NULL, floor INTEGER NOT NULL,
    created_at REAL, run_at REAL, ended_at REAL, stop_asked INTEGER NOT NULL DEFAULT 0,
    followed INTEGER NOT NULL DEFAULT 0, ending TEXT, spec TEXT);
INSERT INTO searches (id, name, key, version, roles, floor, run_at, ending, spec)
    SELECT id, name, key, version, roles, floor, run_at, ending, spec FROM old;
DROP TABLE old;

ALTER TABLE datapoints RENAME TO old;
CREATE TABLE datapoints (
    tenant TEXT NOT NULL DEFAULT '', key TEXT NOT NULL, input TEXT NOT NULL, expected TEXT NOT NULL,
    input_form TEXT NOT NULL DEFAULT 'text', expected_form TEXT NOT NULL DEFAULT 'text', PRIMARY KEY (tenant, key));
INSERT INTO datapoints (key, input, expected) SELECT key, input, expected FROM old;
DROP TABLE old;

ALTER TABLE evaluations RENAME TO old;
CREATE TABLE evaluations (
    id INTEGER PRIMARY KEY AUTOINCREMENT, search INTEGER NOT NULL, combination TEXT NOT NULL, datapoint TEXT NOT NULL,
    repeat INTEGER NOT NULL DEFAULT 0, finished_at REAL NOT NULL, status TEXT NOT NULL, score REAL, cost_usd REAL,
    metered INTEGER NOT NULL, latency_s REAL NOT NULL, form TEXT NOT NULL, metrics TEXT, calls TEXT, error TEXT,
    traceback TEXT, output TEXT, trace BLOB);
INSERT INTO evaluations (
        id, search, combination, datapoint, finished_at, status, score, cost_usd, metered, latency_s, form,
        calls, error, traceback, output)
    SELECT id, search, combination, datapoint, finished_at, status, score, cost_usd, metered, latency_s, form,
        calls, error, traceback, output FROM old;
DROP TABLE old;
CREATE INDEX evaluations_by_search ON evaluations (search);

CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, search INTEGER NOT NULL, batch TEXT NOT NULL);

ALTER TABLE responses ADD COLUMN tenant TEXT NOT NULL DEFAULT '';
