-- A scale or an outlier may have been clamped to fp16's range. Earlier results did not look.
ALTER TABLE arm_results ADD COLUMN clamped INTEGER NOT NULL DEFAULT 0;
