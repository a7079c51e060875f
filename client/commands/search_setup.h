#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/commands/submission.h"
#include "client/search/search.h"

// Turns the command line of `kvctl search` into the search's experiment and goal.
namespace kvlab {

// The options that only `kvctl search` has. They are set when `line` is parsed.
struct SearchFlags {
  explicit SearchFlags(CommandLine& line);

  std::vector<double> bits;
  std::vector<double> cache_gib;
  std::optional<int64_t> at;
  std::optional<double> minutes;
  std::optional<int64_t> trials;
  int64_t seed = 1;
  const Target* target = nullptr;
  std::optional<std::string> card;
  std::string output = "best.toml";
};

// Refuses flags that would be wrong for any model.
void CheckSearchFlags(const SearchFlags& flags);

// The experiment that the search starts from, with its overrides. If none was named, it is --model
// on the built-in text. A stored experiment's texts, scripts and tables are written to a folder
// beside `output`, so that the winner's file can name them.
Draft ReadSearchDraft(const Submission& submission, const std::string& output);

// Whether the spans' ends were left for SpreadSpans() to choose.
bool LacksEnds(const Submission& submission);

// Spreads a few held-out spans over a text, with room between them for the search's own.
void SpreadSpans(int64_t text_tokens, Spans& spans);

Pricing PricingOf(const SearchFlags& flags, const Dimensions& dimensions);
Goal GoalOf(const SearchFlags& flags, const Pricing& pricing);

// The depths at which the search tests recall. They are the experiment's, and one near the start of
// the context unless `--recall none` was given.
std::vector<double> DepthsToSearch(const Experiment& experiment, const Overrides& overrides);

}  // namespace kvlab
