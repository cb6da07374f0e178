-- Format 2, the first on PostgreSQL. This file is released, so it must never be edited.

CREATE TABLE searches (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT NOT NULL UNIQUE, key TEXT NOT NULL,
    tenant TEXT NOT NULL DEFAULT '', version TEXT NOT NULL, scorer TEXT NOT NULL DEFAULT '', roles TEXT NOT NULL,
    floor BIGINT NOT NULL, created_at DOUBLE PRECISION, run_at DOUBLE PRECISION, ended_at DOUBLE PRECISION,
    stop_asked BIGINT NOT NULL DEFAULT 0, followed BIGINT NOT NULL DEFAULT 0, ending TEXT, spec TEXT);

CREATE TABLE datapoints (
    tenant TEXT NOT NULL DEFAULT '', key TEXT NOT NULL, input TEXT NOT NULL, expected TEXT NOT NULL,
    input_form TEXT NOT NULL DEFAULT 'text', expected_form TEXT NOT NULL DEFAULT 'text', PRIMARY KEY (tenant, key));

CREATE TABLE evaluations (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, search BIGINT NOT NULL, combination TEXT NOT NULL,
    datapoint TEXT NOT NULL, repeat BIGINT NOT NULL DEFAULT 0, finished_at DOUBLE PRECISION NOT NULL,
    status TEXT NOT NULL, score DOUBLE PRECISION, cost_usd DOUBLE PRECISION, metered BIGINT NOT NULL,
    latency_s DOUBLE PRECISION NOT NULL, form TEXT NOT NULL, metrics TEXT, calls TEXT, error TEXT, traceback TEXT,
    output TEXT, trace BYTEA);
CREATE INDEX evaluations_by_search ON evaluations (search);

CREATE TABLE events (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, search BIGINT NOT NULL, batch TEXT NOT NULL);

CREATE TABLE payments (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, search BIGINT NOT NULL, paid_at DOUBLE PRECISION NOT NULL,
    model TEXT NOT NULL, usd DOUBLE PRECISION, call TEXT NOT NULL);
CREATE INDEX payments_by_search ON payments (search);

CREATE TABLE responses (
    key BYTEA PRIMARY KEY, call TEXT NOT NULL, notes TEXT NOT NULL, headers TEXT NOT NULL, body BYTEA NOT NULL,
    tenant TEXT NOT NULL DEFAULT '');

CREATE TABLE leases (search BIGINT PRIMARY KEY, token TEXT NOT NULL, until TIMESTAMPTZ NOT NULL);

-- Unlogged, so that claiming a call costs no write to disk. If a crash empties it, a few calls may be sent twice.
CREATE UNLOGGED TABLE flights (key BYTEA PRIMARY KEY, replica TEXT NOT NULL, until TIMESTAMPTZ NOT NULL);

CREATE TABLE commits (replica TEXT PRIMARY KEY, number BIGINT NOT NULL, at TIMESTAMPTZ NOT NULL);

CREATE TABLE rolecast_format AS SELECT 2 AS version;
