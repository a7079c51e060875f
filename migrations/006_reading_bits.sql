-- The most that an arm's layers held together at any query: of both sides, and of the values alone.
-- They are 0 in earlier results, whose figures server/verdict/reading_bits.h infers.
ALTER TABLE arm_results ADD COLUMN reading_bits REAL NOT NULL DEFAULT 0;
ALTER TABLE arm_results ADD COLUMN reading_value_bits REAL NOT NULL DEFAULT 0;
