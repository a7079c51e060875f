#include "engine/pass/workspace.h"

namespace kvlab {

PassBuffers::PassBuffers(Arena& arena, const PassShape& shape)
    : normed(arena.TakeMatrix(shape.type(), shape.tiles.tokens, shape.config.hidden)),
      spare_rows(arena.TakeMatrix(shape.type(), shape.tiles.spill ? shape.tiles.tokens : 0,
                                  shape.config.hidden)),
      non_finite(arena.Take<int32_t>(1)) {}

Workspace::Workspace(Backend& backend, WeightSource& model, const PassShape& shape,
                     const ArenaSizes& sizes, std::function<void()> keep_alive)
    : backend_(backend),
      model_(model),
      shape_(shape),
      sizes_(sizes),
      keep_alive_(std::move(keep_alive)),
      residual_(backend, shape.rows(), shape.config.hidden, shape.tiles.rows_place()),
      weights_(backend.Allocate(sizes.weights, Place::kDevice)),
      staging_(backend.Allocate(sizes.staging, Place::kDevice)),
      layer_(backend.Allocate(sizes.layer, Place::kDevice)),
      step_(backend.Allocate(sizes.step, Place::kDevice)),
      job_(backend.Allocate(sizes.job, Place::kDevice)),
      fixed_(backend.Allocate(BytesOf<PassBuffers>(shape), Place::kDevice)),
      buffers_(LayOut<PassBuffers>({fixed_.get(), BytesOf<PassBuffers>(shape)}, shape)) {
  backend.Zero(buffers_.non_finite, sizeof(int32_t));
}

void Workspace::BeginPass(std::span<const int32_t> tokens, bool evicts) {
  tokens_ = tokens;
  lent_ = {};
  lent_caches_.clear();
  sequences_ = shape_.sequences;
  if (evicts) return;
  std::erase_if(sequences_, [](const Sequence& sequence) { return sequence.branch; });
  for (Sequence& sequence : sequences_) sequence.evicts = false;
}

void Workspace::Enter(int place) {
  place_ = place;
  sequence_ = sequences_[place];
  shape_.length = sequence_.length;
  shape_.scored = sequence_.length - sequence_.context;
}

void Workspace::EnterAll() { sequence_ = {.length = std::ssize(tokens_)}; }

std::vector<TokenRange> Workspace::Cut(const TokenRange& tokens, int64_t size) const {
  const int64_t edge = sequence_.evicts ? sequence_.context : 0;
  std::vector<TokenRange> tiles = Tiles(tokens.Within({0, edge}), size);
  for (const TokenRange& tile : Tiles(tokens.Within({edge, tokens.end}), size))
    tiles.push_back(tile);
  return tiles;
}

void Workspace::Lend(int layer, const LayerCache& cache, const ArenaSizes& used) {
  lent_caches_[{layer, place_}] = cache;
  lent_.layer += used.layer;
  lent_.job += used.job;
}

Matrix Workspace::Normalize(const Matrix& x, const float* weight) {
  const Matrix normed = NormedRoom(x.rows);
  backend_.RmsNorm(AsHeads(x), weight, config().norm_epsilon, AsHeads(normed));
  return normed;
}

void Workspace::ExpectFinite(std::string_view where) {
  if (DownloadAll(backend_, buffers_.non_finite, 1)[0] != 0) FailNonFinite(where);
}

void FailNonFinite(std::string_view where) { Refuse("NaN or infinity in {}", where); }

}  // namespace kvlab
