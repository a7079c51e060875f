#pragma once

#include <string>

#include "common/base/json_fields.h"
#include "common/job/json_records.h"
#include "common/job/sample_file.h"

// A chat is a record with OpenAI's `messages` or ShareGPT's `conversations`.
namespace kvlab {

bool IsChat(const JsonField& record);

// Checks the chat `root`, which was parsed from `record`. It marks the keys that a chat may have as
// read, so that the caller can refuse any others.
SampleRecord ReadChat(const JsonRecord& record, const JsonField& root);

// Returns a SampleRecord::chat in which the assistant answers one prompt, without thinking.
std::string ChatOfExchange(const std::string& prompt, const std::string& answer);

}  // namespace kvlab
