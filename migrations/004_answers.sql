-- A sample's answers, in order. Each is the tokens [first_token, end_token) of the sample.
CREATE TABLE answers (
  job_id INTEGER NOT NULL REFERENCES jobs,
  first_token INTEGER NOT NULL,
  end_token INTEGER NOT NULL,
  depth REAL,
  exact INTEGER NOT NULL,
  ref_exact INTEGER NOT NULL,
  PRIMARY KEY (job_id, first_token)
) STRICT;
