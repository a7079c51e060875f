#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

// Attachments are the user's Python scripts and fitted arrays (tables), stored with an experiment.
namespace kvlab {

inline constexpr int64_t kMostScriptMib = 1;
inline constexpr int64_t kMostTablesMib = 96;  // This limits the total size of all table sets.
// All the tables that kvlab fits for an experiment travel in one message of at most 1 GiB.
inline constexpr int64_t kMostFittedMib = 768;

// A table's name starts with one of these. "high" is for the quantizer of the tokens that `keep`
// holds at higher precision, and "low" is for the main quantizer.
inline constexpr const char* kTablePrefixes[] = {"keys/low/", "keys/high/", "values/low/",
                                                 "values/high/"};

// Returns the hash that identifies a set of tables, which is stored as TableSet::sha256.
std::string HashOfTables(const std::vector<Table>& tables);

void DropUnusedAttachments(Experiment& experiment);

// The first checks the attachments' names, sizes and hashes. The second checks that the script and
// the tables that `codec` names are among them.
void CheckAttachments(const Experiment& experiment);
void CheckAttachmentsOf(const CheckScope& scope, const Codec& codec, const Experiment& experiment);

}  // namespace kvlab
