#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "client/connection/coordinator.h"

// Renders the pages of `kvctl web` as whole HTML documents, without changing the lab's state.
namespace kvlab {

inline constexpr const char* kLiveScriptPath = "/live.js";
inline constexpr const char* kExperimentsPath = "/experiments/";  // An experiment's id is appended.

// This class is thread-safe. Its methods throw an Error if a call to the coordinator fails.
class LabPages {
 public:
  explicit LabPages(Coordinator& coordinator) : coordinator_(coordinator) {}

  // Returns the front page, which has the workers, recent failures and page `page` (from 1) of the
  // experiments. Those that `kvctl search` queued are listed only if `rounds` is true.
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
  std::map<int64_t, Rendered> rendered_;  // Caches slow-to-render reports by experiment id.
};

// Returns an error page that shows `cause`.
std::string TroublePage(const std::string& cause);

}  // namespace kvlab
