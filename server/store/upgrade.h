#pragma once

#include "server/store/database.h"

namespace kvlab {

// Migration 7. It gives the experiments of earlier releases all that is stored of a new one, so
// that no other code needs to know what those releases left out.
void UpgradeStoredRows(Database& db);

}  // namespace kvlab
