#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "common/quantizer/quantizer.h"
#include "common/reader/attachment_reader.h"
#include "common/reader/built_in.h"
#include "common/reader/fields.h"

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

  // Reads the quantizer that `key` of `owner` names or spells out. `side` chooses between a
  // preset's keys and its values.
  Quantizer Read(const Fields& owner, std::string_view key, Side side);
  // Reads a quantizer that may have no `keep`, for a probe or for `keep.as` in `outer`. A missing
  // key means "none".
  Codec ReadCodec(const Fields& owner, std::string_view key, Side side,
                  const Quantizer& outer = {});
  // Reads the keys `script`, `options` and `timeout`.
  Codec ToScriptCodec(const Fields& fields);

  // Checks every [quantizer.NAME], used or not. Call it last: a quantizer that others are `like`
  // may leave its grid and its bits to them.
  void CheckNamed();

 private:
  // Returns the table that `value` is or names.
  const TomlValue* Definition(const TomlValue& value, Side side);
  // The table's own keys, and those that it inherits through `like`.
  Fields Flatten(const TomlValue& table, const std::string& path, Side side);
  Fields Resolve(const Fields& owner, std::string_view key, Side side);
  Codec ToCodec(Fields& fields, bool partial);
  Quantizer ToQuantizer(Fields& fields, Side side, bool partial);

  const Fields& top_;
  KeyLines& lines_;
  AttachmentReader& attachments_;
  const TomlValue* named_;
  std::vector<const TomlValue*> defined_;  // This file's named quantizers, then earlier files'.
  Sweep sweep_;
  std::set<const TomlValue*> parents_;
  std::map<std::pair<const TomlValue*, Side>, TomlValue> presets_;  // By the value that names it.
};

Quantizer ReadPreset(const Preset& preset, Side side);

}  // namespace kvlab
