-- Times are milliseconds since 1970. Messages are those of proto/kvlab/v1/.

CREATE TABLE texts (
  sha256 TEXT PRIMARY KEY,
  contents BLOB NOT NULL
) STRICT;

CREATE TABLE experiments (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL,
  model TEXT NOT NULL,
  overridden TEXT NOT NULL,  -- Words, separated by spaces.
  submitted_ms INTEGER NOT NULL,
  started_ms INTEGER,
  changed_ms INTEGER NOT NULL,  -- When an attempt last ended, or the experiment was cancelled.
  worked_ms INTEGER NOT NULL DEFAULT 0  -- The time that its done jobs took, but for the prepare job.
) STRICT;
CREATE INDEX experiments_by_name ON experiments (name);

-- Apart from `experiments`, whose rows are rewritten with every job.
CREATE TABLE definitions (
  experiment_id INTEGER PRIMARY KEY REFERENCES experiments,
  experiment BLOB NOT NULL  -- An Experiment message.
) STRICT;

CREATE TABLE preparations (
  experiment_id INTEGER PRIMARY KEY REFERENCES experiments,
  prepared BLOB NOT NULL  -- A Prepared message: tokens, their offsets in the text, fitted tables.
) STRICT;

CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  kind TEXT NOT NULL,  -- prepare, arm, probes, noise
  context INTEGER NOT NULL,  -- 0 for the prepare job, like span_end.
  span_end INTEGER NOT NULL,
  arm TEXT NOT NULL,
  state TEXT NOT NULL,  -- waiting, queued, running, done, failed, cancelled
  strikes INTEGER NOT NULL DEFAULT 0  -- Failed and lost attempts since the last retry.
) STRICT;
CREATE INDEX jobs_by_state ON jobs (state, experiment_id, context, span_end);

-- Kept by the triggers below, so that a status costs the same for any number of jobs.
CREATE TABLE job_counts (
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  state TEXT NOT NULL,
  jobs INTEGER NOT NULL,
  contexts INTEGER NOT NULL,  -- The sum of their context lengths.
  PRIMARY KEY (experiment_id, state)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER count_new_job AFTER INSERT ON jobs BEGIN
  INSERT INTO job_counts VALUES (new.experiment_id, new.state, 1, new.context)
  ON CONFLICT DO UPDATE SET jobs = jobs + 1, contexts = contexts + new.context;
END;

CREATE TRIGGER count_moved_job AFTER UPDATE OF state ON jobs BEGIN
  UPDATE job_counts SET jobs = jobs - 1, contexts = contexts - old.context
  WHERE experiment_id = old.experiment_id AND state = old.state;
  INSERT INTO job_counts VALUES (new.experiment_id, new.state, 1, new.context)
  ON CONFLICT DO UPDATE SET jobs = jobs + 1, contexts = contexts + new.context;
END;

CREATE TABLE attempts (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  job_id INTEGER NOT NULL REFERENCES jobs,
  worker_id TEXT NOT NULL,
  worker TEXT NOT NULL,
  device TEXT NOT NULL,
  state TEXT NOT NULL,  -- running, done, failed, lost, cancelled
  started_ms INTEGER NOT NULL,
  ended_ms INTEGER,
  error_kind TEXT,  -- bad_input, out_of_memory, unavailable, cancelled, internal
  error TEXT
) STRICT;
CREATE INDEX attempts_by_job ON attempts (job_id);
CREATE UNIQUE INDEX one_result_per_job ON attempts (job_id) WHERE state = 'done';

CREATE TABLE usages (
  job_id INTEGER PRIMARY KEY REFERENCES jobs,
  seconds REAL NOT NULL,
  reference_seconds REAL NOT NULL,
  peak_device_bytes INTEGER NOT NULL,
  peak_host_bytes INTEGER NOT NULL,
  tile_plan TEXT NOT NULL
) STRICT;

CREATE TABLE arm_results (
  job_id INTEGER PRIMARY KEY REFERENCES jobs,
  key_bits REAL NOT NULL,
  value_bits REAL NOT NULL,
  mean_kl REAL NOT NULL,
  p99_kl REAL NOT NULL,
  top1 REAL NOT NULL,
  ppl REAL NOT NULL,
  ref_ppl REAL NOT NULL
) STRICT;

-- One element per scored token: little-endian float32, and for top1 a byte that is 0 or 1.
CREATE TABLE token_figures (
  job_id INTEGER PRIMARY KEY REFERENCES jobs,
  kl BLOB NOT NULL,
  log_prob BLOB NOT NULL,
  ref_log_prob BLOB NOT NULL,
  top1 BLOB NOT NULL
) STRICT;

CREATE TABLE layer_errors (
  job_id INTEGER NOT NULL REFERENCES jobs,
  layer INTEGER NOT NULL,
  key_error REAL NOT NULL,
  value_error REAL NOT NULL
) STRICT;
CREATE INDEX layer_errors_by_job ON layer_errors (job_id);

CREATE TABLE probe_figures (
  job_id INTEGER NOT NULL REFERENCES jobs,
  probe TEXT NOT NULL,
  layer INTEGER NOT NULL,
  figure TEXT NOT NULL,
  value REAL NOT NULL
) STRICT;
CREATE INDEX probe_figures_by_job ON probe_figures (job_id);

CREATE TABLE noise_results (
  job_id INTEGER PRIMARY KEY REFERENCES jobs,
  tile_kl REAL NOT NULL,
  precision_kl REAL
) STRICT;
