#include "client/export/export.h"

#include <algorithm>

#include "client/output/experiment_json.h"
#include "client/output/phrases.h"
#include "client/report/output_file.h"
#include "common/experiment/eviction.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/job/fingerprint.h"
#include "common/job/scripts.h"
#include "engine/checkpoint/model_files.h"
#include "engine/exported/runnable.h"
#include "engine/fit/tables.h"
#include "engine/quant/stored_weights.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

// Returns the arm as it ran on the experiment's longest span.
Arm ArmAtLongestSpan(const Report& report, const std::string& name) {
  const Experiment& experiment = report.experiment;
  const Spans& spans = experiment.spans;
  return ResolveArm(experiment, *FindMatchedArm(experiment, name), report.dimensions.caches,
                    CountedSpan(spans, report.dimensions.longest_length - spans.scored));
}

// Returns the layer's shape, quantizers and eviction. AddFromModel() adds what needs the model's
// configuration or the fitted tables.
ExportedLayer SettingsOfLayer(const Arm& arm, const CacheShape& cache, const Dimensions& sizes) {
  ExportedLayer layer{.shape = cache,
                      .quantizers = {QuantizerAt(arm, Side::kKeys, cache.layer),
                                     QuantizerAt(arm, Side::kValues, cache.layer)}};
  if (IsEvictable(cache, sizes.caches, sizes.longest_length))
    layer.eviction = EvictionAt(arm, cache.layer);
  return layer;
}

std::unique_ptr<WeightSource> OpenSameModel(const Report& report, const fs::path& folder) {
  const PinnedModel& pinned = report.model.value();
  ModelSpec spec = pinned.spec;
  if (!folder.empty()) spec.source = fs::absolute(folder);
  std::shared_ptr<const Checkpoint> checkpoint;
  try {
    checkpoint = LocateModel(
                     spec, [](auto&&...) {}, ModelPart::kConfig)
                     .checkpoint;
  } catch (const Error& error) {
    if (!folder.empty() || error.kind() == ErrorKind::kBadInput) throw;
    Fail(error.kind(), "{}; --model FOLDER names a copy of the model", error.what());
  }
  if (!checkpoint->HasWeights()) {
    Refuse(
        "export reads a few of the model's weights, and {} has none; --model FOLDER names a "
        "copy of {}",
        checkpoint->path().string(), pinned.spec.source);
  }
  if (checkpoint->Fingerprint() != FilesPart(pinned.fingerprint)) {
    Refuse(
        "{} ran on another configuration, tokenizer or weights than those in {}; --model FOLDER "
        "names a copy of the files that it ran on",
        Title(report.summary), checkpoint->path().string());
  }
  return checkpoint->OpenWeights(Weights::kNative, spec.rope);
}

// Returns the tables of `arm`. Those of other arms are dropped as they arrive.
std::vector<Table> ReceiveTables(const Report& report, const Arm& arm, const TableStream& stream) {
  const auto has_tables = [&](const CacheShape& cache) {
    return !FittedUses({.arms = {arm}}, cache.layer).empty();
  };
  std::vector<Table> tables;
  if (std::ranges::none_of(report.dimensions.caches, has_tables)) return tables;
  stream([&, owner = TableOwner(arm)](const Table& table) {
    if (table.OwnedBy(owner)) tables.push_back(table);
  });
  if (tables.empty()) {
    Refuse("the tables of arm {} could not be fitted; `kvctl status {}` says why", Quoted(arm.name),
           report.summary.id);
  }
  return tables;
}

void AddFromModel(const Arm& arm, const ModelConfig& config, const std::vector<Table>& tables,
                  ExportedLayer& layer) {
  const int index = layer.shape.layer;
  layer.query_heads = config.attention(index).heads;
  for (int later = index + 1; later < config.layer_count(); ++later) {
    if (config.layers[later].reuses_kv() && config.attention(later).kv_source == index)
      layer.read_by.push_back(later);
  }
  const auto find = [&](Side side, bool high) {
    const CodecUse use = UseOf(arm, side, high, index);
    FittedCodec fitted = FindFitted(use, config, index, tables);
    if (use.codec.grid == kScaledFp8Grid) fitted.scales.resize(layer.shape.heads, 1);
    return fitted;
  };
  for (const Side side : {Side::kKeys, Side::kValues})
    layer.fitted[static_cast<int>(side)] = {find(side, false), find(side, true)};
}

// Keys on the "trellis" grid are fitted for a sequence length. Returns the shortest such length in
// any layer, or nothing if no keys use that grid.
std::optional<int64_t> FittedLength(const CacheFile& cache) {
  std::optional<int64_t> least;
  for (const ExportedLayer& layer : cache.layers) {
    for (const FittedCodec* keys : {&layer.fitted[0].low, &layer.fitted[0].high}) {
      if (keys->longest.empty()) continue;
      const float length = std::min<float>(keys->longest[0], kMaxSpanTokens);
      least = std::min(least.value_or(kMaxSpanTokens), static_cast<int64_t>(length));
    }
  }
  return least;
}

// Sets the most tokens that a sequence may have, and each layer's RoPE frequencies. LongRoPE has
// two sets of frequencies. The choice between them follows the length for which the keys were
// fitted, or else `measured`, the length of the experiment's longest span.
void SetLength(const ModelConfig& config, int64_t measured, CacheFile& cache) {
  const std::optional<int64_t> fitted = FittedLength(cache);
  cache.longest = fitted.value_or(std::min(config.max_positions, kMaxSpanTokens));
  for (ExportedLayer& layer : cache.layers) {
    if (layer.eviction && layer.shape.window > 0)
      cache.longest = std::min(cache.longest, layer.shape.window);
    const RopeSpec& rope = config.attention(layer.shape.layer).rope;
    const bool switches = !rope.long_frequencies.empty();
    const bool is_long = switches && fitted.value_or(measured) > rope.long_from;
    FittedQuantizer& keys = layer.fitted[0];
    keys.low.rope_frequencies = keys.high.rope_frequencies =
        is_long ? rope.long_frequencies : rope.frequencies;
    // With LongRoPE, the model switches to `long_frequencies` past `long_from` tokens. A cache that
    // quantizes keys before RoPE must undo RoPE, so if it holds the short frequencies, it must not
    // grow past that length.
    if (switches && !is_long && layer.quantizers[0].before_rope)
      cache.longest = std::min(cache.longest, rope.long_from);
  }
}

// Returns a few weights of each layer that has a cache. kvlab.Cache compares them with the loaded
// model's, since it has no model files from which to compute a fingerprint.
Json SignatureJson(WeightSource& model) {
  constexpr int kMostWeights = 64;
  const ModelConfig& config = model.config();
  Json signature = Json::array();
  for (const int layer : CacheLayers(config)) {
    const AttentionSpec& spec = config.attention(layer);
    StoredMatrix matrix = model.Tensor(fmt::format("layers.{}.self_attn.o_proj.weight", layer),
                                       config.hidden, spec.output_width());
    std::vector<float> room;
    if (matrix.decoder != nullptr) matrix = matrix.Rows(0, 1).WithData(room);
    std::vector<float> weights(std::min<int64_t>(matrix.cols, kMostWeights));
    for (int col = 0; col < std::ssize(weights); ++col) weights[col] = WeightAt(matrix, 0, col);
    signature.push_back({{"layer", layer}, {"o_proj", weights}});
  }
  return signature;
}

// Returns the arm's means over its finished spans, for each context length and recall depth.
Json MeasuredJson(const Report& report, const std::string& arm) {
  Json all = Json::array();
  for (const ContextReport& context : report.contexts) {
    const auto summary = std::ranges::find(context.arms, arm, &ArmSummary::arm);
    if (summary == context.arms.end() || !summary->figures || !summary->bits) continue;
    const std::optional<double>& recall = context.condition.recall;
    Json json{{"context", context.condition.context},
              {"recall", recall ? Json(*recall) : Json()},
              {"spans_done", summary->spans_done},
              {"bits", summary->bits->mean()},
              {"reading_bits", summary->bits->reading}};
    // A figure that does not apply is NaN, which is written as null.
    for (const Figure& figure : Figures()) json[figure.name] = *summary->figures.*figure.member;
    all.push_back(std::move(json));
  }
  return all;
}

}  // namespace

std::string WhyNotExportable(const Report& report, const std::string& arm) {
  return WhyNotRunnable(ArmAtLongestSpan(report, arm), report.dimensions.caches);
}

void CheckExportOutput(const fs::path& file) {
  CheckOutput(file);
  if (!fs::exists(file) || fs::is_empty(file) || IsCacheFile(file)) return;
  Refuse("{} is not an exported cache, so it is kept; name another file with -o", file.string());
}

Exported ExportArm(const Report& report, const std::string& arm, const TableStream& tables,
                   const fs::path& model_folder) {
  if (const std::string why = WhyNotExportable(report, arm); !why.empty())
    Refuse("arm {} cannot be exported: {}", Quoted(arm), why);
  const std::unique_ptr<WeightSource> weights = OpenSameModel(report, model_folder);
  const ModelConfig& config = weights->config();
  const Arm resolved = ArmAtLongestSpan(report, arm);

  CacheFile cache;
  std::vector<Table> own = ReceiveTables(report, resolved, tables);
  for (const CacheShape& shape : report.dimensions.caches) {
    cache.layers.push_back(SettingsOfLayer(resolved, shape, report.dimensions));
    AddFromModel(resolved, config, own, cache.layers.back());
    std::erase_if(own, [&](const Table& table) { return table.layer == shape.layer; });
  }
  SetLength(config, report.dimensions.longest_length, cache);

  Json model = ModelJson(report.model->spec);
  model.update({{"fingerprint", FilesPart(report.model->fingerprint)},
                {"family", config.family},
                {"layer_count", config.layer_count()},
                {"signature", SignatureJson(*weights)}});
  cache.description = Dump({{"version", kCacheFileVersion},
                            {"kvlab", KVLAB_VERSION},
                            {"experiment", report.experiment.name},
                            {"arm", arm},
                            {"model", std::move(model)},
                            {"figures", MeasuredJson(report, arm)}});
  Exported exported{EncodeCacheFile(cache), cache.longest};
  cache = {};  // The check below makes another copy of the tables.
  DecodeCacheFile(exported.contents, "the exported file");
  return exported;
}

}  // namespace kvlab
