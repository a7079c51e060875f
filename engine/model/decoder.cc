#include "engine/model/decoder.h"

#include <utility>

#include "engine/model/layer.h"
#include "engine/model/output_head.h"
#include "engine/pass/embeddings.h"

namespace kvlab {
namespace {

constexpr const char* kFinalNorm = "norm";

Layer StageLayer(Workspace& workspace, int index) {
  Layer layer(workspace.config(), index, workspace.shape().type(), workspace.weights_arena());
  layer.weights.Stage(workspace);
  // A GPU has its own copy of the weights by now, so release the host's mapped pages. Doing it here
  // overlaps with the previous layer's work, whereas the GPU would sit idle if it were done later.
  if (workspace.shape().backend.discrete) workspace.model().ReleasePages();
  return layer;
}

// Runs one layer on all the sequences of a pass.
class LayerTurn {
 public:
  LayerTurn(Workspace& workspace, const LayerRun& run, int index, const Layer& layer)
      : workspace_(workspace), shape_(workspace.shape()), run_(run), index_(index), layer_(layer) {
    const std::vector<Sequence>& sequences = workspace.sequences();
    if (sequences.size() > 1 && !sequences.back().branch) {
      deferred_.emplace_back(workspace.AllSamples(), workspace.AllSamples().own());
    } else if (shape_.config.layers[index].experts) {
      for (const Sequence& sequence : sequences) {
        if (const TokenRange tokens = WantedTokens(sequence); tokens.size() > 0)
          deferred_.emplace_back(sequence, tokens);
      }
    }
  }

  void Run() {
    layer_.weights.Load(workspace_);
    workspace_.model().ReleasePages();
    std::vector<Sequence> order = workspace_.sequences();
    // Branches are further arms that share the first sequence's context. They attend first because
    // they read the context's residual rows, which the first sequence overwrites with its output.
    if (layer_.attention != nullptr) std::ranges::stable_partition(order, &Sequence::branch);
    int64_t cached = 0;
    for (const Sequence& sequence : order) {
      for (const auto& block : layer_.blocks) block->Begin(workspace_, sequence);
      if (layer_.attention != nullptr) {
        Attend(sequence, std::exchange(cached, sequence.branch ? sequence.context : 0));
      } else {
        Mix(sequence, {0, WantedTokens(sequence).end});
      }
    }
    if (!deferred_.empty()) FeedForward();
  }

 private:
  using Blocks = std::span<const std::unique_ptr<Block>>;

  TokenRange WantedTokens(const Sequence& sequence) const {
    if (run_.wanted == Wanted::kAll || index_ < FirstLayerOfWanted(shape_.config, run_.end))
      return sequence.own();
    if (run_.wanted == Wanted::kNone) return {};
    return sequence.own().Within({sequence.context - 1, sequence.length - 1});
  }

  // Runs attention for one sequence. Its first `cached` tokens are the same as those of the
  // previous sequence, so their keys and values can be reused.
  void Attend(const Sequence& sequence, int64_t cached) {
    AttentionLayer& attention = *layer_.attention;
    const AttentionSpec& spec = shape_.config.attention(index_);
    TokenRange queries = WantedTokens(sequence);
    // Tokens run in fixed batches (tiles). Start at a tile's boundary, so that the batches, and
    // hence the rounding errors, are the same whether or not Stretches() splits the span.
    if (!spec.kv_source && spec.window > 0) queries.begin -= queries.begin % shape_.tiles.tokens;
    const std::vector<Stretch> stretches = shape_.Stretches(index_, sequence);
    for (const Stretch& stretch : stretches) {
      if (stretch.queries.end <= sequence.own().begin) continue;
      attention.Fill(stretch, cached);
      if (!spec.kv_source) {
        const LayerView view = attention.View();
        if (run_.on_cache) run_.on_cache(view);
        if (run_.format) attention.Compress(run_.format(view));
        if (run_.on_compressed) run_.on_compressed(view);
      } else if (run_.on_shared) {
        run_.on_shared(attention.View());
      }
      Mix(sequence, queries.Within(stretch.queries));
    }
    if (spec.shares_kv)
      workspace_.Share(sequence, attention.cache(), attention.SizesFor(shape_, sequence));
  }

  // Runs the layer's first block (attention or DeltaNet) on `tokens`. Those whose output is needed
  // also go through the remaining blocks, unless `deferred_` postpones that until FeedForward().
  void Mix(const Sequence& sequence, const TokenRange& tokens) {
    const Blocks blocks = layer_.blocks;
    const int64_t first_wanted = WantedTokens(sequence).begin;
    for (const TokenRange& tile : sequence.Cut(tokens.Within(sequence.own()), shape_.tiles.tokens))
      Step(sequence, tile, deferred_.empty() && tile.end > first_wanted ? blocks : blocks.first(1));
  }

  // Runs the layer's remaining blocks on the tokens in `deferred_`. A batch may have rows of
  // several sequences, so that they need not each load the layer's experts.
  void FeedForward() {
    const Blocks blocks = Blocks(layer_.blocks).subspan(1);
    const auto rows_of = [](const auto& entry) { return entry.first.RowsOf(entry.second); };
    for (const TokenRange& batch :
         Tiles({rows_of(deferred_.front()).begin, rows_of(deferred_.back()).end},
               shape_.batch(workspace_.sequences().back().branch))) {
      for (const auto& block : blocks) block->BeginBatch(workspace_, batch);
      for (const auto& [sequence, tokens] : deferred_) {
        for (const auto& block : blocks) block->Begin(workspace_, sequence);
        const int64_t shift = sequence.RowsOf(tokens).begin - tokens.begin;
        for (const TokenRange& tile : sequence.Cut(
                 tokens.Within({batch.begin - shift, batch.end - shift}), shape_.tiles.tokens))
          Step(sequence, tile, blocks);
      }
    }
  }

  void Step(const Sequence& sequence, const TokenRange& tile, Blocks blocks) {
    const Matrix residual = workspace_.ReadResidual(sequence.RowsOf(tile));
    for (const auto& block : blocks) block->Add(tile, residual);
    workspace_.Watch(residual);
    workspace_.residual().Commit(sequence.RowsOf(tile), residual);
    done_ += static_cast<double>(tile.size()) /
             static_cast<double>(shape_.rows() * (deferred_.empty() ? 1 : 2));
    run_.on_progress(index_ + done_);
  }

  Workspace& workspace_;
  const PassShape& shape_;
  const LayerRun& run_;
  int index_;
  const Layer& layer_;
  // Tokens whose feed-forward blocks are postponed until attention or DeltaNet has run on every
  // sequence. Short samples can then share matrix products, and experts can get large batches.
  std::vector<std::pair<Sequence, TokenRange>> deferred_;
  double done_ = 0;
};

}  // namespace

WeightTally CheckTensors(WeightSource& model) {
  const ModelConfig& config = model.config();
  WeightTally tally;
  tally.AddMatrix(Embeddings(model));
  for (int index = 0; index < config.layer_count(); ++index) {
    const Layer layer(config, index);
    layer.weights.Check(model, tally);
    for (const auto& block : layer.blocks) block->CheckUnlisted(model, tally);
    model.ReleasePages();  // Checking some encodings reads their small tensors into memory.
  }
  WeightList last({}, config, Type::kF32, "");
  last.Norm(kFinalNorm, config.hidden);
  last.Check(model, tally);
  if (!config.tied_head) tally.AddMatrix(OutputHead(model));
  return tally;
}

void Embed(Workspace& workspace) {
  const Sequence all = workspace.AllSamples();
  const float scale = workspace.config().embedding_scale;
  for (const TokenRange& tile : Tiles(all.own(), workspace.shape().tiles.tokens)) {
    const Matrix residual = workspace.OpenResidual(tile);
    EmbedTile(workspace, Embeddings(workspace.model()), 0, workspace.Ids(all, tile), residual);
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
    // Start uploading the next layer before ExpectFinite() waits for the device, so that the upload
    // overlaps with this layer's computation.
    if (layer + 1 < run.end) staged = StageLayer(workspace, layer + 1);
    workspace.ExpectFinite(fmt::format("layer {}", layer));
  }
}

void FinishPass(Workspace& workspace, int first, int count, const Matrix& hidden) {
  WeightList weights(workspace.weights_arena(), workspace.config(), Type::kF32, "");
  const float* norm = weights.Norm(kFinalNorm, workspace.config().hidden);
  weights.Stage(workspace);
  weights.Load(workspace);
  int64_t row = 0;
  for (const Sequence& sequence : std::span(workspace.sequences()).subspan(first, count)) {
    for (const TokenRange& queries : sequence.scored_queries) {
      for (const TokenRange& tile : sequence.Cut(queries, workspace.shape().tiles.tokens)) {
        workspace.backend().RmsNorm(AsHeads(workspace.ReadResidual(sequence.RowsOf(tile))), norm,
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
