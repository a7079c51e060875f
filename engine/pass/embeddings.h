#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

// A table whose rows can be read one by one. Refuses a quantized one.
StoredMatrix PlainTensor(WeightSource& model, const std::string& name, int64_t rows, int64_t cols);

// Looks up `ids` in such a table, and fills `out` with the columns from `first_col` on. It uses the
// staging arena, and refuses an id outside the table.
void EmbedTile(Workspace& workspace, const StoredMatrix& table, int64_t first_col,
               std::span<const int32_t> ids, const Matrix& out);

// [vocabulary, hidden]
StoredMatrix Embeddings(WeightSource& model);

}  // namespace kvlab
