#pragma once

#include <optional>

#include "server/store/database.h"

// The rows that experiments share: texts, the chunks of preparations, and ancestors. Each is kept
// for as long as some experiment refers to it.
namespace kvlab {

// Notes the texts that the experiment uses, and the experiments that it descends from.
void InsertReferences(Database& db, int64_t id, const Experiment& experiment);

// Stores only those chunks of its tokens, text and tables that no other preparation has.
void InsertPreparation(Database& db, int64_t id, Prepared prepared);
std::optional<Prepared> SelectPreparation(Database& db, int64_t id);

void DeleteUnusedRows(Database& db);

}  // namespace kvlab
