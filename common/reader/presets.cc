#include "common/reader/presets.h"

#include "common/reader/fields.h"

namespace kvlab {
namespace {

constexpr std::string_view kFile[] = {
#include "preset_rows.inc"
};

std::vector<Preset> ReadPresets() {
  KeyLines lines{.file = "presets.toml"};
  const TomlValue root = ParseToml(kFile[0], lines.file);
  const Fields top(root, "", {"preset"}, lines);
  std::vector<Preset> presets;
  for (const Fields& entry : top.Tables("preset", {"name", "description", "keys", "values"})) {
    presets.push_back(
        {entry.Text("name"), entry.Text("description"), entry.Get("keys"), entry.Get("values")});
  }
  return presets;
}

}  // namespace

const std::vector<Preset>& Presets() {
  static const std::vector<Preset> presets = ReadPresets();
  return presets;
}

}  // namespace kvlab
