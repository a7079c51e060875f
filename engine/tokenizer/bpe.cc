#include "engine/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "common/base/error.h"

namespace kvlab {
namespace {

constexpr int32_t kMergedAway = -1;

// A visible Latin-1 byte stands for itself; the others take U+0100 and up, in order.
const std::array<std::string, 256>& ByteSpellings() {
  static const std::array<std::string, 256> spellings = [] {
    std::array<std::string, 256> table;
    int spare = 0x100;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      const int code = visible ? byte : spare++;
      if (code >= 0x80) table[byte] += static_cast<char>(0xC0 | code >> 6);
      table[byte] += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3F) : code);
    }
    return table;
  }();
  return spellings;
}

int64_t PairKey(int32_t left, int32_t right) { return int64_t{left} << 32 | right; }

// A merge is written "a b" or ["a", "b"].
std::pair<std::string, std::string> MergedPair(const JsonField& merge) {
  if (merge.is_text()) {
    const std::string line = merge.Text();
    const size_t space = line.find(' ');
    if (std::ranges::count(line, ' ') == 1) return {line.substr(0, space), line.substr(space + 1)};
  } else if (const std::vector<JsonField> pair = merge.Items(); pair.size() == 2) {
    return {pair[0].Text(), pair[1].Text()};
  }
  merge.Reject("expected two tokens");
}

void RefuseOtherModels(const JsonField& model) {
  if (model["type"].Text("BPE") != "BPE") model["type"].Reject("only BPE is supported");
  if (model["dropout"].Number(0, 1, 0) != 0) model["dropout"].Reject("it makes tokens random");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].Text("").empty()) model[affix].Reject("it is supported only when empty");
  }
}

// One of a word's tokens, linked to its neighbours by index.
struct Symbol {
  int32_t id = 0;
  int64_t offset = 0;
  int64_t previous = 0;
  int64_t next = 0;
};

struct Candidate {
  int32_t rank = 0;
  int64_t left = 0;
  int32_t id = 0;

  auto operator<=>(const Candidate&) const = default;
};

}  // namespace

BytePairModel::BytePairModel(const JsonField& model)
    : ignore_merges_(model["ignore_merges"].Flag(false)) {
  RefuseOtherModels(model);
  for (const auto& [token, id] : model["vocab"].Members()) {
    vocab_.emplace(token, static_cast<int32_t>(id.Integer(0, kMaxTokenId)));
  }
  if (vocab_.empty()) model["vocab"].Reject("it must list the tokens");
  ReadMerges(model["merges"]);

  for (int byte = 0; byte < 256; ++byte) byte_ids_[byte] = Find(ByteSpellings()[byte]);
  if (std::ranges::any_of(byte_ids_, [](const auto& id) { return !id; })) {
    constexpr std::string_view kReason = "that is supported only when every byte has a token";
    if (model["unk_token"].given()) model["unk_token"].Reject(kReason);
    if (model["byte_fallback"].Flag(false)) model["byte_fallback"].Reject(kReason);
  }
}

void BytePairModel::ReadMerges(const JsonField& merges) {
  if (!merges.given()) merges.Reject("expected an array");
  int32_t rank = 0;
  for (const JsonField& merge : merges.Items()) {
    if (merge.is_text() && merge.Text().starts_with("#version")) continue;
    const auto id_of = [&merge, this](const std::string& token) {
      const std::optional<int32_t> id = Find(token);
      if (!id) merge.Reject(fmt::format("{} is not in the vocabulary", Quoted(token)));
      return *id;
    };
    const auto [left, right] = MergedPair(merge);
    merges_[PairKey(id_of(left), id_of(right))] = {rank++, id_of(left + right)};
  }
}

std::optional<int32_t> BytePairModel::Find(const std::string& token) const {
  const auto entry = vocab_.find(token);
  return entry == vocab_.end() ? std::nullopt : std::optional(entry->second);
}

const BytePairModel::Merge* BytePairModel::FindMerge(int32_t left, int32_t right) const {
  const auto entry = merges_.find(PairKey(left, right));
  return entry == merges_.end() ? nullptr : &entry->second;
}

std::optional<int32_t> BytePairModel::FindWhole(std::string_view word) const {
  std::string spelling;
  for (const unsigned char byte : word) spelling += ByteSpellings()[byte];
  return Find(spelling);
}

void BytePairModel::Encode(std::string_view word, int64_t offset, Tokens& out) const {
  if (const auto whole = ignore_merges_ ? FindWhole(word) : std::nullopt) {
    out.Append(*whole, offset);
    return;
  }
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  for (const unsigned char byte : word) {
    const int64_t index = std::ssize(symbols);
    if (const auto id = byte_ids_[byte]) symbols.push_back({*id, offset, index - 1, index + 1});
    ++offset;
  }
  const int64_t end = std::ssize(symbols);

  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].id == kMergedAway || symbols[left].next == end) return nullptr;
    return FindMerge(symbols[left].id, symbols[symbols[left].next].id);
  };
  // Lowest rank first, then leftmost. An entry may be stale by the time it comes up.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto propose = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) queue.push({merge->rank, left, merge->id});
  };
  for (int64_t i = 0; i < end; ++i) propose(i);
  while (!queue.empty()) {
    const Candidate best = queue.top();
    queue.pop();
    const Merge* merge = merge_at(best.left);
    if (merge == nullptr || merge->id != best.id) continue;
    Symbol& left = symbols[best.left];
    Symbol& right = symbols[left.next];
    left.id = best.id;
    left.next = right.next;
    right.id = kMergedAway;
    if (left.next != end) symbols[left.next].previous = best.left;
    propose(left.previous);
    propose(best.left);
  }
  for (int64_t i = 0; i != end; i = symbols[i].next) out.Append(symbols[i].id, symbols[i].offset);
}

}  // namespace kvlab
