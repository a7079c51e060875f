#include "engine/model/decoder.h"

#include <cstring>
#include <vector>

#include "engine/model/layer.h"
#include "engine/model/output_head.h"

namespace kvlab {
namespace {

constexpr const char* kFinalNorm = "norm";

Layer StageLayer(Workspace& workspace, int index) {
  Layer layer(workspace.config(), index, workspace.shape().type(), workspace.weights_arena());
  layer.weights.Stage(workspace);
  return layer;
}

void RunLayer(Workspace& workspace, const LayerRun& run, int index, const Layer& layer) {
  const PassShape& shape = workspace.shape();
  const TokenRange wanted = index + 1 == run.end ? run.wanted : TokenRange{0, shape.length};
  layer.weights.Load(workspace);
  layer.mixer->Begin(workspace);
  layer.feed_forward->Begin(workspace);
  if (layer.attention != nullptr && run.on_cache) run.on_cache(*layer.attention);
  const TokenRange mixed{layer.mixer->recurrent() ? 0 : wanted.begin, wanted.end};
  for (const TokenRange& tile : Tiles(mixed, shape.tiles.tokens)) {
    const Matrix residual = workspace.ReadResidual(tile);
    layer.mixer->Add(tile, residual);
    if (tile.end > wanted.begin) layer.feed_forward->Add(tile, residual);
    workspace.Watch(residual);
    workspace.residual().Commit(tile, residual);
    run.on_progress(index + static_cast<double>(tile.end) / static_cast<double>(shape.length));
  }
}

}  // namespace

int64_t CheckTensors(WeightSource& model) {
  const ModelConfig& config = model.config();
  const auto width = [](const StoredMatrix& matrix) { return matrix.bytes() / matrix.size(); };
  int64_t widest = width(Embeddings(model));
  for (int layer = 0; layer < config.layer_count(); ++layer) {
    widest = std::max(widest, Layer(config, layer).weights.Check(model));
  }
  WeightList last({}, config, Type::kF32, "");
  last.Norm(kFinalNorm, config.hidden);
  last.Check(model);
  return std::max(widest, width(OutputHead(model)));
}

void Embed(Workspace& workspace, std::span<const int32_t> tokens) {
  const ModelConfig& config = workspace.config();
  const StoredMatrix table = Embeddings(workspace.model());
  const int64_t row_bytes = table.Rows(0, 1).bytes();
  std::vector<std::byte> rows(workspace.shape().tiles.tokens * row_bytes);
  for (const TokenRange& tile : Tiles({0, std::ssize(tokens)}, workspace.shape().tiles.tokens)) {
    for (int64_t i = 0; i < tile.size(); ++i) {
      const int32_t id = tokens[tile.begin + i];
      if (id < 0 || id >= config.vocab) {
        Refuse("token id {} is outside the model's vocabulary of {}", id, config.vocab);
      }
      std::memcpy(&rows[i * row_bytes], table.Rows(id, 1).data, row_bytes);
    }
    workspace.model().ReleasePages();
    Arena staging = workspace.staging_arena();
    const StoredMatrix gathered{table.encoding, tile.size(), table.cols, rows.data()};
    const Matrix residual = workspace.OpenResidual(tile);
    workspace.backend().Decode(StageMatrix(workspace.backend(), gathered, staging), residual);
    workspace.Watch(residual);
    workspace.residual().Commit(tile, residual);
  }
  workspace.ExpectFinite("the embedding layer");
}

void RunLayers(Workspace& workspace, const LayerRun& run) {
  if (run.begin == run.end) return;
  Layer staged = StageLayer(workspace, run.begin);
  for (int layer = run.begin; layer < run.end; ++layer) {
    RunLayer(workspace, run, layer, staged);
    // Before the wait below, so that the upload overlaps this layer's work.
    if (layer + 1 < run.end) staged = StageLayer(workspace, layer + 1);
    workspace.ExpectFinite(fmt::format("layer {}", layer));
  }
}

void FinishPass(Workspace& workspace, const Matrix& hidden) {
  WeightList weights(workspace.weights_arena(), workspace.config(), Type::kF32, "");
  const float* norm = weights.Norm(kFinalNorm, workspace.config().hidden);
  weights.Load(workspace);
  const TokenRange queries = workspace.shape().scored_queries();
  for (const TokenRange& tile : Tiles(queries, workspace.shape().tiles.tokens)) {
    workspace.backend().RmsNorm(AsHeads(workspace.ReadResidual(tile)), norm,
                                workspace.config().norm_epsilon,
                                AsHeads(hidden.Rows(tile.begin - queries.begin, tile.size())));
  }
  workspace.Watch(hidden);
  workspace.ExpectFinite("the final norm");
}

}  // namespace kvlab
