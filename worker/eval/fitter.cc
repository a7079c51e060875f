#include "worker/eval/fitter.h"

#include <algorithm>

#include "common/checks.h"
#include "common/scripts.h"
#include "worker/eval/calibration.h"
#include "worker/eval/output_basis.h"

namespace kvlab {
namespace {

// The tables travel in one message, which may be 1 GiB.
constexpr int64_t kMostTableMib = 768;

// What one use's fit came to, for the other arms that have the same use.
struct SharedFit {
  CodecUse use;  // With no owner.
  std::vector<Table> tables;
  std::optional<Failure> failure;
};

}  // namespace

bool Calibrates(const Experiment& experiment, const ModelConfig& config) {
  return std::ranges::any_of(CacheLayers(config), [&](int layer) {
    return std::ranges::any_of(FittedUses(experiment, layer), [&](const CodecUse& use) {
      return NeedsCalibration(use.codec) || FitsByScript(use.codec, experiment);
    });
  });
}

int64_t FitterBytes(const PassShape& shape, const Experiment& experiment) {
  int64_t most = 0;
  for (const int layer : CacheLayers(shape.config)) {
    for (const CodecUse& use : FittedUses(experiment, layer)) {
      if (NeedsCalibration(use.codec)) most = std::max(most, CalibrationBytes(shape, use.codec));
    }
  }
  return most;
}

Fitter::Fitter(WeightSource& model, const PrepareJob& job, const std::string& python,
               JobMonitor& monitor)
    : model_(model),
      experiment_(job.experiment),
      last_resort_(job.last_resort),
      monitor_(monitor),
      fitting_scripts_(RunsScripts({.kind = JobKind::kPrepare}, experiment_)
                           ? experiment_.scripts
                           : std::vector<Script>{}),
      scripts_(fitting_scripts_, python, [&monitor] { monitor.KeepAlive(); }) {}

void Fitter::FitLayer(int layer, AttentionLayer* seen) {
  output_basis_.clear();
  std::vector<SharedFit> shared;
  for (CodecUse use : FittedUses(experiment_, layer)) {
    const std::string owner = std::exchange(use.owner, "");
    if (HasFailed(owner)) continue;
    auto fit = std::ranges::find(shared, use, &SharedFit::use);
    if (fit == shared.end()) {
      fit = shared.insert(fit, {use});
      try {
        fit->tables = FitUse(layer, seen, use);
      } catch (const Error& error) {
        const bool arms_fault = error.kind() == ErrorKind::kBadInput ||
                                (error.kind() == ErrorKind::kNotHere && last_resort_);
        if (!arms_fault || !FitsByScript(use.codec, experiment_)) throw;
        fit->failure = {error.kind(), error.what(), error.detail()};
      }
    }
    if (const std::optional<Failure>& failure = fit->failure) {
      const auto owns = [&](const Arm& arm) { return TableOwner(arm) == owner; };
      fits_.failures.push_back({std::ranges::find_if(experiment_.arms, owns)->name, *failure});
    }
    for (const Table& table : fit->tables) Add(owner, table);
    monitor_.KeepAlive();
  }
}

std::vector<Table> Fitter::FitUse(int layer, AttentionLayer* seen, const CodecUse& use) {
  const Codec& codec = use.codec;
  if (!codec.tables.empty())
    return GivenTables(use, model_.config(), layer, experiment_.table_sets);
  if (codec.scripted()) return scripts_.Fit(*seen, use);
  FittedCodec fitted;
  if (codec.basis == Basis::kOutput) {
    if (output_basis_.empty()) output_basis_ = FitOutputBasis(model_, layer);
    fitted.basis = output_basis_;
  }
  if (NeedsCalibration(codec)) Calibrate(*seen, use, fitted);
  return TablesOf(use, model_.config(), layer, fitted);
}

void Fitter::Add(const std::string& owner, const Table& table) {
  table_bytes_ += std::ssize(table.values) * int64_t{sizeof(float)} + std::ssize(table.npy);
  if (table_bytes_ > kMostTableMib << 20) {
    Refuse("the arms' tables come to more than {} MiB; run fewer at a time with --arms",
           kMostTableMib);
  }
  fits_.tables.emplace_back(table).owner = owner;
}

bool Fitter::HasFailed(const std::string& owner) const {
  return std::ranges::any_of(fits_.failures, [&](const FailedFit& failed) {
    return TableOwner(Arm{failed.arm}) == owner;
  });
}

Fits Fitter::Finish() {
  std::erase_if(fits_.tables, [&](const Table& table) { return HasFailed(table.owner); });
  return std::move(fits_);
}

}  // namespace kvlab
