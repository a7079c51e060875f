#pragma once

#include "engine/pass/workspace.h"

namespace kvlab {

// Returns a tensor whose rows can be read individually. Fails if the tensor is quantized.
StoredMatrix PlainTensor(WeightSource& model, const std::string& name, int64_t rows, int64_t cols);

// Copies the rows `ids` of the unquantized `table`, from their column `first_col` on, to `out`. It
// overwrites the workspace's upload buffer, staging_arena(), and fails if an id is out of range.
void EmbedTile(Workspace& workspace, const StoredMatrix& table, int64_t first_col,
               std::span<const int32_t> ids, const Matrix& out);

StoredMatrix Embeddings(WeightSource& model);

}  // namespace kvlab
