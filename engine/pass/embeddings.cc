#include "engine/pass/embeddings.h"

#include <cstring>

#include "engine/pass/weight_list.h"

namespace kvlab {

void EmbedTile(Workspace& workspace, const StoredMatrix& table, int64_t first_col,
               std::span<const int32_t> ids, const Matrix& out) {
  StoredMatrix gathered{table.encoding, out.rows, out.cols};
  const int64_t width = table.bytes() / table.size();
  std::vector<std::byte> rows(gathered.bytes());
  std::vector<float> room;
  for (int64_t i = 0; i < out.rows; ++i) {
    const int32_t id = ids[i];
    if (id < 0 || id >= table.rows)
      Refuse("token id {} is outside the model's vocabulary of {}", id, table.rows);
    std::memcpy(&rows[i * out.cols * width],
                static_cast<const char*>(table.Rows(id, 1).WithData(room).data) + first_col * width,
                out.cols * width);
  }
  workspace.model().ReleasePages();
  gathered.data = rows.data();
  Arena staging = workspace.staging_arena();
  workspace.backend().Decode(StageMatrix(workspace.backend(), gathered, staging), out);
}

StoredMatrix PlainTensor(WeightSource& model, const std::string& name, int64_t rows, int64_t cols) {
  const StoredMatrix matrix = model.Tensor(name, rows, cols);
  if (matrix.quantized())
    Refuse("tensor {} is quantized; embeddings and the head must be BF16, F16 or F32", name);
  return matrix;
}

StoredMatrix Embeddings(WeightSource& model) {
  return PlainTensor(model, "embed_tokens.weight", model.config().vocab, model.config().hidden);
}

}  // namespace kvlab
