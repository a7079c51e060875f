#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "client/commands/commands.h"
#include "client/commands/live_view.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStarters[] = {
#include "starter_rows.inc"
};

std::string WithName(std::string text, const std::string& name) {
  constexpr std::string_view kMark = "@NAME@";
  for (size_t at = 0; (at = text.find(kMark, at)) != std::string::npos;) {
    text.replace(at, kMark.size(), name);
  }
  return text;
}

void Create(const fs::path& file, const std::string& text) {
  std::FILE* stream = std::fopen(file.c_str(), "wx");
  if (stream == nullptr) Refuse("cannot create {}: {}", file.string(), std::strerror(errno));
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if (std::fclose(stream) != 0 || !written) {
    Fail(ErrorKind::kUnavailable, "cannot write {}: {}", file.string(), std::strerror(errno));
  }
}

}  // namespace

ExitCode NewCommand(const Options& options) {
  fs::path stem = options.target;
  if (stem.extension() == ".toml" || stem.extension() == ".py") stem.replace_extension();
  const std::string name = stem.filename();
  if (name.size() > 100 || name.starts_with('-') || name.starts_with('.') ||
      name.find_first_not_of("0123456789") == std::string::npos ||
      LowerAscii(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789._-") !=
          std::string::npos) {
    Refuse("the name is {}; allowed: up to 100 letters, digits, '.', '_' and '-', such as my-idea",
           Quoted(name));
  }
  const std::string experiment = stem.string() + ".toml";
  const std::string script = stem.string() + ".py";
  for (const std::string& file : {experiment, script}) {
    if (fs::exists(fs::symlink_status(file))) Refuse("{} exists; choose another name", file);
  }
  Create(experiment, WithName(std::string(kStarters[0]), name));
  Create(script, std::string(kStarters[1]));
  Say(fmt::format("wrote {} and {}; next: kvctl run {}", experiment, script, experiment));
  return ExitCode::kDone;
}

}  // namespace kvlab
