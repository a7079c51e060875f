#include "server/store/upgrade.h"

#include <spdlog/spdlog.h>

#include <map>
#include <tuple>

#include "common/base/spelling.h"
#include "common/experiment/layers.h"
#include "common/experiment/match_bits.h"
#include "common/wire/encoding.h"
#include "kvlab/v1/job.pb.h"
#include "server/store/job_rows.h"
#include "server/store/shared_rows.h"

namespace kvlab {
namespace {

// `match_bits` gives an arm the longest window of recent tokens with which it takes no more bits
// than another arm. Release 0.1.0 counted the bits at a span's last token, whereas this release
// counts them where they peak. If the two rules give different windows, this replaces `match_bits`
// with the window that 0.1.0 chose for the first context length.
void PinMatchedWindow(const Experiment& experiment, Prepared& prepared, Arm& arm, Side side) {
  Quantizer& own = side == Side::kKeys ? arm.keys : arm.values;
  if (own.keep.match_bits.empty()) return;
  const Quantizer& target = FindMatchedArm(experiment, own.keep.match_bits)->side(side);
  std::vector<int64_t> windows;
  bool differs = false;
  for (const int64_t context : experiment.spans.contexts) {
    const SpanSize span = CountedSpan(experiment.spans, context);
    const auto then = LargestRecent(own, target, side, prepared.caches, {span.length, span.length});
    differs = differs || then != LargestRecent(own, target, side, prepared.caches, span);
    windows.push_back(then.value_or(0));
  }
  if (!differs) return;
  own.keep.recent = windows.front();
  own.keep.match_bits.clear();
  prepared.warnings.push_back(fmt::format(
      "in release 0.1.0, match_bits gave the {} of {} a window of {} at context {}", SideName(side),
      arm.name, fmt::join(windows, ", "), fmt::join(experiment.spans.contexts, ", ")));
}

void NoteCountAtLastQuery(Experiment& experiment, Prepared& prepared) {
  std::set<std::string> with_blocks;
  for (Arm& arm : experiment.arms) {
    for (const Side side : {Side::kKeys, Side::kValues}) {
      PinMatchedWindow(experiment, prepared, arm, side);
      for (const Quantizer* quantizer : QuantizersOf(arm, side)) {
        if (quantizer->keep.block > 1) with_blocks.insert(arm.name);
      }
    }
  }
  if (with_blocks.empty()) return;
  prepared.warnings.push_back(
      fmt::format("release 0.1.0 counted the bits of {} at the last query only, and their peak may "
                  "be higher; run them again",
                  FewNames({with_blocks.begin(), with_blocks.end()})));
}

// Fills in `reading_bits` where old results lack it, with an upper bound from the arm's settings.
void InferReadingBits(Database& db, int64_t id, const Experiment& experiment,
                      const Prepared& prepared) {
  std::map<std::tuple<std::string, int64_t, int64_t>, std::optional<Bits>> known;
  for (const Job& job : SelectJobs(
           db, "JOIN arm_results ON job_id = jobs.id WHERE experiment_id = ? AND reading_bits = 0",
           id)) {
    const auto arm = std::ranges::find(experiment.arms, job.key.arm, &Arm::name);
    if (arm == experiment.arms.end()) continue;
    const Sample& sample = FindSample(prepared.samples, job.key.sample);
    const SpanSize span{sample.context(), sample.length()};
    const auto [entry, is_new] = known.try_emplace({arm->name, span.context, span.length});
    std::optional<Bits>& most = entry->second;
    if (is_new)
      most = ExpectedArmBits(ResolveArm(experiment, *arm, prepared.caches, span), prepared.caches,
                             span);
    // There is no upper bound for an arm that quantizes with a Python script. If such an arm also
    // evicts, its reading bits are taken to be those of an uncompressed cache. Otherwise the query
    // below uses the sizes that were measured.
    if (!most && Evicts(*arm))
      most = {.reading = kUnquantizedBits, .reading_values = kUnquantizedBits};
    db.Run(
        "UPDATE arm_results SET reading_bits = iif(?1, ?2, (key_bits + value_bits) / 2),"
        "  reading_value_bits = iif(?1, ?3, value_bits) WHERE job_id = ?4",
        most.has_value(), most.value_or(Bits{}).reading, most.value_or(Bits{}).reading_values,
        job.id);
  }
}

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void Upgrade(Database& db, int64_t id) {
  const auto stored = [&](std::string_view what) {
    return db.Value<std::string>(fmt::format("SELECT {} WHERE experiment_id = ?", what), id)
        .value();
  };
  Experiment experiment = DecodeExperiment(stored("experiment FROM definitions"));
  InsertReferences(db, id, experiment);
  std::optional<Prepared> prepared = SelectPreparation(db, id);
  if (!prepared) return;
  v1::Prepared old;
  old.ParseFromString(stored("prepared FROM preparations"));
  if (prepared->samples.empty()) prepared->samples = CutSamples(experiment.spans);
  if (prepared->caches.empty()) {
    prepared->caches = UniformCaches({old.cache_layers().begin(), old.cache_layers().end()},
                                     old.kv_heads(), old.head_dim());
  }
  if (!old.peak_bits()) {
    NoteCountAtLastQuery(experiment, *prepared);
    db.Run("UPDATE definitions SET experiment = ? WHERE experiment_id = ?",
           Blob(Encode(experiment)), id);
  }
  InferReadingBits(db, id, experiment, *prepared);
  db.Run("DELETE FROM chunk_uses WHERE experiment_id = ?", id);
  db.Run("DELETE FROM preparations WHERE experiment_id = ?", id);
  InsertPreparation(db, id, std::move(*prepared));
}
#pragma GCC diagnostic pop

}  // namespace

void UpgradeStoredRows(Database& db) {
  for (const int64_t id :
       db.Column<std::vector<int64_t>>("SELECT id FROM experiments ORDER BY id")) {
    try {
      Upgrade(db, id);
    } catch (const Error& error) {
      // One damaged experiment must not stop the others from being upgraded.
      spdlog::warn("experiment {} is left as it was: {}", id, error.what());
    }
  }
}

}  // namespace kvlab
