#pragma once

#include "common/results/report.h"
#include "common/results/table.h"

// A report's tables for programs. Their columns are listed in docs/reference/results.md.
namespace kvlab {

// Whether a table for people needs a column of reading bits beside that of bits.
bool ReadingBitsDiffer(const ContextReport& context);

TextTable SpansTable(const Report& report);
TextTable ArmsTable(const Report& report);
TextTable BarsTable(const Report& report);

// Returns the mean of the arm's `reported_kl` values, or nothing if it has none.
std::optional<double> ReportedMean(const Arm& arm);

// The window of recent tokens that gives an arm the bits that its `match_bits` asks for.
struct MatchedWindow {
  std::string arm;
  Condition condition;
  std::string side;
  std::string match_bits;
  int64_t recent = 0;
};

// Returns the windows chosen for all `match_bits`, or none until a worker has read the model.
std::vector<MatchedWindow> MatchedWindows(const Report& report);

bool Decides(const BarOutcome& outcome, const Experiment& experiment);

// Whether a bar that counts towards the verdict was added later, with --extend.
bool DecidedAfterTheFact(const Experiment& experiment, const ContextReport& context);

// Whether the verdict rests only on the original file, with no override and no extension.
bool AsRegistered(const Experiment& experiment, const ContextReport& context);

// Returns the arms that pass the bar but look ahead, that is, use tokens after the current one.
std::vector<std::string> PassersThatLookAhead(const BarOutcome& outcome, const Bar& bar,
                                              const ContextReport& context);

}  // namespace kvlab
