#include "common/reader/fields.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/spelling.h"

namespace kvlab {

using Type = TomlValue::Type;

std::string KeyLines::Locate(std::string_view path) const {
  while (true) {
    if (const auto found = lines.find(path); found != lines.end()) {
      return fmt::format("{}:{}", file, found->second);
    }
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) return file;
    path = path.substr(0, slash);
  }
}

Fields::Fields(const TomlValue& table, std::string path, Words known, KeyLines& lines)
    : table_(&table), path_(std::move(path)), known_(std::move(known)), lines_(&lines) {
  if (table.earlier_file == 0) lines_->lines.emplace(path_, table.line);
  Inherit(table);
}

void Fields::Inherit(const TomlValue& table) {
  if (table.type != Type::kTable) Expected(table, "a table");
  for (const TomlValue& value : table.children) {
    if (std::ranges::count(known_, value.key) == 0) {
      Blame(value,
            fmt::format("unknown key {}; {}", Quoted(value.key), Alternatives(value.key, known_)));
    }
    entries_.emplace(value.key, Entry{&value, generations_});
    if (value.earlier_file == 0) lines_->lines.emplace(PathOf(value.key), value.line);
  }
  ++generations_;
}

void Fields::DropIfOlder(std::string_view key, std::string_view cause) {
  const auto idle = entries_.find(key);
  const auto newer = entries_.find(cause);
  if (idle == entries_.end() || newer == entries_.end()) return;
  if (idle->second.generation > newer->second.generation) entries_.erase(idle);
}

void Fields::DropIfInherited(std::string_view key) {
  const auto found = entries_.find(key);
  if (found != entries_.end() && found->second.generation > 0) entries_.erase(found);
}

const TomlValue* Fields::Find(std::string_view key) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  const TomlValue* value = found->second.value;
  return sweep_ != nullptr ? &sweep_->Choose(*value, PathOf(key)) : value;
}

const TomlValue& Fields::Get(std::string_view key) const {
  if (const TomlValue* value = Find(key)) return *value;
  Blame(fmt::format("{} needs the key \"{}\"", path_.empty() ? "the file" : Quoted(table_->key),
                    key));
}

bool Fields::IsText(std::string_view key) const { return Has(key) && Get(key).type == Type::kText; }

std::string Fields::PathOf(std::string_view key) const {
  return path_.empty() ? std::string(key) : fmt::format("{}/{}", path_, key);
}

Fields Fields::Table(std::string_view key, Words known) const {
  Fields table(Get(key), PathOf(key), std::move(known), *lines_);
  table.sweep_ = sweep_;
  return table;
}

size_t Fields::Choice(std::string_view key, const Words& words, std::string_view also) const {
  const TomlValue& value = Get(key);
  const auto found = std::ranges::find(words, LowerAscii(value.text));
  if (value.type == Type::kText && found != words.end()) return found - words.begin();
  Blame(value,
        fmt::format("{} is {}; {}{}", key, value.Shown(), Alternatives(value.text, words), also));
}

std::vector<Fields> Fields::Tables(std::string_view key, const Words& known) const {
  std::vector<Fields> tables;
  for (const TomlValue* item : ItemsOf(Find(key))) {
    tables.emplace_back(*item, fmt::format("{}/{}", PathOf(key), tables.size()), known, *lines_);
  }
  return tables;
}

void Fields::Forbid(const Words& keys, std::string_view where) const {
  for (const std::string& key : keys) {
    if (Has(key)) Blame(Get(key), fmt::format("{} has no meaning {}", key, where));
  }
}

void Fields::Blame(const TomlValue& value, const std::string& message) const {
  Refuse("{}: {}", PlaceOf(value, lines_->file), message);
}

void Fields::Expected(const TomlValue& value, std::string_view what) const {
  Blame(value, fmt::format("{} is {}; allowed: {}", Printable(value.key), value.Shown(), what));
}

}  // namespace kvlab
