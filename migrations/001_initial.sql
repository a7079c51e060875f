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
  smoke INTEGER NOT NULL,
  dump INTEGER NOT NULL,  -- It only serves one `kvctl dump`.
  has_scripts INTEGER NOT NULL,
  priority INTEGER NOT NULL,
  device TEXT NOT NULL,  -- What a worker's device name must contain.
  fresh INTEGER NOT NULL,
  remote INTEGER NOT NULL,  -- It was submitted from another machine.
  engine TEXT,  -- That of the worker that prepared it.
  submitted_ms INTEGER NOT NULL,
  started_ms INTEGER,
  changed_ms INTEGER NOT NULL,  -- When an attempt last ended, or the experiment was cancelled.
  reused_jobs INTEGER NOT NULL DEFAULT 0,
  reused_contexts INTEGER NOT NULL DEFAULT 0,  -- The sum of their context lengths.
  worked_ms INTEGER NOT NULL DEFAULT 0  -- The time that its done jobs took, but for the prepare job.
) STRICT;
CREATE INDEX experiments_by_name ON experiments (name);

-- Apart from `experiments`, whose rows are rewritten with every job.
CREATE TABLE definitions (
  experiment_id INTEGER PRIMARY KEY REFERENCES experiments,
  experiment BLOB NOT NULL  -- An Experiment message. Once prepared, its layers are resolved.
) STRICT;

CREATE TABLE preparations (
  experiment_id INTEGER PRIMARY KEY REFERENCES experiments,
  prepared BLOB NOT NULL  -- A Prepared message: tokens, their offsets in the text, fitted tables.
) STRICT;

CREATE TABLE jobs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  kind TEXT NOT NULL,  -- prepare, arm, probes, noise, dump
  context INTEGER NOT NULL,  -- 0 for the prepare job, like span_end.
  recall REAL NOT NULL,  -- The depth, or -1 for none: NULL would not compare in a range of spans.
  span_end INTEGER NOT NULL,
  arm TEXT NOT NULL,
  runs_scripts INTEGER,  -- NULL in an experiment that has no scripts.
  state TEXT NOT NULL,  -- waiting, queued, running, done, failed, cancelled
  retried_after INTEGER NOT NULL DEFAULT 0,  -- Attempts up to this id no longer count against it.
  troubled INTEGER NOT NULL DEFAULT 0,  -- Some later attempt does.
  twin_attempt_id INTEGER,  -- It waits for this running attempt, which has the same reuse key.
  reused_attempt_id INTEGER,  -- Its results are copies of this attempt's.
  error_kind TEXT,  -- Why it failed; as in `attempts`.
  error TEXT,
  error_detail TEXT
) STRICT;
CREATE INDEX jobs_by_state ON jobs (state, experiment_id, context, recall, span_end);
CREATE INDEX jobs_by_scripts ON jobs (experiment_id, runs_scripts, context, recall, span_end)
WHERE state = 'queued' AND runs_scripts IS NOT NULL;
CREATE INDEX troubled_jobs ON jobs (experiment_id) WHERE state = 'queued' AND troubled;
CREATE INDEX jobs_by_twin ON jobs (twin_attempt_id) WHERE twin_attempt_id IS NOT NULL;

-- Kept by the triggers below, so that a status costs the same for any number of jobs.
CREATE TABLE job_counts (
  experiment_id INTEGER NOT NULL REFERENCES experiments,
  state TEXT NOT NULL,
  jobs INTEGER NOT NULL,
  contexts INTEGER NOT NULL,  -- The sum of their context lengths.
  PRIMARY KEY (experiment_id, state)
) STRICT, WITHOUT ROWID;
CREATE INDEX open_experiments ON job_counts (experiment_id) WHERE state = 'queued' AND jobs > 0;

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

CREATE TRIGGER count_removed_job AFTER DELETE ON jobs BEGIN
  UPDATE job_counts SET jobs = jobs - 1, contexts = contexts - old.context
  WHERE experiment_id = old.experiment_id AND state = old.state;
END;

CREATE TABLE attempts (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  job_id INTEGER NOT NULL REFERENCES jobs,
  worker_id TEXT NOT NULL,
  worker TEXT NOT NULL,
  device TEXT NOT NULL,
  engine TEXT NOT NULL,
  script_trust TEXT NOT NULL,  -- Whose scripts the worker runs: none, local, all.
  reuse_key TEXT,  -- Of an arm's job: a hash of all that decides its figures.
  state TEXT NOT NULL,  -- running, done, failed, lost, cancelled
  started_ms INTEGER NOT NULL,
  ended_ms INTEGER,
  error_kind TEXT,  -- bad_input, out_of_memory, unavailable, cancelled, internal, not_here
  error TEXT,
  error_detail TEXT  -- Lines that say more, such as a script's traceback.
) STRICT;
CREATE INDEX attempts_by_job ON attempts (job_id);
CREATE UNIQUE INDEX one_result_per_job ON attempts (job_id) WHERE state = 'done';
CREATE UNIQUE INDEX one_job_per_worker ON attempts (worker_id) WHERE state = 'running';
CREATE INDEX attempts_by_reuse_key ON attempts (reuse_key) WHERE reuse_key IS NOT NULL;

-- The worker processes that were told to leave.
CREATE TABLE drains (worker_id TEXT PRIMARY KEY) STRICT, WITHOUT ROWID;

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
  ref_ppl REAL NOT NULL,
  script_looks_ahead INTEGER NOT NULL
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
