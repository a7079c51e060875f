#include "engine/model/decoder.h"

#include "engine/model/layer.h"
#include "engine/model/output_head.h"
#include "engine/pass/embeddings.h"

namespace kvlab {
namespace {

constexpr const char* kFinalNorm = "norm";

Layer StageLayer(Workspace& workspace, int index) {
  Layer layer(workspace.config(), index, workspace.shape().type(), workspace.weights_arena());
  layer.weights.Stage(workspace);
  // A card has its copy by now, and would stand idle if this much were released later.
  if (workspace.shape().backend.discrete) workspace.model().ReleasePages();
  return layer;
}

// One layer's turn in a pass.
class LayerTurn {
 public:
  LayerTurn(Workspace& workspace, const LayerRun& run, int index, const Layer& layer)
      : workspace_(workspace),
        shape_(workspace.shape()),
        run_(run),
        index_(index),
        layer_(layer),
        wanted_(index >= FirstLayerOfWanted(shape_.config, run.end) ? run.wanted
                                                                    : TokenRange{0, shape_.length}),
        batched_(layer.rest.front()->batched()) {}

  void Run() {
    layer_.weights.Load(workspace_);
    workspace_.model().ReleasePages();
    for (const auto& block : layer_.rest) block->Begin(workspace_);
    for (const Stretch& stretch : shape_.Stretches(index_)) Mix(stretch);
    if (layer_.attention != nullptr && layer_.attention->spec().lends) {
      workspace_.Lend(index_, layer_.attention->cache(), layer_.attention->Sizes(shape_));
    }
    if (!batched_) return;
    for (const TokenRange& batch : Tiles(wanted_, shape_.batch())) {
      layer_.rest.front()->BeginBatch(batch);
      Sweep(batch, /*mixes=*/false, /*finishes=*/true);
    }
  }

 private:
  void Mix(const Stretch& stretch) {
    const LayerSpec& spec = shape_.config.layers[index_];
    if (layer_.attention != nullptr) layer_.attention->Cover(stretch);
    layer_.mixer->Begin(workspace_);
    if (spec.has_cache() && run_.on_cache) run_.on_cache(*layer_.attention);
    TokenRange mixed{layer_.mixer->recurrent() ? 0 : wanted_.begin, wanted_.end};
    // So that the tiles, and with them the rounding, are the same however the span is cut.
    if (spec.has_cache() && spec.attention()->window > 0)
      mixed.begin -= mixed.begin % shape_.tiles.tokens;
    Sweep(mixed.Within(stretch.queries), /*mixes=*/true, /*finishes=*/!batched_);
  }

  void Sweep(const TokenRange& tokens, bool mixes, bool finishes) {
    for (const TokenRange& tile : Tiles(tokens, shape_.tiles.tokens)) {
      const Matrix residual = workspace_.ReadResidual(tile);
      if (mixes) layer_.mixer->Add(tile, residual);
      if (finishes && tile.end > wanted_.begin) {
        for (const auto& block : layer_.rest) block->Add(tile, residual);
      }
      workspace_.Watch(residual);
      workspace_.residual().Commit(tile, residual);
      done_ += static_cast<double>(tile.size()) /
               static_cast<double>(shape_.length * (batched_ ? 2 : 1));
      run_.on_progress(index_ + done_);
    }
  }

  Workspace& workspace_;
  const PassShape& shape_;
  const LayerRun& run_;
  int index_;
  const Layer& layer_;
  TokenRange wanted_;
  bool batched_;
  double done_ = 0;
};

}  // namespace

int64_t CheckTensors(WeightSource& model) {
  const ModelConfig& config = model.config();
  const auto width = [](const StoredMatrix& matrix) { return matrix.bytes() / matrix.size(); };
  int64_t widest = width(Embeddings(model));
  for (int index = 0; index < config.layer_count(); ++index) {
    const Layer layer(config, index);
    widest = std::max(widest, layer.weights.Check(model));
    for (const auto& block : layer.rest) widest = std::max(widest, block->CheckUnlisted(model));
  }
  WeightList last({}, config, Type::kF32, "");
  last.Norm(kFinalNorm, config.hidden);
  last.Check(model);
  return std::max(widest, width(OutputHead(model)));
}

void Embed(Workspace& workspace, std::span<const int32_t> tokens) {
  workspace.BeginPass(tokens);
  const float scale = workspace.config().embedding_scale;
  for (const TokenRange& tile : Tiles({0, std::ssize(tokens)}, workspace.shape().tiles.tokens)) {
    const Matrix residual = workspace.OpenResidual(tile);
    EmbedTile(workspace, Embeddings(workspace.model()), 0, tile, residual);
    if (scale != 1) workspace.backend().Convert(AsHeads(residual), scale, AsHeads(residual));
    workspace.Watch(residual);
    workspace.residual().Commit(tile, residual);
  }
  workspace.ExpectFinite("the embedding layer");
}

void RunLayers(Workspace& workspace, const LayerRun& run) {
  if (run.begin == run.end) return;
  Layer staged = StageLayer(workspace, run.begin);
  for (int layer = run.begin; layer < run.end; ++layer) {
    LayerTurn(workspace, run, layer, staged).Run();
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
