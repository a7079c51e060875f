#include "worker/model/cache_coder.h"

#include <cmath>

namespace kvlab {

CoderScratch::CoderScratch(Arena& arena, const PassShape& shape)
    // One head's vectors are little work, so a device needs several tiles of them to be busy.
    : vectors(arena.TakeMatrix(Type::kF32, std::min(shape.length, 8 * shape.tiles.tokens),
                               shape.config.head_dim)),
      groups(arena.Take<GroupExtent>(shape.config.head_dim)),
      error_sums(arena.Take<double>(2)) {}

void CheckImplemented(const Quantizer& quantizer) {
  const Codec& codec = quantizer.codec;
  const auto refuse_if = [](bool used, const char* feature) {
    if (used) Refuse("this worker cannot run {} yet", feature);
  };
  refuse_if(codec.grid == kDictionaryGrid, "the dictionary grid");
  refuse_if(codec.basis == Basis::kOutput, "the output basis");
  refuse_if(codec.axis == Axis::kChannel, "the channel axis");
  refuse_if(codec.ledger != KeyGrouping::kNone, "a ledger");
  refuse_if(codec.gain_rule != GainRule::kFixed, "a fitted gain");
  refuse_if(quantizer.keep != Keep{}, "a keep rule");
}

double CodeCache(AttentionLayer& layer, Side side, const Quantizer& quantizer) {
  const Codec& codec = quantizer.codec;
  if (!codec.quantizes()) return 0;
  Backend& backend = layer.workspace().backend();
  const auto scratch =
      LayOut<CoderScratch>(layer.workspace().step_arena(), layer.workspace().shape());
  const Heads& cache = layer.cache().side(side);
  const std::vector<GroupExtent> groups = GroupLayout(codec, cache.dim);
  UploadAll(backend, groups, scratch.groups);
  const Coding coding{.grid = GridIndex(codec.grid),
                      .outliers = codec.outliers,
                      .groups = scratch.groups,
                      .group_count = static_cast<int>(groups.size())};
  backend.Zero(scratch.error_sums, 2 * sizeof(double));

  for (int head = 0; head < cache.heads; ++head) {
    for (const TokenRange& tile : Tiles({0, cache.tokens}, scratch.vectors.rows)) {
      const Matrix stored = cache.Head(head).Rows(tile.begin, tile.size());
      const Matrix x = scratch.vectors.Rows(0, tile.size());
      backend.Convert(AsHeads(stored), 1, AsHeads(x));
      if (codec.basis == Basis::kHadamard) backend.Hadamard(x);
      backend.CodeRows(coding, x);
      if (codec.basis == Basis::kHadamard) backend.Hadamard(x);
      if (codec.gain != 1) backend.Convert(AsHeads(x), static_cast<float>(codec.gain), AsHeads(x));
      backend.AddSquaredError(stored, x, scratch.error_sums);
      backend.Convert(AsHeads(x), 1, AsHeads(stored));
    }
  }
  const std::vector<double> sums = DownloadAll(backend, scratch.error_sums, 2);
  return sums[0] > 0 ? std::sqrt(sums[1] / sums[0]) : 0;
}

}  // namespace kvlab
