-- Format 1. This file is released, so it must never be edited.

CREATE TABLE searches (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, key TEXT NOT NULL, version TEXT NOT NULL,
    roles TEXT NOT NULL, floor INTEGER NOT NULL, run_at REAL, ending TEXT, spec TEXT);

CREATE TABLE datapoints (key TEXT PRIMARY KEY, input TEXT NOT NULL, expected TEXT NOT NULL);

CREATE TABLE evaluations (
    id INTEGER PRIMARY KEY, search INTEGER NOT NULL, combination TEXT NOT NULL, datapoint TEXT NOT NULL,
    finished_at REAL NOT NULL, status TEXT NOT NULL, score REAL, cost_usd REAL, metered INTEGER NOT NULL,
    latency_s REAL NOT NULL, form TEXT NOT NULL, calls TEXT, error TEXT, traceback TEXT, output TEXT);
CREATE INDEX evaluations_by_search ON evaluations (search);

CREATE TABLE payments (
    id INTEGER PRIMARY KEY, search INTEGER NOT NULL, paid_at REAL NOT NULL, model TEXT NOT NULL, usd REAL,
    call TEXT NOT NULL);
CREATE INDEX payments_by_search ON payments (search);

CREATE TABLE responses (
    key BLOB PRIMARY KEY, call TEXT NOT NULL, notes TEXT NOT NULL, headers TEXT NOT NULL, body BLOB NOT NULL);
