#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <string>
#include <vector>

#include "common/reader/overrides.h"

namespace kvlab {

inline void AddOverrides(CLI::App& app, Overrides& overrides) {
  const auto add = [&](const char* flag, std::optional<std::string>& value, const char* type,
                       const char* help) {
    app.add_option_function<std::string>(
           flag, [&value](const std::string& text) { value = text; }, help)
        ->type_name(type)
        ->group("Overrides");
  };
  const auto add_parts = [&](const char* flag, std::vector<std::string>& parts, const char* help) {
    app.add_option_function<std::string>(
           flag, [&parts](const std::string& part) { parts.push_back(part); }, help)
        ->trigger_on_parse()
        ->type_name("SOURCE")
        ->group("Overrides");
  };
  add("--model", overrides.model, "SOURCE", "A folder, or a Hugging Face id");
  add("--weights", overrides.weights, "native|nf4", "How the weights are held");
  add("--rope", overrides.rope, "TYPE:FACTOR",
      "RoPE scaling, such as yarn:4 or linear:2, or model");
  add_parts("--text", overrides.text,
            "A UTF-8 file, or wikitext-2:test, :valid or :train; repeat it to join several");
  add_parts("--calibration", overrides.calibration, "The calibration text, given likewise");
  add("--samples", overrides.samples, "FILE",
      "Prompts and answers, in place of the text and spans");
  add("--context", overrides.context, "N,...", "Tokens before the scored ones; each is run");
  add("--scored", overrides.scored, "N", "Tokens scored in each span");
  add("--ends", overrides.ends, "N,...", "The token at which each span ends");
  add("--recall", overrides.recall, "D,...|none",
      "Plant the scored tokens at these depths, 0 to 1");
  add("--arms", overrides.arms, "NAME,...", "Run only these arms");
  app.add_flag("--smoke", overrides.smoke, "Two spans of 768 + 256 tokens, and the noise figures")
      ->group("Overrides");
}

}  // namespace kvlab
