#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/reader/quantizer_reader.h"

namespace kvlab {

// Maps the name of each [[arm]] that sweeps to the names of the arms that it makes.
using ArmGroups = std::map<std::string, Words>;

// Reads the [[arm]] entries of a file, with one arm for each combination of a sweep.
std::vector<Arm> ReadArms(const Fields& top, KeyLines& lines, QuantizerReader& quantizers,
                          ArmGroups& groups);

// Replaces each sweep in `names` by its arms, except for `spared` and those already in `names`.
Words ExpandGroups(const Words& names, const ArmGroups& groups, const std::string& spared = "");

}  // namespace kvlab
