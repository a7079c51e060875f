#include "common/reader/rope_reader.h"

#include <charconv>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

// The spelling that the table uses, or `own` if it has neither.
std::string Spelling(const Fields& fields, const std::string& own, const std::string& other) {
  if (!fields.Has(other)) return own;
  if (fields.Has(own)) {
    fields.Blame(fields.Get(other), fmt::format("{} is another name for {}; give one", other, own));
  }
  return other;
}

// Takes a number off the front of `text`, with the colon before it.
template <typename Number>
bool TakeNumber(std::string_view& text, Number& number) {
  if (!text.starts_with(':')) return false;
  const auto [stop, error] = std::from_chars(text.data() + 1, text.data() + text.size(), number);
  text.remove_prefix(stop - text.data());
  return error == std::errc{};
}

}  // namespace

RopeScaling ReadRope(const Fields& model) {
  const std::string key = Spelling(model, "rope", "rope_scaling");
  if (!model.Has(key)) return {};
  const Fields fields = model.Table(key, {"type", "factor", "trained_positions", "rope_type",
                                          "original_max_position_embeddings"});
  const bool yarn = fields.Choice(Spelling(fields, "type", "rope_type"), {"yarn", "linear"}) == 0;
  RopeScaling rope{yarn ? RopeKind::kYarn : RopeKind::kLinear, fields.Number("factor")};
  const std::string trained =
      Spelling(fields, "trained_positions", "original_max_position_embeddings");
  fields.Read(trained, rope.trained_positions);
  if (fields.Has(trained) && rope.trained_positions < 1) {
    fields.Expected(fields.Get(trained), "a whole number from 1");
  }
  return rope;
}

RopeScaling ParseRopeFlag(const std::string& text) {
  const std::string lower = LowerAscii(text);
  if (lower == "model") return {};
  const std::string type = lower.substr(0, lower.find(':'));
  std::string_view rest = std::string_view{lower}.substr(type.size());
  RopeScaling rope{type == "yarn" ? RopeKind::kYarn : RopeKind::kLinear};
  const bool read =
      (type == "yarn" || type == "linear") && TakeNumber(rest, rope.factor) &&
      (rest.empty() || (TakeNumber(rest, rope.trained_positions) && rope.trained_positions > 0));
  if (!read || !rest.empty()) {
    Refuse(
        "--rope is {}; allowed: model, or yarn or linear with a factor and perhaps the trained "
        "positions, such as yarn:4 or yarn:4:32768",
        Quoted(text));
  }
  return rope;
}

}  // namespace kvlab
