#pragma once

#include "common/results/report.h"
#include "common/results/table.h"

// The machine-readable tables of results. docs/reference/results.md lists their columns.
namespace kvlab {

// Whether some arm's reading bits (its peak size) would print differently from its mean bits.
bool ReadingBitsDiffer(const ContextReport& context);

TextTable SpansTable(const Report& report);
TextTable ArmsTable(const Report& report);
TextTable BarsTable(const Report& report);

std::optional<double> ReportedMean(const Arm& arm);

// With `match_bits`, kvlab chooses how many recent tokens an arm keeps at high precision, so that
// it is no larger than another arm. This records one such choice.
struct MatchedWindow {
  std::string arm;
  Condition condition;
  std::string side;
  std::string match_bits;
  int64_t recent = 0;
};

// Returns every such choice in the report. There are none until a worker has read the model.
std::vector<MatchedWindow> MatchedWindows(const Report& report);

bool Decides(const BarOutcome& outcome, const Experiment& experiment);

// Whether a bar that counts towards the verdict was added later, with --extend.
bool DecidedAfterTheFact(const Experiment& experiment, const ContextReport& context);

// Whether the verdict follows from the experiment file as first submitted, and not from settings
// that flags overrode, or from arms or bars that --extend added later.
bool AsRegistered(const Experiment& experiment, const ContextReport& context);

// Returns the arms that pass the bar but look ahead.
std::vector<std::string> PassersThatLookAhead(const BarOutcome& outcome, const Bar& bar,
                                              const ContextReport& context);

}  // namespace kvlab
