#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/blocks/layer_view.h"
#include "engine/fit/tables.h"
#include "engine/script/script_host.h"

namespace kvlab {

// Runs a job's Python scripts on a layer's cache, all in one process. Each pair of a sample and an
// arm gets its own instance of a script's module, so that they share no state.
class JobScripts {
 public:
  // Python is started only if `scripts` is not empty.
  JobScripts(const std::vector<Script>& scripts, const std::string& python,
             std::function<void()> keep_alive);

  // Calls the script's `fit` on the layer's uncompressed cache, and returns its arrays with `owner`
  // unset. Calls with the same script, options and `scope` share one instance of the Python module.
  std::vector<Table> Fit(const LayerView& layer, const CodecUse& use, int scope);

  // Returns a function that runs a quantizer script on this layer. That function also tests whether
  // the script's output for a block of `block` tokens depends on later tokens, and if so makes
  // looks_ahead() true.
  RunScript Bind(const LayerView& layer, const CodecUse& use, int64_t block,
                 const std::vector<Table>& tables);

  // Returns a function that runs an eviction script. The script sees only the context's tokens.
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
