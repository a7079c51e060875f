#pragma once

#include <optional>

#include "server/store/database.h"

// These manage the database rows that several experiments can share, such as texts, tokens and
// calibration results. A row is kept for as long as some experiment refers to it.
namespace kvlab {

// Records which texts the experiment uses, and which stored experiments it adds arms to (--extend)
// or runs again.
void InsertReferences(Database& db, int64_t id, const Experiment& experiment);

// Stores an experiment's tokenized text and calibration results, in deduplicated chunks.
void InsertPreparation(Database& db, int64_t id, Prepared prepared);
std::optional<Prepared> SelectPreparation(Database& db, int64_t id);

void DeleteUnusedRows(Database& db);

}  // namespace kvlab
