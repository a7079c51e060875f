#include "engine/probes/survey.h"

#include <map>
#include <tuple>

#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/job/scripts.h"
#include "engine/fit/arm_format.h"
#include "engine/probes/attention_errors.h"

namespace kvlab {
namespace {

// Quantizers often compress tokens in blocks of 128, so their error varies with a query's place in
// the block. This many consecutive queries cover every place.
constexpr int64_t kSurveyedQueries = 128;

struct SurveyBuffers {
  SurveyBuffers(Arena& arena, const AttentionShape& shape, const std::vector<Arm>& arms)
      : errors(arena, shape, kSurveyedQueries, std::ssize(arms)) {
    int64_t most = 0;
    for (const Arm& arm : arms)
      most = std::max(most, ArmCacheBytes(shape, arm, shape.layer, /*borrowed=*/true));
    compression = arena.Lend(most);
  }

  AttentionErrors errors;
  Arena compression;  // Each arm uses it in turn.
};

// Returns up to kSurveyedQueries positions from the middle of the scored tokens.
TokenRange SurveyedQueries(const Sequence& sequence) {
  const int64_t count = std::min(kSurveyedQueries, sequence.length - sequence.context);
  const int64_t first = (sequence.context + sequence.length - count) / 2;
  return {first, first + count};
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

// Whether LayerCache::KeepInstead() can turn `earlier`'s cache into `later`'s. The arms must differ
// only in the length of their windows and in their sinks, of which `later` must not have fewer.
bool SharesCodes(const Arm& earlier, const Arm& later, const ProbeJob& job, int layer) {
  for (const Arm* arm : {&earlier, &later}) {
    if (Scripted(*arm) || EvictionAt(*arm, layer)) return false;
  }
  for (const Side side : {Side::kKeys, Side::kValues}) {
    Quantizer first = QuantizerAt(earlier, side, layer);
    const Quantizer& second = QuantizerAt(later, side, layer);
    if (first.keep.active() != second.keep.active() || first.keep.attended > 0 ||
        first.keep.sinks > second.keep.sinks)
      return false;
    first.keep.recent = second.keep.recent;
    first.keep.sinks = second.keep.sinks;
    if (first != second) return false;
  }
  const std::string first_owner = TableOwner(earlier);
  const std::string second_owner = TableOwner(later);
  return std::ranges::all_of(job.tables, [&](const Table& table) {
    return table.layer != layer || table.OwnedBy(first_owner) == table.OwnedBy(second_owner);
  });
}

// Sorts the job's arms into lists in which each arm SharesCodes() with the one before it.
// Quantizing is most of a survey's work, and is needed only once for each list.
std::vector<std::vector<const Arm*>> ArmsByCodes(const ProbeJob& job, int layer) {
  std::vector<const Arm*> arms;
  arms.reserve(job.arms.size());
  for (const Arm& arm : job.arms) arms.push_back(&arm);
  std::ranges::stable_sort(arms, {}, [&](const Arm* arm) {
    return QuantizerAt(*arm, Side::kKeys, layer).keep.sinks +
           QuantizerAt(*arm, Side::kValues, layer).keep.sinks;
  });
  std::vector<std::vector<const Arm*>> lists;
  for (const Arm* arm : arms) {
    const auto found = std::ranges::find_if(
        lists, [&](const auto& list) { return SharesCodes(*list.back(), *arm, job, layer); });
    (found != lists.end() ? *found : lists.emplace_back()).push_back(arm);
  }
  return lists;
}

}  // namespace

int64_t SurveyBytes(const AttentionShape& shape, const std::vector<Arm>& arms) {
  return arms.empty() ? 0 : BytesOf<SurveyBuffers>(shape, arms);
}

std::vector<ProbeFigure> SurveyLayer(const LayerView& layer, const ProbeJob& job,
                                     JobScripts& scripts) {
  if (job.arms.empty()) return {};
  auto buffers = LayOut<SurveyBuffers>(layer.scratch, layer.shape(), job.arms);
  buffers.errors.Begin(layer, SurveyedQueries(layer.sequence));
  std::vector<const Arm*> tried;
  std::map<const Arm*, std::vector<ProbeFigure>> reports;
  const auto report = [&](const Arm* arm, const char* figure, double value) {
    reports[arm].push_back({arm->name, layer.index(), figure, value});
  };
  Rankings rankings;
  for (const std::vector<const Arm*>& arms : ArmsByCodes(job, layer.index())) {
    const TokenRange tokens = SurveyedTokens(layer, *arms.front());
    LayerCache trial(layer.cache, tokens);
    for (const Arm* arm : arms) {
      CacheFormat format = FormatOf(*arm, job.tables, scripts, layer);
      format.received = rankings.For(format);
      if (arm == arms.front()) {
        // A survey does not report the quantization error of the keys and values themselves, so
        // `counted_from` leaves every token out of that measurement.
        trial.Compress(format, layer.projections, buffers.compression, /*counted_from=*/tokens.end);
      } else {
        trial.KeepInstead(format, layer.projections, buffers.compression);
      }
      buffers.errors.Add(trial);
      tried.push_back(arm);
      if (Scripted(*arm)) {
        report(arm, kSurveyKeyBits, trial.part(Side::kKeys).holding.ReadingBits());
        report(arm, kSurveyValueBits, trial.part(Side::kValues).holding.ReadingBits());
        report(arm, kSurveyLooksAhead, scripts.looks_ahead() ? 1 : 0);
      }
      layer.device().keep_alive();
    }
  }
  const std::vector<SquaredError> errors = buffers.errors.Finish();
  for (size_t i = 0; i < tried.size(); ++i) {
    if (!std::isfinite(errors[i].miss))
      FailNonFinite(fmt::format("layer {} under {}", layer.index(), tried[i]->name));
    report(tried[i], kSurveyError, errors[i].Relative());
  }
  std::vector<ProbeFigure> figures;
  for (const Arm& arm : job.arms) std::ranges::move(reports[&arm], std::back_inserter(figures));
  return figures;
}

}  // namespace kvlab
