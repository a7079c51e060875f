#pragma once

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include "common/base/program.h"

namespace kvlab {

// Works like RunProgram(), but first directs the log to standard error.
template <typename Declare, typename Run>
int RunDaemon(const char* name, int argc, char** argv, const Declare& declare, const Run& run) {
  return RunProgram(name, argc, argv, declare, [&] {
    spdlog::set_default_logger(spdlog::stderr_logger_mt(name));
    run();
  });
}

// Accepts a flag's value if it is a whole number of seconds, from one second to a year.
inline CLI::Validator WholeSeconds() { return CLI::Range(1, 31'536'000).description(""); }

}  // namespace kvlab
