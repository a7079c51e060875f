#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "client/connection/coordinator.h"

// The pages of `kvctl web`, as whole HTML documents. They change nothing in the lab.
namespace kvlab {

inline constexpr const char* kLiveScriptPath = "/live.js";
inline constexpr const char* kExperimentsPath = "/experiments/";  // An id follows.

// Callable from any thread. Each method throws the Error of a call that fails.
class LabPages {
 public:
  explicit LabPages(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Returns the front page: the machines, the latest failures, and one page of experiments, counted
  // from 1. The experiments that searches queued are listed only with `rounds`.
  std::string Overview(int64_t page, bool rounds);
  // Returns an experiment's page: its progress, running and failed jobs, and its report so far.
  std::string OfExperiment(const std::string& id);

 private:
  struct Rendered {
    std::string state;  // The state of the experiment when it was rendered.
    std::string markup;
  };

  LabClient& Lab();
  std::string ResultsMarkup(const ExperimentSummary& summary);

  Coordinator& coordinator_;
  std::mutex starting_;
  std::mutex rendering_;
  std::map<int64_t, Rendered> rendered_;  // A cache by id, since a report reads every token.
};

// Returns the page that is shown when another could not be made.
std::string TroublePage(const std::string& cause);

}  // namespace kvlab
