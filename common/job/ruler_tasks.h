#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_fields.h"
#include "common/job/sample_file.h"

namespace kvlab {

// Turns the expected `outputs` of a sample from the RULER benchmark (Hsieh et al., 2024) into the
// text that follows `prompt`, with each distinct output as a scored part. The format depends on
// `task`, which is guessed from the prompt if it is unknown. If the outputs are alternatives or
// have no fixed order, they cannot be scored, and the error points to `field`.
std::vector<TextPart> ListOutputs(const std::vector<std::string>& outputs, std::string_view prompt,
                                  std::string_view task, const JsonField& field);

}  // namespace kvlab
