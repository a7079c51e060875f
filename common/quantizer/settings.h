#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "common/quantizer/quantizer.h"

namespace kvlab {

// A setting's value as an experiment file spells it: a number, text, true or false.
using SettingValue = nlohmann::ordered_json;

// The struct that holds a setting. A file gives the settings of a Keep in the table `keep`.
enum class SettingOwner { kCodec, kQuantizer, kKeep };
template <typename Owner>
inline constexpr SettingOwner kOwnerOf = std::is_same_v<Owner, Codec>  ? SettingOwner::kCodec
                                         : std::is_same_v<Owner, Keep> ? SettingOwner::kKeep
                                                                       : SettingOwner::kQuantizer;

// The Codec or the Keep of a quantizer, or the Quantizer itself.
template <typename Owner>
auto& PartOf(auto& quantizer) {
  return std::get<static_cast<size_t>(kOwnerOf<Owner>)>(
      std::tie(quantizer.codec, quantizer, quantizer.keep));
}

// Describes one setting of a quantizer. The reader of experiment files, the checks, the JSON and
// TOML writers and the wire all work from these descriptors.
struct Setting {
  // A word that a file may give, and what the member then stores.
  struct Word {
    std::string name;
    SettingValue stored;
  };

  struct Range {
    double least = 0;
    double most = 0;
    std::string text;  // How an error describes it.
  };

  // The member that holds the setting, and the values that it may take.
  struct Member {
    SettingOwner owner;
    std::function<SettingValue(const Quantizer&)> load;
    std::function<void(Quantizer&, const SettingValue&)> store;
    SettingValue type;  // Any value of the right type, or null if only `words` are allowed.
    Range range;
    std::vector<Word> words;
  };

  // When the setting applies. Where it does not, it must have its default.
  struct Prerequisite {
    const char* complaint = nullptr;  // Follows the setting's name in the error.
    bool (*holds)(const Quantizer&) = nullptr;
    // The key that decides `holds`. Overriding it drops a value that was inherited through `like`.
    const char* key = "";
    std::optional<Side> side;
  };

  std::string name;
  Member member;
  Prerequisite needs;
  // Gives a default that depends on earlier settings. A default that is out of range makes the
  // setting a required one.
  int64_t (*implied)(const Quantizer&) = nullptr;

  SettingValue Get(const Quantizer& quantizer) const;
  // Whether the member has the value that its struct starts with, whatever `implied` gives.
  bool IsDefault(const Quantizer& quantizer) const { return Get(quantizer) == Get({}); }
  // Returns false if the member cannot hold `value`. It does not check the range.
  bool Set(Quantizer& quantizer, const SettingValue& value) const;
  bool InRange(const SettingValue& value) const;
  // Says why the setting does not apply to `quantizer`, or returns null if it does.
  const char* WhyIdle(const Quantizer& quantizer, std::optional<Side> side = {}) const;
};

// The keys `grid`, `script`, `options`, `timeout`, `tables` and `keep.as` are not among these,
// since they name the grid or the files that do the coding.
const std::vector<Setting>& Settings();
const Setting* FindSetting(const std::string& name);  // Returns null for an unknown name.

// Returns the settings in which `quantizer` differs from `base` as a JSON object, or "" if there
// are none. DecodeSettings() applies them again, and refuses any that `owner` does not have.
std::string EncodeSettings(const Quantizer& quantizer, const Quantizer& base);
void DecodeSettings(const std::string& encoded, SettingOwner owner, Quantizer& base);

}  // namespace kvlab
