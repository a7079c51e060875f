#pragma once

#include <string>
#include <vector>

#include "common/job/job.h"
#include "common/job/sample_file.h"
#include "engine/script/chat_renderer.h"
#include "engine/tokenizer/tokenizer.h"

// Turns the records of a file of samples into tokens, to be scored or to calibrate on.
namespace kvlab {

// Appends the file's samples to `prepared`. If a LongBench record has more than `positions` tokens,
// the middle of its context is cut out.
void PrepareSampleFile(const PrepareJob& job, const Tokenizer& tokenizer, int64_t positions,
                       ChatRenderer& chats, Prepared& prepared);

struct CalibrationRecords {
  std::vector<int32_t> ids;
  // A copy of `ids` for the check that the calibration does not overlap the samples. It has -1 in
  // place of an added BOS token, and of all that comes before the user's first message in a chat.
  // So the samples may have the same system prompt and tools as the calibration.
  std::vector<int32_t> own_ids;
};

// If the job's calibration text is a file of samples, this joins its records' tokens until it has
// as many as the calibration asks for. Each record starts with a BOS token if a sample would. For a
// plain text, the result is empty.
CalibrationRecords TokenizeCalibrationRecords(const PrepareJob& job, const Tokenizer& tokenizer,
                                              ChatRenderer& chats,
                                              std::vector<std::string>& warnings);

}  // namespace kvlab
