#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "client/experiment/attachment_reader.h"
#include "client/experiment/fields.h"
#include "common/quantizer.h"

namespace kvlab {

// Resolves the quantizers of one file: names, `like` and defaults.
class QuantizerReader {
 public:
  // `top` is the file's top level, and `earlier` the named quantizers of the files that it extends.
  // What the arguments refer to must outlive the reader.
  QuantizerReader(const Fields& top, KeyLines& lines, AttachmentReader& attachments,
                  std::vector<const TomlValue*> earlier);

  // Decides what each list in a quantizer stands for.
  Sweep& sweep() { return sweep_; }

  // The quantizer that `key` of `owner` names or spells out; "none" if the key is missing.
  Quantizer Read(const Fields& owner, std::string_view key);
  // The same where `keep` has no meaning.
  Codec ReadCodec(const Fields& owner, std::string_view key);

  // Checks every [quantizer.NAME], used or not. Call it last: a quantizer that another is `like`
  // may leave its grid and its bits to that one.
  void CheckNamed();

 private:
  // The table that `value` is or names; null for "none".
  const TomlValue* Definition(const TomlValue& value) const;
  Fields Flatten(const TomlValue& table, const std::string& path);
  std::optional<Fields> Resolve(const Fields& owner, std::string_view key);
  Codec ToCodec(Fields& fields, bool partial);
  Codec ToScriptCodec(const Fields& fields);
  Quantizer ToQuantizer(Fields& fields, bool partial);

  const Fields& top_;
  KeyLines& lines_;
  AttachmentReader& attachments_;
  const TomlValue* named_;
  std::vector<const TomlValue*> earlier_;
  Sweep sweep_;
  std::set<const TomlValue*> parents_;
};

}  // namespace kvlab
