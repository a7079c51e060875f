#include "engine/probes/survey.h"

#include "common/job/scripts.h"
#include "engine/fit/arm_format.h"

namespace kvlab {
namespace {

// Quantizers often compress tokens in blocks of 128, so their error varies with a query's place in
// the block. This many consecutive queries cover every place.
constexpr int64_t kSurveyedQueries = 128;

struct SurveyBuffers {
  SurveyBuffers(Arena& arena, const AttentionShape& shape, const std::vector<Arm>& arms)
      : cache(arena.Lend(LayerCache::BytesToHold(shape))),
        exact(arena.TakeMatrix(shape.type, kSurveyedQueries, shape.hidden)),
        tried(arena.TakeMatrix(shape.type, kSurveyedQueries, shape.hidden)),
        sums(arena.Take<double>(2)) {
    int64_t most = 0;
    for (const Arm& arm : arms) most = std::max(most, ArmCacheBytes(shape, arm, shape.layer));
    compression = arena.Lend(most);
  }

  Arena cache;   // Holds a copy of the layer's cache, which each arm compresses in turn.
  Matrix exact;  // [kSurveyedQueries, hidden]
  Matrix tried;
  double* sums;
  Arena compression;
};

// Attends over `cache` with up to kSurveyedQueries queries from the middle of the scored tokens.
// Returns those tokens' residual stream after the attention, stored in `room`.
Matrix SurveyedRows(const LayerView& layer, const CacheView& cache, const Matrix& room) {
  const Sequence& sequence = layer.sequence;
  const int64_t count = std::min(kSurveyedQueries, sequence.length - sequence.context);
  const int64_t first = (sequence.context + sequence.length - count) / 2;
  for (const TokenRange& tile : Tiles({first, first + count}, layer.shape().tile))
    layer.attend(cache, tile, room.Rows(tile.begin - first, tile.size()));
  return room.Rows(0, count);
}

}  // namespace

int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms) {
  return arms.empty() ? 0 : BytesOf<SurveyBuffers>(shape, arms);
}

std::vector<ProbeFigure> SurveyLayer(const LayerView& layer, const ProbeJob& job,
                                     JobScripts& scripts) {
  if (job.arms.empty()) return {};
  Backend& backend = layer.backend();
  const auto buffers = LayOut<SurveyBuffers>(layer.scratch, layer.shape(), job.arms);
  const Matrix exact = SurveyedRows(layer, layer.cache, buffers.exact);
  std::vector<ProbeFigure> figures;
  for (const Arm& arm : job.arms) {
    LayerCache trial(layer.device(), buffers.cache, layer.shape());
    trial.Append({layer.cache.part(Side::kKeys).vectors, layer.cache.part(Side::kValues).vectors});
    trial.Compress(FormatOf(arm, job.tables, scripts, layer), layer.projections,
                   buffers.compression);
    backend.Zero(buffers.sums, 2 * sizeof(double));
    backend.AddSquaredError(exact, SurveyedRows(layer, trial, buffers.tried), buffers.sums);
    const std::vector<double> sums = DownloadAll(backend, buffers.sums, 2);
    if (!std::isfinite(sums[1]))
      FailNonFinite(fmt::format("layer {} under {}", layer.index(), arm.name));
    const auto add = [&](const char* figure, double value) {
      figures.push_back({arm.name, layer.index(), figure, value});
    };
    add(kSurveyError, SquaredError{sums[0], sums[1]}.Relative());
    if (Scripted(arm)) {
      add(kSurveyKeyBits, trial.part(Side::kKeys).holding.ReadingBits());
      add(kSurveyValueBits, trial.part(Side::kValues).holding.ReadingBits());
      add(kSurveyLooksAhead, scripts.looks_ahead() ? 1 : 0);
    }
    layer.device().keep_alive();
  }
  return figures;
}

}  // namespace kvlab
