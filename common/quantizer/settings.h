#pragma once

#include <functional>
#include <nlohmann/json.hpp>

#include "common/quantizer/quantizer.h"

namespace kvlab {

// A setting's value. Setting::Get() and Set() use it as an experiment file spells it: a number,
// text, true or false. Setting::Member uses the stored form (see Setting::Word), which may also be
// null.
using SettingValue = nlohmann::ordered_json;

// Says whether a setting is a member of Codec, of Quantizer or of Keep.
enum class SettingOwner { kCodec, kQuantizer, kKeep };
template <typename Owner>
inline constexpr SettingOwner kOwnerOf = std::is_same_v<Owner, Codec>  ? SettingOwner::kCodec
                                         : std::is_same_v<Owner, Keep> ? SettingOwner::kKeep
                                                                       : SettingOwner::kQuantizer;

template <typename Owner>
auto& PartOf(auto& quantizer) {
  return std::get<static_cast<size_t>(kOwnerOf<Owner>)>(
      std::tie(quantizer.codec, quantizer, quantizer.keep));
}

// Describes one setting of a quantizer, such as `bits`. The TOML reader, the checks, the JSON and
// TOML writers and the gRPC conversion all loop over these descriptions.
struct Setting {
  // A keyword that an experiment file may give for the setting, and the value stored for it.
  struct Word {
    std::string name;
    SettingValue stored;
  };

  struct Range {
    double least = 0;
    double most = 0;
    std::string text;  // The range as error messages word it, such as "1 to 8".
  };

  // Gives access to the struct member that holds the setting, and says which values it may take.
  struct Member {
    SettingOwner owner;
    std::function<SettingValue(const Quantizer&)> load;
    std::function<void(Quantizer&, const SettingValue&)> store;
    SettingValue type;  // An example value of the setting's type, or null if only `words` fit.
    Range range;
    std::vector<Word> words;
  };

  // The condition under which a setting applies. If it is false, the setting must keep its default.
  struct Prerequisite {
    const char* complaint = nullptr;  // The error message is the setting's name followed by this.
    bool (*holds)(const Quantizer&) = nullptr;
    // The TOML key that `holds` depends on. If a quantizer inherits from another, and overrides
    // this key so that the condition fails, its inherited value of this setting is dropped.
    const char* key = "";
    std::optional<Side> side;
  };

  std::string name;
  Member member;
  Prerequisite needs;
  // If set, this computes the default from earlier settings. If the default is out of range, the
  // user must give the setting.
  int64_t (*implied)(const Quantizer&) = nullptr;

  SettingValue Get(const Quantizer& quantizer) const;
  // Whether the setting has the value that it has in a default-constructed Quantizer.
  bool IsDefault(const Quantizer& quantizer) const { return Get(quantizer) == Get({}); }
  // Returns false if the member cannot hold `value`. It does not check the range.
  bool Set(Quantizer& quantizer, const SettingValue& value) const;
  bool InRange(const SettingValue& value) const;
  // Says why the setting does not apply to `quantizer`, or returns null if it does.
  const char* WhyIdle(const Quantizer& quantizer, std::optional<Side> side = {}) const;
};

// Returns all settings. The keys `grid`, `script`, `options`, `timeout`, `tables` and `keep.as` are
// handled separately, because they select or configure the code that quantizes.
const std::vector<Setting>& Settings();
const Setting* FindSetting(const std::string& name);  // Returns null for an unknown name.

// EncodeSettings() returns a JSON object of the settings in which `quantizer` differs from `base`,
// or "" if none does. DecodeSettings() applies such an object to `base`. It refuses any setting
// outside the part of a quantizer that `owner` selects.
std::string EncodeSettings(const Quantizer& quantizer, const Quantizer& base);
void DecodeSettings(const std::string& encoded, SettingOwner owner, Quantizer& base);

}  // namespace kvlab
