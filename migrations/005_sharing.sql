-- Migration 7 fills the new tables for the experiments that are already stored.

ALTER TABLE experiments ADD COLUMN search_round INTEGER NOT NULL DEFAULT 0;
ALTER TABLE experiments ADD COLUMN idempotency_key TEXT;
-- Its jobs were cancelled by a client that no longer needed them, and not at a user's word.
ALTER TABLE experiments ADD COLUMN withdrawn INTEGER NOT NULL DEFAULT 0;
CREATE UNIQUE INDEX experiments_by_key ON experiments (idempotency_key)
WHERE idempotency_key IS NOT NULL;

CREATE INDEX jobs_by_experiment ON jobs (experiment_id);
CREATE INDEX jobs_by_reused_attempt ON jobs (reused_attempt_id) WHERE reused_attempt_id IS NOT NULL;

-- Release 0.2.0 marked a search's rounds only by their names and by those of their arms.
UPDATE experiments SET search_round = 1
WHERE name = 'search-prepare'
  AND NOT EXISTS (SELECT 1 FROM jobs WHERE experiment_id = experiments.id AND kind != 'prepare');
UPDATE experiments SET search_round = 1
WHERE name GLOB 'search-[a-z]*-????????????????' AND substr(name, -16) NOT GLOB '*[^0-9a-f]*'
  AND overridden = '' AND NOT EXISTS (
    SELECT 1 FROM jobs
    WHERE experiment_id = experiments.id AND kind = 'arm' AND arm NOT GLOB 'trial-[0-9]*');

CREATE TABLE text_uses (
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  sha256 TEXT NOT NULL REFERENCES texts,
  PRIMARY KEY (experiment_id, sha256)
) STRICT, WITHOUT ROWID;
CREATE INDEX text_uses_by_text ON text_uses (sha256);

-- The bulk of preparations, stored once by content. `preparations` keeps the rest of each.
CREATE TABLE chunks (
  id INTEGER PRIMARY KEY,
  sha256 TEXT NOT NULL UNIQUE,
  -- A Prepared message with a run of tokens and their offsets, or a run of text, or one table.
  contents BLOB NOT NULL
) STRICT;

CREATE TABLE chunk_uses (
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  position INTEGER NOT NULL,
  chunk_id INTEGER NOT NULL REFERENCES chunks,
  PRIMARY KEY (experiment_id, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX chunk_uses_by_chunk ON chunk_uses (chunk_id);

-- The experiments that one extends or repeats, and theirs in turn. They may have been deleted.
CREATE TABLE ancestors (
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  ancestor_id INTEGER NOT NULL,
  PRIMARY KEY (experiment_id, ancestor_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX ancestors_by_ancestor ON ancestors (ancestor_id);

-- What the reports of its descendants still need of a deleted experiment.
CREATE TABLE deleted_ancestors (
  id INTEGER PRIMARY KEY,
  experiment BLOB NOT NULL,  -- An Experiment message with only its arms, bars and `extends`.
  fingerprint TEXT NOT NULL  -- Of its model's files. Empty if it was never prepared.
) STRICT;
