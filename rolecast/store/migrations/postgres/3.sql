-- Format 3 adds actions and rollouts. Once this file is released, it must never be edited.

ALTER TABLE evaluations ADD COLUMN actions TEXT;
ALTER TABLE datapoints ADD COLUMN actions TEXT;
