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
        branched_(workspace.sequences().back().branch),
        packed_(workspace.sequences().size() > 1 && !branched_),
        mixes_first_(packed_ || layer.rest.front()->batched()) {}

  void Run() {
    layer_.weights.Load(workspace_);
    workspace_.model().ReleasePages();
    for (const auto& block : layer_.rest) block->Begin(workspace_);
    const auto count = static_cast<int>(workspace_.sequences().size());
    // Branches attend while the context's rows are still this layer's input.
    const bool backward = branched_ && !layer_.mixer->recurrent();
    for (int i = 0; i < count; ++i) {
      workspace_.Enter(backward ? count - 1 - i : i);
      MixSequence(/*has_context=*/branched_ && i > 0);
    }
    if (packed_) {
      workspace_.EnterAll();
      return Finish(workspace_.sequence().own());
    }
    for (int place = 0; mixes_first_ && place < count; ++place) {
      workspace_.Enter(place);
      Finish(WantedTokens());
    }
  }

 private:
  TokenRange WantedTokens() const {
    const TokenRange own = workspace_.sequence().own();
    if (run_.wanted == Wanted::kAll || index_ < FirstLayerOfWanted(shape_.config, run_.end))
      return own;
    return run_.wanted == Wanted::kNone ? TokenRange{} : own.Within(shape_.scored_queries());
  }

  // `has_context`: the sequence before had the same one.
  void MixSequence(bool has_context) {
    const Sequence& sequence = workspace_.sequence();
    std::vector<Stretch> stretches = shape_.Stretches(index_);
    if (has_context && stretches.size() == 1) stretches.front().filled = sequence.context;
    for (const Stretch& stretch : stretches) {
      if (stretch.queries.end > sequence.own().begin) Mix(stretch);
    }
    if (layer_.attention != nullptr && layer_.attention->spec().lends) {
      workspace_.Lend(index_, layer_.attention->cache(), layer_.attention->Sizes(shape_));
    }
  }

  void Mix(const Stretch& stretch) {
    const LayerSpec& spec = shape_.config.layers[index_];
    const Sequence& sequence = workspace_.sequence();
    Block& mixer = *layer_.mixer;
    if (layer_.attention != nullptr) layer_.attention->Cover(stretch);
    if (sequence.branch && mixer.recurrent()) {
      mixer.Rewind();
    } else {
      mixer.Begin(workspace_);
    }
    if (spec.has_cache() && run_.on_cache) run_.on_cache(*layer_.attention);
    const TokenRange wanted = WantedTokens();
    TokenRange mixed{mixer.recurrent() ? 0 : wanted.begin, wanted.end};
    // So that the tiles, and with them the rounding, are the same however the span is cut.
    if (spec.has_cache() && spec.attention()->window > 0)
      mixed.begin -= mixed.begin % shape_.tiles.tokens;
    for (const TokenRange& tile :
         workspace_.Cut(mixed.Within(stretch.queries).Within(sequence.own()))) {
      if (branched_ && !sequence.branch && tile.begin == sequence.context) mixer.Mark();
      Step(tile, /*mixes=*/true, /*finishes=*/!mixes_first_ && tile.end > wanted.begin);
    }
  }

  void Finish(const TokenRange& tokens) {
    for (const TokenRange& batch : workspace_.Cut(tokens, shape_.batch())) {
      layer_.rest.front()->BeginBatch(batch);
      for (const TokenRange& tile : workspace_.Cut(batch))
        Step(tile, /*mixes=*/false, /*finishes=*/true);
    }
  }

  void Step(const TokenRange& tile, bool mixes, bool finishes) {
    const Matrix residual = workspace_.ReadResidual(tile);
    if (mixes) layer_.mixer->Add(tile, residual);
    if (finishes) {
      for (const auto& block : layer_.rest) block->Add(tile, residual);
    }
    workspace_.Watch(residual);
    workspace_.CommitResidual(tile, residual);
    done_ += static_cast<double>(tile.size()) /
             static_cast<double>(shape_.rows() * (mixes_first_ ? 2 : 1));
    run_.on_progress(index_ + done_);
  }

  Workspace& workspace_;
  const PassShape& shape_;
  const LayerRun& run_;
  int index_;
  const Layer& layer_;
  bool branched_;
  bool packed_;
  bool mixes_first_;  // The rest of the layer waits until the mixer is through.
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

void Embed(Workspace& workspace) {
  workspace.EnterAll();
  const float scale = workspace.config().embedding_scale;
  for (const TokenRange& tile : workspace.Cut(workspace.sequence().own())) {
    const Matrix residual = workspace.OpenResidual(tile);
    EmbedTile(workspace, Embeddings(workspace.model()), 0, tile, residual);
    if (scale != 1) workspace.backend().Convert(AsHeads(residual), scale, AsHeads(residual));
    workspace.Watch(residual);
    workspace.CommitResidual(tile, residual);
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

void FinishPass(Workspace& workspace, int first, int count, const Matrix& hidden) {
  WeightList weights(workspace.weights_arena(), workspace.config(), Type::kF32, "");
  const float* norm = weights.Norm(kFinalNorm, workspace.config().hidden);
  weights.Load(workspace);
  int64_t row = 0;
  for (int place = first; place < first + count; ++place) {
    workspace.Enter(place);
    for (const TokenRange& queries : workspace.sequence().scored_queries) {
      for (const TokenRange& tile : workspace.Cut(queries)) {
        workspace.backend().RmsNorm(AsHeads(workspace.ReadResidual(tile)), norm,
                                    workspace.config().norm_epsilon,
                                    AsHeads(hidden.Rows(row, tile.size())));
        row += tile.size();
      }
    }
  }
  workspace.Watch(hidden);
  workspace.ExpectFinite("the final norm");
}

}  // namespace kvlab
