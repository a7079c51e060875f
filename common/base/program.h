#pragma once

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "common/base/error.h"

namespace kvlab {

// Implements a program's main(). `declare` adds the flags to a CLI::App, and `run` does the work. A
// failure is printed on standard error. The exit code is 2 for bad usage or input, and 1 for any
// other failure.
template <typename Declare, typename Run>
int RunProgram(const char* name, int argc, char** argv, const Declare& declare, const Run& run) {
  const auto fail = [&](const std::exception& error, int code) {
    std::fprintf(stderr, "%s: %s\n", name, error.what());
    return code;
  };
  // Ignoring this signal makes a write past the file-size limit fail, and not kill the process.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    CLI::App app("", name);
    app.set_version_flag("--version", fmt::format("{} {}", name, KVLAB_VERSION));
    declare(app);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success& done) {
      return app.exit(done);
    }
    run();
    return 0;
  } catch (const CLI::ParseError& error) {
    return fail(error, 2);
  } catch (const Error& error) {
    std::fputs(error.detail(), stderr);
    const bool of_input =
        error.kind() == ErrorKind::kBadInput || error.kind() == ErrorKind::kScriptNotHere;
    return fail(error, of_input ? 2 : 1);
  } catch (const std::exception& error) {
    return fail(error, 1);
  }
}

}  // namespace kvlab
