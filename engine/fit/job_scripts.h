#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/blocks/layer_view.h"
#include "engine/fit/tables.h"
#include "engine/script/script_host.h"

namespace kvlab {

// Runs a job's scripts on a layer's cache, in one Python process. Each sequence of a pass loads
// the scripts afresh, so that they share no state.
class JobScripts {
 public:
  // With no `scripts` it starts no Python.
  JobScripts(const std::vector<Script>& scripts, const std::string& python,
             std::function<void()> keep_alive);

  // The tables that the script's `fit` returns for the layer's exact cache. The caller sets their
  // owner. `scope` is as in ScriptCall.
  std::vector<Table> Fit(const LayerView& layer, const CodecUse& use, int scope);

  // Each run also tests whether a block of `block` tokens depends on any token after it.
  RunScript Bind(const LayerView& layer, const CodecUse& use, int64_t block,
                 const std::vector<Table>& tables);

  // An eviction script is given only the context, so it cannot look ahead.
  ScoreByScript BindScorer(const LayerView& layer, const Codec& scorer);

  bool looks_ahead() const { return looks_ahead_; }

 private:
  ScriptCall Call(const LayerView& layer, const CodecUse& use, int64_t tokens, const PartSource& x,
                  const PartSource& keys) const;

  const std::vector<Script>& scripts_;
  std::optional<ScriptHost> host_;
  bool looks_ahead_ = false;
};

}  // namespace kvlab
