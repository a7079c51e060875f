#pragma once

#include <string>
#include <vector>

#include "engine/backend/check/trial.h"

namespace kvlab {

// How far a backend's results in one test case are from those of the slow, plain reference backend.
struct Disagreement {
  std::string operation;
  std::string variant;
  // The largest difference in any output, divided by the largest expected magnitude in the same
  // row. It is infinite if one backend gave a finite number where the other did not.
  double error = 0;
  double bound = 0;

  bool passes() const { return error <= bound; }
};

std::vector<OperationCase> AllOperationCases();

Disagreement CheckCase(Backend& backend, const OperationCase& operation_case);

// Runs the test cases that use `kernel` and returns the worst result, named after the kernel. If a
// case throws, the check stops, and the result has an infinite error and the message in `variant`.
Disagreement CheckKernel(Backend& backend, FastKernel kernel);

// Returns each operation's worst result, skipping the slow cases that only CheckKernel() needs.
std::vector<Disagreement> CheckOperations(Backend& backend);

}  // namespace kvlab
