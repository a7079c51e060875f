#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/commands/submission.h"
#include "client/plan/running.h"
#include "client/search/search.h"

namespace kvlab {

// The options that only `kvctl search` has. They are set when `line` is parsed.
struct SearchFlags {
  explicit SearchFlags(CommandLine& line);

  std::vector<double> bits;
  std::vector<double> cache_gib;
  std::vector<double> card_gib;
  int64_t prefill_chunk = kUsualPrefillChunk;
  std::optional<int64_t> at;
  std::optional<double> minutes;
  std::optional<int64_t> trials;
  int64_t seed = 1;
  const Target* target = nullptr;
  std::optional<std::string> card;
  std::string output = "best.toml";
  std::vector<std::string> derivation;  // Set by DeriveBudgets().
};

// Checks the flags as far as is possible without knowing the model.
void CheckSearchFlags(const SearchFlags& flags);

// For each GPU size in `flags.card_gib`, adds to `flags.cache_gib` the memory that the model leaves
// for the cache. Sets `flags.derivation` to sentences that explain the calculation. Throws if a GPU
// has too little room for any cache. This needs no worker.
void DeriveBudgets(const ModelSpec& spec, SearchFlags& flags);

// Returns the experiment to search on, as changed by the command's flags. If the user named no
// experiment, the result runs --model on the built-in text. If the experiment comes from the
// coordinator's database, its texts, scripts and fitted arrays are saved beside the search's
// `output` file, which refers to them.
Draft ReadSearchDraft(const Submission& submission, const std::string& output);

// Whether SpreadSpans() must choose where the spans end. That is so if the user named no experiment
// and gave none of --ends, --samples and --smoke.
bool LacksEnds(const Submission& submission);

// Places a few spans evenly over a text of `text_tokens` tokens, for the final test of the best
// arm. The gaps between them leave room for the spans on which the search chooses that arm.
void SpreadSpans(int64_t text_tokens, Spans& spans);

Pricing PricingOf(const SearchFlags& flags, const Dimensions& dimensions);
Goal GoalOf(const SearchFlags& flags, const Pricing& pricing);

// Returns the depths of the experiment's recall tests. If none is near the start of the context, it
// adds one that is, unless --recall is none or the experiment uses samples with answers.
std::vector<double> DepthsToSearch(const Experiment& experiment, const Overrides& overrides);

}  // namespace kvlab
