#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/blocks/attention.h"
#include "engine/cache/token_scorer.h"
#include "engine/fit/tables.h"
#include "engine/script/script_host.h"

namespace kvlab {

// Runs a job's scripts on a layer's cache, in one Python process. Each sequence of a pass has
// modules of its own.
class JobScripts {
 public:
  // With no `scripts` it starts no Python.
  JobScripts(const std::vector<Script>& scripts, const std::string& python,
             std::function<void()> keep_alive);

  // What the script's `fit` returns for the layer's unquantized cache, with no owner. `scope` is
  // as in ScriptCall.
  std::vector<Table> Fit(AttentionLayer& layer, const CodecUse& use, int scope);

  // Every run also tests whether the script looks past its block of `block` tokens.
  RunScript Bind(AttentionLayer& layer, const CodecUse& use, int64_t block,
                 const std::vector<Table>& tables);

  // It is given the context alone, so it cannot look ahead.
  ScoreByScript BindScorer(AttentionLayer& layer, const Codec& scorer);

  bool looks_ahead() const { return looks_ahead_; }

 private:
  ScriptCall Call(AttentionLayer& layer, const Codec& codec, Side side, FillArray x,
                  int64_t tokens) const;

  const std::vector<Script>& scripts_;
  std::optional<ScriptHost> host_;
  bool looks_ahead_ = false;
};

}  // namespace kvlab
