// kvctl: runs one command, and turns its error into a message and an exit code.
#include <csignal>

#include "client/commands/commands.h"
#include "client/commands/live_view.h"
#include "common/base/error.h"
#include "common/job/not_here.h"

namespace kvlab {
namespace {

ExitCode ExitCodeOf(const Error& error) {
  const auto says = [&](std::string_view words) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  };
  const bool no_such_model =
      error.kind() == ErrorKind::kNotHere && !says(kCannotFetchHere) && !says(kNoPythonHere);
  return error.kind() == ErrorKind::kBadInput || no_such_model ? kExitBadInput : kExitFailed;
}

}  // namespace
}  // namespace kvlab

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A write past a file-size limit then fails as on a full disk.
  try {
    kvlab::Dispatch({argv + 1, argv + argc});
    return kvlab::kExitDone;
  } catch (const kvlab::QuietExit& exit) {
    return exit.code;
  } catch (const std::exception& error) {
    kvlab::Say(std::string("kvctl: ") + error.what());
    const auto* known = dynamic_cast<const kvlab::Error*>(&error);
    return known != nullptr ? kvlab::ExitCodeOf(*known) : kvlab::kExitFailed;
  }
}
