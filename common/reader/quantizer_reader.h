#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/quantizer/quantizer.h"
#include "common/reader/attachment_reader.h"
#include "common/reader/fields.h"
#include "common/reader/presets.h"

namespace kvlab {

// Resolves the quantizers of one file: names, presets, `like` and defaults.
class QuantizerReader {
 public:
  // `top` is the file's top level, and `earlier` the named quantizers of the files that it extends.
  // What the arguments refer to must outlive the reader.
  QuantizerReader(const Fields& top, KeyLines& lines, AttachmentReader& attachments,
                  std::vector<const TomlValue*> earlier);

  // Decides what each list in a quantizer stands for.
  Sweep& sweep() { return sweep_; }

  // The quantizer that `key` of `owner` names or spells out; "none" if the key is missing.
  // `side` chooses between the two forms of a preset.
  Quantizer Read(const Fields& owner, std::string_view key, Side side);
  // The same where `keep` has no meaning, and `before_rope` is already decided.
  Codec ReadCodec(const Fields& owner, std::string_view key, Side side, bool before_rope = false);
  // The keys `script`, `options` and `timeout`.
  Codec ToScriptCodec(const Fields& fields);

  // Checks every [quantizer.NAME], used or not. Call it last: a quantizer that another is `like`
  // may leave its grid and its bits to that one.
  void CheckNamed();

 private:
  // The table that `value` is or names; null for "none".
  const TomlValue* Definition(const TomlValue& value, Side side);
  Fields Flatten(const TomlValue& table, const std::string& path, Side side);
  std::optional<Fields> Resolve(const Fields& owner, std::string_view key, Side side);
  Codec ToCodec(Fields& fields, bool partial);
  Quantizer ToQuantizer(Fields& fields, Side side, bool partial);

  const Fields& top_;
  KeyLines& lines_;
  AttachmentReader& attachments_;
  const TomlValue* named_;
  std::vector<const TomlValue*> earlier_;
  Sweep sweep_;
  std::set<const TomlValue*> parents_;
  std::map<std::pair<const TomlValue*, Side>, TomlValue> presets_;  // By the value that names it.
};

Quantizer ReadPreset(const Preset& preset, Side side);

}  // namespace kvlab
