#pragma once

#include "server/store/database.h"

namespace kvlab {

// Runs as part of migration 7. It fills in the fields that earlier releases did not store, so that
// no other code has to handle their absence.
void UpgradeStoredRows(Database& db);

}  // namespace kvlab
