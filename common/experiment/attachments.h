#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

// Attachments are the user's Python scripts and fitted arrays (tables), stored with an experiment.
namespace kvlab {

inline constexpr int64_t kMostScriptMib = 1;
inline constexpr int64_t kMostTablesMib = 96;  // The limit for all the tables that a user supplies.
// The limit for all the tables that kvlab fits for an experiment. They must fit in one gRPC
// message, which holds at most 1 GiB.
inline constexpr int64_t kMostFittedMib = 768;

// A table's name starts with one of these. "high" marks a table for the tokens that are kept at
// higher precision, such as the window and the sinks, and "low" marks one for all other tokens.
inline constexpr const char* kTablePrefixes[] = {"keys/low/", "keys/high/", "values/low/",
                                                 "values/high/"};

// Returns the hash that identifies a set of tables, which is stored as TableSet::sha256.
std::string HashOfTables(const std::vector<Table>& tables);

void DropUnusedAttachments(Experiment& experiment);

// CheckAttachments() checks the attachments' names, sizes and hashes. CheckAttachmentsOf() checks
// that the script and the tables that a quantizer's `codec` names are among the attachments.
void CheckAttachments(const Experiment& experiment);
void CheckAttachmentsOf(const CheckScope& scope, const Codec& codec, const Experiment& experiment);

}  // namespace kvlab
