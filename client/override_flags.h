#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>

#include "client/experiment/overrides.h"

namespace kvlab {

inline void AddOverrides(CLI::App& app, Overrides& overrides) {
  const auto add = [&](const char* flag, std::optional<std::string>& value, const char* type,
                       const char* help) {
    app.add_option_function<std::string>(
           flag, [&value](const std::string& text) { value = text; }, help)
        ->type_name(type)
        ->group("Overrides");
  };
  add("--model", overrides.model, "SOURCE", "A folder, or a Hugging Face id");
  add("--weights", overrides.weights, "native|nf4", "How the weights are held");
  add("--text", overrides.text, "SOURCE", "A UTF-8 file, wikitext-2:test or wikitext-2:valid");
  add("--calibration", overrides.calibration, "SOURCE", "The calibration text, given likewise");
  add("--context", overrides.context, "N,...", "Tokens before the scored ones; each is run");
  add("--scored", overrides.scored, "N", "Tokens scored in each span");
  add("--ends", overrides.ends, "N,...", "The token at which each span ends");
  add("--arms", overrides.arms, "NAME,...", "Run only these arms");
  app.add_flag("--smoke", overrides.smoke, "Two spans of 768 + 256 tokens, and the noise figures")
      ->group("Overrides");
}

}  // namespace kvlab
