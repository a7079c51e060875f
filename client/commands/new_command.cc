#include <cerrno>
#include <cstring>
#include <filesystem>

#include "client/commands/command_line.h"
#include "client/commands/live_view.h"
#include "common/base/descriptor.h"
#include "common/base/error.h"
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
  Descriptor created(file, O_WRONLY | O_CREAT | O_EXCL);
  if (!created) Refuse("cannot create {}: {}", file.string(), std::strerror(errno));
  CheckFile(created.WriteAt(0, text) && created.Close(), file);
}

}  // namespace

void NewCommand(CommandLine& line) {
  std::string given;
  line.add_option("name", given, "The files will be NAME.toml and NAME.py")->required();
  line.Parse();
  fs::path stem = given;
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
}

}  // namespace kvlab
