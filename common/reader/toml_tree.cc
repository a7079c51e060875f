#include "common/reader/toml_tree.h"

#include <toml++/toml.h>

#include <algorithm>
#include <sstream>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

using Type = TomlValue::Type;

// toml++ recurses for each part of a dotted key, so too many dots would overflow the stack.
constexpr int64_t kMostDotsInLine = 2000;

bool IsListOfTables(const TomlValue& value) {
  return value.type == Type::kList && !value.children.empty() &&
         value.children.front().type == Type::kTable;
}

// Adds `child` to `table`. Its key may already be there, because Convert() turns keys into lower
// case. The two entries are then merged if both are tables or both are lists of tables, and are
// otherwise refused.
void Adopt(TomlValue& table, TomlValue child, std::string_view label) {
  const auto twin = std::ranges::find(table.children, child.key, &TomlValue::key);
  if (twin == table.children.end()) return table.children.push_back(std::move(child));
  if (twin->type == Type::kTable && child.type == Type::kTable) {
    for (TomlValue& entry : child.children) Adopt(*twin, std::move(entry), label);
  } else if (IsListOfTables(*twin) && IsListOfTables(child)) {
    std::ranges::move(child.children, std::back_inserter(twin->children));
  } else {
    Refuse("{}:{}: key {} is given twice, here and on line {}", label,
           std::max(child.line, twin->line), Quoted(child.key), std::min(child.line, twin->line));
  }
  std::ranges::stable_sort(twin->children, {}, &TomlValue::line);
}

TomlValue Convert(const toml::node& node, const std::string& key, int depth, bool in_options,
                  std::string_view label) {
  TomlValue value{.line = static_cast<int>(node.source().begin.line), .key = key};
  if (const toml::table* table = node.as_table()) {
    value.text = "a table";
    const bool holds_names = depth == 1 && key == "quantizer";
    for (const auto& [name, child] : *table) {
      const std::string spelt =
          holds_names || in_options ? std::string(name.str()) : LowerAscii(name.str());
      const bool options = in_options || (!holds_names && spelt == "options");
      Adopt(value, Convert(child, spelt, depth + 1, options, label), label);
    }
    std::ranges::stable_sort(value.children, {}, &TomlValue::line);
  } else if (const toml::array* list = node.as_array()) {
    value.type = Type::kList;
    value.text = "a list";
    for (const toml::node& item : *list) {
      value.children.push_back(Convert(item, key, depth + 1, in_options, label));
    }
  } else if (const auto* text = node.as_string()) {
    value.type = Type::kText;
    value.text = text->get();
  } else if (const auto* integer = node.as_integer()) {
    value.type = Type::kInteger;
    value.integer = integer->get();
    value.number = static_cast<double>(value.integer);
    value.text = std::to_string(value.integer);
  } else if (const auto* real = node.as_floating_point()) {
    value.type = Type::kReal;
    value.number = real->get();
    value.text = fmt::format("{:#}", value.number);
  } else {
    value.type = node.is_boolean() ? Type::kBoolean : Type::kDate;
    value.text = node.is_boolean() ? fmt::format("{}", node.as_boolean()->get()) : "a date or time";
  }
  return value;
}

}  // namespace

const TomlValue* TomlValue::Child(std::string_view name) const {
  const auto found = std::ranges::find(children, name, &TomlValue::key);
  return found == children.end() ? nullptr : &*found;
}

std::string TomlValue::Shown() const { return type == Type::kText ? Quoted(text) : text; }

bool SameValue(const TomlValue& a, const TomlValue& b, bool more_in_sweeps) {
  if (a.type != b.type) return a.is_number() && b.is_number() && a.number == b.number;
  const bool sweep = more_in_sweeps && a.type == Type::kList && a.key != "at";
  if (a.text != b.text || (!sweep && a.children.size() != b.children.size())) return false;
  if (a.type != Type::kTable && !sweep) {
    return std::ranges::equal(a.children, b.children,
                              [](auto& x, auto& y) { return SameValue(x, y); });
  }
  // Each child of `b` must be in `a`. This works for lists too, as their items all share one key.
  return std::ranges::all_of(b.children, [&](const TomlValue& y) {
    return std::ranges::any_of(a.children, [&](const TomlValue& x) {
      return x.key == y.key && SameValue(x, y, more_in_sweeps);
    });
  });
}

std::vector<const TomlValue*> ItemsOf(const TomlValue* value) {
  if (value == nullptr) return {};
  if (value->type != Type::kList) return {value};
  std::vector<const TomlValue*> items;
  items.reserve(value->children.size());
  for (const TomlValue& item : value->children) items.push_back(&item);
  return items;
}

std::string PlaceOf(const TomlValue& value, std::string_view file) {
  if (value.earlier_file == 0) return fmt::format("{}:{}", file, value.line);
  return fmt::format("{}, by line {} of the extended experiment's file", file, value.line);
}

TomlValue ParseToml(std::string_view text, std::string_view label) {
  std::vector<std::string> lines;
  std::istringstream stream{std::string(text)};
  for (std::string line; std::getline(stream, line);) {
    if (std::ranges::count(line, '.') > kMostDotsInLine) {
      Refuse("{}:{}: more than {} dots in a line", label, lines.size() + 1, kMostDotsInLine);
    }
    lines.push_back(line);
  }
  try {
    return Convert(toml::parse(text), "", 0, /*in_options=*/false, label);
  } catch (const toml::parse_error& error) {
    const size_t line = error.source().begin.line;
    Refuse("{}:{}: not valid TOML: {}{}", label, line, Printable(error.description()),
           line - 1 < lines.size() ? ", in " + Quoted(lines[line - 1]) : "");
  }
}

}  // namespace kvlab
