-- The most that an arm's layers held together at any query: of both sides, and of the values alone.
-- Migration 7 computes them for earlier results.
ALTER TABLE arm_results ADD COLUMN reading_bits REAL NOT NULL DEFAULT 0;
ALTER TABLE arm_results ADD COLUMN reading_value_bits REAL NOT NULL DEFAULT 0;
