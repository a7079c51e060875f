#include "worker/model/decoder.h"

#include <cstring>
#include <vector>

#include "worker/model/delta_net_layer.h"
#include "worker/model/weight_loading.h"

namespace kvlab {
namespace {

void AddMlp(Workspace& workspace, const LayerWeights& weights, const Matrix& residual) {
  Backend& backend = workspace.backend();
  const auto scratch = LayOut<MlpScratch>(workspace.step_arena(), workspace.shape());
  const Matrix both = scratch.gate_up.Rows(0, residual.rows);
  Project(backend, workspace.Normalize(residual, weights.mlp_norm), weights.gate_up, false, both);
  const int64_t width = workspace.config().intermediate;
  const Matrix up = both.Cols(width, width);
  backend.Gate(AsHeads(both.Cols(0, width)), Activation::kSilu, AsHeads(up));
  Project(backend, up, weights.down, true, residual);
}

void RunLayer(Workspace& workspace, const LayerRun& run, int layer, const LayerWeights& weights) {
  const PassShape& shape = workspace.shape();
  const TokenRange wanted = layer + 1 == run.end ? run.wanted : TokenRange{0, shape.length};
  const auto run_tiles = [&](const TokenRange& tokens, const auto& mix) {
    for (const TokenRange& tile : Tiles(tokens, shape.tiles.tokens)) {
      const Matrix residual = workspace.ReadResidual(tile);
      mix(tile, residual);
      if (tile.end > wanted.begin) AddMlp(workspace, weights, residual);
      workspace.Watch(residual);
      workspace.residual().Commit(tile, residual);
      run.on_progress(layer + static_cast<double>(tile.end) / static_cast<double>(shape.length));
    }
  };

  if (shape.config.layers[layer] == Mixer::kAttention) {
    AttentionLayer attention(workspace, weights, layer);
    workspace.ExpectFinite(fmt::format("the keys or values of layer {}", layer));
    if (run.on_cache) run.on_cache(attention);
    run_tiles(wanted, [&](const TokenRange& tile, const Matrix& x) { attention.Mix(tile, x); });
  } else {
    DeltaNetLayer delta_net(workspace, weights);
    run_tiles({0, wanted.end}, [&](const TokenRange&, const Matrix& x) { delta_net.Mix(x); });
  }
}

}  // namespace

MlpScratch::MlpScratch(Arena& arena, const PassShape& shape)
    : gate_up(arena.TakeMatrix(shape.type(), shape.tiles.tokens,
                               2 * int64_t{shape.config.intermediate})) {}

void Embed(Workspace& workspace, std::span<const int32_t> tokens) {
  const ModelConfig& config = workspace.config();
  const StoredMatrix table = workspace.model().Tensor(kEmbeddingName, config.vocab, config.hidden);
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
  StagedLayer staged(workspace, run.begin);
  for (int layer = run.begin; layer < run.end; ++layer) {
    RunLayer(workspace, run, layer, staged.Load());
    // Before the wait below, so that the upload overlaps this layer's work.
    if (layer + 1 < run.end) staged = StagedLayer(workspace, layer + 1);
    workspace.ExpectFinite(fmt::format("layer {}", layer));
  }
}

void FinishPass(Workspace& workspace, const Matrix& hidden) {
  Arena weights = workspace.weights_arena();
  const VectorPart norm = FinalNormPart(weights, workspace.config());
  LoadVector(workspace, norm);
  const TokenRange queries = workspace.shape().scored_queries();
  for (const TokenRange& tile : Tiles(queries, workspace.shape().tiles.tokens)) {
    workspace.backend().RmsNorm(AsHeads(workspace.ReadResidual(tile)), norm.target,
                                workspace.config().norm_epsilon,
                                AsHeads(hidden.Rows(tile.begin - queries.begin, tile.size())));
  }
  workspace.Watch(hidden);
  workspace.ExpectFinite("the final norm");
}

}  // namespace kvlab
