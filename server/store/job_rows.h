#pragma once

#include "server/store/database.h"
#include "server/store/store.h"

namespace kvlab {

// A query whose rows are read by NextJob() must select these columns first.
inline constexpr const char* kJobColumns =
    "jobs.id, experiment_id, kind, context, nullif(recall, -1), span_end, arm, runs_scripts";

// Returns the job's value for the column `recall`, in which -1 stands for no recall depth.
inline double StoredRecall(const JobKey& job) { return job.sample.recall.value_or(-1); }

template <typename... Columns>
bool NextJob(Query& rows, Job& job, Columns&... more) {
  JobKey& key = job.key;
  return rows.Next(job.id, key.experiment_id, key.kind, key.sample.context, key.sample.recall,
                   key.sample.span_end, key.arm, job.runs_scripts, more...);
}

// Returns the jobs that a query selects. `rest` is what follows "FROM jobs" in that query.
inline std::vector<Job> SelectJobs(Database& db, std::string_view rest, const auto&... parameters) {
  Query rows = db.Select(fmt::format("SELECT {} FROM jobs {}", kJobColumns, rest), parameters...);
  std::vector<Job> jobs;
  for (Job job; NextJob(rows, job);) jobs.push_back(job);
  return jobs;
}

}  // namespace kvlab
