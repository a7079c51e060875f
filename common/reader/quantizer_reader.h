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

// Reads the quantizers of one experiment file, resolving names, presets, inheritance and defaults.
class QuantizerReader {
 public:
  // `top` is the file's top-level table. With --extend, `earlier` holds the [quantizer.NAME] tables
  // of the earlier files. Everything that the arguments refer to must outlive the reader.
  QuantizerReader(const Fields& top, KeyLines& lines, AttachmentReader& attachments,
                  std::vector<const TomlValue*> earlier);

  // An arm with lists, such as `bits = [2, 3]`, is read once for each combination of their items.
  // This returns the Sweep that says which combination is being read.
  Sweep& sweep() { return sweep_; }

  // Reads the quantizer at `key` in `owner`, which is a name or an inline table. If it names a
  // preset, `side` selects the preset's key quantizer or its value quantizer.
  Quantizer Read(const Fields& owner, std::string_view key, Side side);
  // Reads a quantizer, and refuses it if it has a `keep` rule. When this reads a `keep.as`, `outer`
  // is the quantizer that the `keep` belongs to. A missing `key` means no quantization.
  Codec ReadCodec(const Fields& owner, std::string_view key, Side side,
                  const Quantizer& outer = {});
  Codec ToScriptCodec(const Fields& fields);

  // Checks every [quantizer.NAME] table, used or not. A table may omit its grid and bits only if
  // another quantizer inherits from it through `like`. An arm's quantizer can do so, so call this
  // after reading the arms.
  void CheckNamed();

 private:
  // Returns `value` if it is an inline table, and otherwise the quantizer or preset that it names.
  const TomlValue* Definition(const TomlValue& value, Side side);
  // Returns the table's own keys together with those that it inherits through `like`.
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
  // `presets_` has a copy of a preset for each use, so that errors can give the line of that use.
  std::map<std::pair<const TomlValue*, Side>, TomlValue> presets_;
};

Quantizer ReadPreset(const Preset& preset, Side side);

}  // namespace kvlab
