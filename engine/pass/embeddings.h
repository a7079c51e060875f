#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

// A tensor whose rows can be read alone. Refuses a quantized one.
StoredMatrix PlainTensor(WeightSource& model, const std::string& name, int64_t rows, int64_t cols);

// Fills `out` with the columns from `first_col` on of such a table's rows for the tile's tokens,
// through the staging arena. Refuses an id outside the table.
void EmbedTile(Workspace& workspace, const StoredMatrix& table, int64_t first_col,
               const TokenRange& tile, const Matrix& out);

// [vocabulary, hidden]
StoredMatrix Embeddings(WeightSource& model);

}  // namespace kvlab
