#include "engine/fit/fitter.h"

#include <algorithm>

#include "common/experiment/attachments.h"
#include "common/experiment/checks.h"
#include "common/job/scripts.h"
#include "engine/fit/calibration.h"

namespace kvlab {
namespace {

// The arrays ("tables") fitted for one quantizer. Arms that use it in the same way share them.
struct SharedFit {
  CodecUse use;  // `use.owner` is empty, so that different arms' uses compare equal.
  int scope = 0;
  std::vector<Table> tables;
  std::optional<Failure> failure;
  // The index of the first of these tables in Fits::tables, once they are stored there. It is set
  // only for the trellis grid, for which arms share one stored copy.
  std::optional<size_t> stored_at;
};

// Resets the settings that do not affect what is fitted for the trellis grid, such as `bits`.
void ForgetCoding(Codec& codec) {
  codec = {.grid = codec.grid,
           .basis = codec.basis,
           .tables = codec.tables,
           .means = codec.means,
           .longest = codec.longest};
}

// Fails if the keys' transform was fitted for spans shorter than `length`. The transform depends on
// the span's length, because it is fitted to statistics that are averaged over RoPE's rotations at
// all of the span's positions.
void CheckLongest(const CodecUse& use, const std::vector<Table>& tables, int64_t length) {
  const auto found = std::ranges::find(tables, TablePrefix(use) + "longest", &Table::name);
  if (!use.codec.packed() || found == tables.end() ||
      found->values.at(0) >= static_cast<float>(length))
    return;
  Refuse("the keys' transform is fitted for {} tokens, and does not hold for a span of {}; {}",
         found->values[0], length,
         use.codec.tables.empty() ? "raise `longest`, or leave it out"
                                  : "leave `tables` out to fit it again");
}

}  // namespace

bool Calibrates(const Experiment& experiment, const ModelConfig& config) {
  return std::ranges::any_of(CacheLayers(config), [&](int layer) {
    return std::ranges::any_of(FittedUses(experiment, layer), [&](const CodecUse& use) {
      return NeedsCalibration(use.codec) || FitsByScript(use.codec, experiment);
    });
  });
}

int64_t FitterBytes(const AttentionShape& shape, const Experiment& experiment, int layer) {
  int64_t most = 0;
  for (const CodecUse& use : FittedUses(experiment, layer)) {
    Arena keys;
    if (use.before_rope) shape.TakePart(keys, shape.width(Side::kKeys));
    most = std::max(most,
                    keys.used() + (NeedsCalibration(use.codec) ? CalibrationBytes(shape, use) : 0));
  }
  return most;
}

Fitter::Fitter(WeightSource& model, const PrepareJob& job, const Moments& moments, int64_t longest,
               std::string python, JobMonitor& monitor)
    : model_(model),
      experiment_(job.experiment),
      moments_(moments),
      longest_(longest),
      last_resort_(job.last_resort),
      monitor_(monitor),
      python_(std::move(python)) {}

const Arm* Fitter::ArmOf(const std::string& owner) const {
  const auto owns = [&](const Arm& arm) { return TableOwner(arm) == owner; };
  const auto found = std::ranges::find_if(experiment_.arms, owns);
  return found == experiment_.arms.end() ? nullptr : &*found;
}

int Fitter::ScopeOf(const CodecUse& use) {
  const auto [known, is_new] =
      scope_of_.try_emplace({use.owner, use.codec.script, use.codec.options});
  if (!is_new) return known->second;
  const Arm& arm = *ArmOf(use.owner);
  FitCalls calls;
  for (const int layer : CacheLayers(model_.config())) {
    for (const Side side : {Side::kKeys, Side::kValues}) {
      for (const bool high : {false, true}) {
        CodecUse call = UseOf(arm, side, high, layer);
        call.owner.clear();
        const Codec& codec = call.codec;
        if (codec.script != use.codec.script || codec.options != use.codec.options) continue;
        if (codec.tables.empty()) calls.emplace_back(layer, call);
      }
    }
  }
  auto scope = std::ranges::find(scopes_, calls);
  if (scope == scopes_.end()) scope = scopes_.insert(scope, std::move(calls));
  known->second = static_cast<int>(scope - scopes_.begin());
  return known->second;
}

void Fitter::FitLayer(int layer, const LayerView* seen) {
  output_basis_.clear();
  std::vector<SharedFit> shared;
  for (CodecUse use : FittedUses(experiment_, layer)) {
    if (HasFailed(use.owner)) continue;
    const bool by_script = use.codec.scripted() && use.codec.tables.empty();
    const int scope = by_script ? ScopeOf(use) : 0;
    const std::string owner = std::exchange(use.owner, "");
    if (use.codec.packed()) ForgetCoding(use.codec);
    auto fit = std::ranges::find_if(
        shared, [&](const SharedFit& other) { return other.scope == scope && other.use == use; });
    if (by_script &&
        faults_before_.try_emplace(scope, script_faults_).first->second < script_faults_) {
      disturbed_.push_back(owner);
    }
    if (fit == shared.end()) {
      fit = shared.insert(fit, {use, scope});
      try {
        fit->tables = FitUse(layer, seen, use, scope);
        CheckLongest(use, fit->tables, std::max(longest_, use.codec.longest));
      } catch (const Error& error) {
        const bool of_rig =
            error.kind() == ErrorKind::kNotHere || error.kind() == ErrorKind::kScriptNotHere;
        const bool arms_fault = error.kind() == ErrorKind::kBadInput || (of_rig && last_resort_);
        if (!arms_fault || (!by_script && use.codec.tables.empty() && use.codec.longest == 0))
          throw;
        fit->failure = AsFinal({error.kind(), error.what(), error.detail()});
        if (by_script) ++script_faults_;
      }
    }
    if (const std::optional<Failure>& failure = fit->failure) {
      const Arm* arm = ArmOf(owner);
      if (arm == nullptr) throw Error(failure->kind, failure->message);
      fits_.failures.push_back({arm->name, *failure});
    }
    for (size_t i = 0; i < fit->tables.size(); ++i) {
      if (fit->stored_at) {
        fits_.tables[*fit->stored_at + i].sharers.push_back(owner);
      } else {
        Add(owner, fit->tables[i]);
      }
    }
    if (use.codec.packed() && !fit->stored_at)
      fit->stored_at = fits_.tables.size() - fit->tables.size();
    monitor_.KeepAlive();
  }
}

std::vector<Table> Fitter::FitUse(int layer, const LayerView* seen, const CodecUse& use,
                                  int scope) {
  const Codec& codec = use.codec;
  if (!codec.tables.empty())
    return GivenTables(use, model_.config(), layer, experiment_.table_sets);
  // The cache holds keys after RoPE. If this codec quantizes them before RoPE, compute those keys
  // in scratch memory, and fit on a view of the layer that has them instead.
  std::optional<CacheView> cache;
  std::optional<LayerView> view;
  if (seen != nullptr && use.before_rope) {
    Arena rest = seen->scratch;
    const Heads keys = seen->shape().TakePart(rest, seen->shape().width(Side::kKeys));
    seen->projections.keys_before_rope(0, keys);
    cache = seen->cache.With(Side::kKeys, keys);
    seen = &view.emplace(LayerView{seen->config, seen->sequence, *cache, seen->projections,
                                   seen->output_weight, rest});
  }
  if (codec.scripted()) {
    if (!scripts_) scripts_.emplace(experiment_.scripts, python_, [this] { monitor_.KeepAlive(); });
    return scripts_->Fit(*seen, use, scope);
  }
  FittedCodec fitted = FromCheckpoint(use, model_.config(), layer);
  if (NeedsMoments(codec)) {
    FittedCodec from_moments = FitFromMoments(moments_, use, model_.config().attention(layer),
                                              layer, codec.longest > 0 ? codec.longest : longest_);
    from_moments.scales = std::move(fitted.scales);
    fitted = std::move(from_moments);
  }
  if (codec.basis == Basis::kOutput) {
    if (output_basis_.empty()) output_basis_ = FitOutputBasis(model_, layer);
    fitted.basis = output_basis_;
  }
  if (NeedsCalibration(codec)) Calibrate(*seen, use, fitted);
  return TablesOf(use, model_.config(), layer, fitted);
}

void Fitter::Add(const std::string& owner, const Table& table) {
  table_bytes_ += std::ssize(table.values) * int64_t{sizeof(float)} + std::ssize(table.npy);
  if (table_bytes_ > kMostFittedMib << 20) {
    Refuse("the arms' tables come to more than {} MiB; run fewer at a time with --arms",
           kMostFittedMib);
  }
  fits_.tables.emplace_back(table).owner = owner;
}

bool Fitter::HasFailed(const std::string& owner) const {
  return std::ranges::any_of(fits_.failures, [&](const FailedFit& failed) {
    return TableOwner(Arm{failed.arm}) == owner;
  });
}

Fits Fitter::Finish() {
  for (Table& table : fits_.tables) {
    std::erase_if(table.sharers, [&](const std::string& owner) { return HasFailed(owner); });
    if (!HasFailed(table.owner) || table.sharers.empty()) continue;
    table.owner = table.sharers.back();
    table.sharers.pop_back();
  }
  std::erase_if(fits_.tables, [&](const Table& table) { return HasFailed(table.owner); });
  fits_.disturbed =
      !std::ranges::all_of(disturbed_, [&](const std::string& owner) { return HasFailed(owner); });
  return std::move(fits_);
}

}  // namespace kvlab
