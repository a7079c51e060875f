-- A row for each figure of common/results/figures.h that was known when the result came.
CREATE TABLE span_figures (
  job_id INTEGER NOT NULL REFERENCES jobs,
  name TEXT NOT NULL,
  value REAL,  -- NULL if the sample lacks that figure.
  PRIMARY KEY (job_id, name)
) STRICT;

INSERT INTO span_figures SELECT job_id, 'mean_kl', mean_kl FROM arm_results;
ALTER TABLE arm_results DROP COLUMN mean_kl;
INSERT INTO span_figures SELECT job_id, 'p99_kl', p99_kl FROM arm_results;
ALTER TABLE arm_results DROP COLUMN p99_kl;
INSERT INTO span_figures SELECT job_id, 'top1', top1 FROM arm_results;
ALTER TABLE arm_results DROP COLUMN top1;
INSERT INTO span_figures SELECT job_id, 'ppl', ppl FROM arm_results;
ALTER TABLE arm_results DROP COLUMN ppl;
INSERT INTO span_figures SELECT job_id, 'ref_ppl', ref_ppl FROM arm_results;
ALTER TABLE arm_results DROP COLUMN ref_ppl;
