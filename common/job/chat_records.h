#pragma once

#include <string>

#include "common/base/json_fields.h"
#include "common/job/json_records.h"
#include "common/job/sample_file.h"

// A chat is a record with OpenAI's `messages` or ShareGPT's `conversations`.
namespace kvlab {

bool IsChat(const JsonField& record);

// Checks the chat `root`, which was parsed from `record`, and returns it as a sample. Each JSON key
// that is allowed in a chat is marked as read, so that the caller can refuse the unread ones.
SampleRecord ReadChat(const JsonRecord& record, const JsonField& root);

// Returns a SampleRecord::chat in which the assistant answers one prompt, without thinking.
std::string ChatOfExchange(const std::string& prompt, const std::string& answer);

}  // namespace kvlab
