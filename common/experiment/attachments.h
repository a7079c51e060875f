#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

// Attachments are the scripts and the user's own tables that are stored with an experiment.
namespace kvlab {

inline constexpr int64_t kMostScriptMib = 1;
inline constexpr int64_t kMostTablesMib = 12;  // This is for all table sets together.

// What the name of a table starts with.
inline constexpr const char* kTablePrefixes[] = {"keys/low/", "keys/high/", "values/low/",
                                                 "values/high/"};

// Returns the hash that identifies a set of tables, which is stored as TableSet::sha256.
std::string HashOfTables(const std::vector<Table>& tables);

// Removes the scripts and table sets that no arm or probe names.
void DropUnusedAttachments(Experiment& experiment);

// Parts of CheckExperiment(): the attachments themselves, and what one codec says of them.
void CheckAttachments(const Experiment& experiment);
void CheckAttachmentsOf(const CheckScope& scope, const Codec& codec, const Experiment& experiment);

}  // namespace kvlab
