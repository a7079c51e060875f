#include "common/reader/built_in.h"

namespace kvlab {

std::span<const BuiltIn> BuiltIns() {
  static constexpr BuiltIn kBuiltIns[] = {
#include "built_in_rows.inc"
  };
  return kBuiltIns;
}

std::span<const BuiltIn> BuiltInTexts() {
  static const BuiltIn kTexts[] = {
#include "built_in_text_rows.inc"
  };
  return kTexts;
}

const std::vector<Preset>& Presets() {
  static constexpr std::string_view kFile[] = {
#include "preset_rows.inc"
  };
  static const std::vector<Preset> presets = [] {
    const TomlValue root = ParseToml(kFile[0], "presets.toml");
    std::vector<Preset> all;
    for (const TomlValue* entry : ItemsOf(root.Child("preset"))) {
      all.push_back({entry->Child("name")->text, entry->Child("description")->text,
                     *entry->Child("keys"), *entry->Child("values")});
    }
    return all;
  }();
  return presets;
}

}  // namespace kvlab
