#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/reader/quantizer_reader.h"

namespace kvlab {

// The members of each swept arm, under its own name.
using ArmGroups = std::map<std::string, Words>;

// Reads the [[arm]] entries of a file, with one arm for each combination of a sweep.
std::vector<Arm> ReadArms(const Fields& top, KeyLines& lines, QuantizerReader& quantizers,
                          ArmGroups& groups);

// `names` with its members in place of each group, less those that are named already or `spared`.
Words ExpandGroups(const Words& names, const ArmGroups& groups, const std::string& spared = "");

}  // namespace kvlab
