#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/experiment/check_scope.h"
#include "common/experiment/experiment.h"

// The scripts and given tables that are frozen with an experiment.
namespace kvlab {

inline constexpr int64_t kMostScriptMib = 1;
inline constexpr int64_t kMostTablesMib = 12;  // This is for all table sets together.

// What the name of a table starts with.
inline constexpr const char* kTablePrefixes[] = {"keys/low/", "keys/high/", "values/low/",
                                                 "values/high/"};

// The value of TableSet::sha256.
std::string HashOfTables(const std::vector<Table>& tables);

// Removes the scripts and table sets that no arm or probe names.
void DropUnusedAttachments(Experiment& experiment);

// Parts of CheckExperiment(): the attachments themselves, and what one codec says of them.
void CheckAttachments(const Experiment& experiment);
void CheckAttachmentsOf(const CheckScope& scope, const Codec& codec, const Experiment& experiment);

}  // namespace kvlab
