#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/base/json_fields.h"
#include "common/job/sample_file.h"

// What a list of answers means in each task of RULER (Hsieh et al., 2024).
namespace kvlab {

// The parts that follow `prompt`: each distinct one of `outputs` as an answer, in the form in which
// the task lists them. The task is the one that `task` names, or else that of the prompt's last
// question. Refuses `field`, which holds the outputs, if one pass cannot score them.
std::vector<TextPart> ListOutputs(const std::vector<std::string>& outputs, std::string_view prompt,
                                  std::string_view task, const JsonField& field);

}  // namespace kvlab
