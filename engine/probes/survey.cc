#include "engine/probes/survey.h"

#include <map>
#include <tuple>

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

// Returns up to kSurveyedQueries positions from the middle of the scored tokens.
TokenRange SurveyedQueries(const Sequence& sequence) {
  const int64_t count = std::min(kSurveyedQueries, sequence.length - sequence.context);
  const int64_t first = (sequence.context + sequence.length - count) / 2;
  return {first, first + count};
}

// Attends over `cache` with the surveyed queries. Returns those tokens' residual stream after the
// attention, stored in `room`.
Heads SurveyedRows(const LayerView& layer, const CacheView& cache, const Matrix& room) {
  const TokenRange queries = SurveyedQueries(layer.sequence);
  for (const TokenRange& tile : Tiles(queries, layer.shape().tile))
    layer.attend(cache, tile, room.Rows(tile.begin - queries.begin, tile.size()));
  return AsHeads(room.Rows(0, queries.size()));
}

// Returns the tokens that `arm` must compress. If the layer has a sliding window and the arm can
// compress blocks of tokens separately, those are just the blocks that the surveyed queries can
// see. Otherwise they are all the tokens.
TokenRange SurveyedTokens(const LayerView& layer, const Arm& arm) {
  const TokenRange all{0, layer.shape().length};
  const int64_t block = CodedTogether(arm, layer.index());
  if (layer.shape().window == 0 || block == 0) return all;
  const TokenRange queries = SurveyedQueries(layer.sequence);
  return all.Within({Reach(layer.shape().window, queries.begin).begin / block * block,
                     (queries.end + block - 1) / block * block});
}

// An arm with `keep.attended` keeps precise the values of the tokens that receive the most
// attention. This class saves each token's sum of attention so that such arms can share the sums,
// which cost as much to compute as the layer's attention.
class Rankings {
 public:
  // Returns the vector to use as `format.received`, or null if the format cannot share one.
  std::vector<double>* For(const CacheFormat& format) {
    const Quantizer& keys = format.quantizers[static_cast<size_t>(Side::kKeys)];
    const Keep& keep = format.quantizers[static_cast<size_t>(Side::kValues)].keep;
    if (keep.attended == 0 || keys != Quantizer{}) return nullptr;
    return &received_[{keep.ranking, keep.recent, keep.block}];
  }

 private:
  std::map<std::tuple<Ranking, int64_t, int64_t>, std::vector<double>> received_;
};

}  // namespace

int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms) {
  return arms.empty() ? 0 : BytesOf<SurveyBuffers>(shape, arms);
}

std::vector<ProbeFigure> SurveyLayer(const LayerView& layer, const ProbeJob& job,
                                     JobScripts& scripts) {
  if (job.arms.empty()) return {};
  Backend& backend = layer.backend();
  const auto buffers = LayOut<SurveyBuffers>(layer.scratch, layer.shape(), job.arms);
  const Heads exact = SurveyedRows(layer, layer.cache, buffers.exact);
  std::vector<ProbeFigure> figures;
  Rankings rankings;
  for (const Arm& arm : job.arms) {
    const TokenRange tokens = SurveyedTokens(layer, arm);
    AttentionShape shape = layer.shape();
    shape.length = tokens.size();
    LayerCache trial(layer.device(), buffers.cache, shape, tokens.begin);
    const auto held = [&](Side side) {
      return layer.cache.part(side).vectors.Tokens(tokens.begin, tokens.size());
    };
    trial.Append({held(Side::kKeys), held(Side::kValues)});
    CacheFormat format = FormatOf(arm, job.tables, scripts, layer);
    format.received = rankings.For(format);
    // A survey does not report the quantization error of the keys and values themselves, so
    // `counted_from` leaves every token out of that measurement.
    trial.Compress(format, layer.projections, buffers.compression, /*counted_from=*/tokens.end);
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
