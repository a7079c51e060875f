#include "engine/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <tuple>
#include <utility>
#include <vector>

#include "common/base/error.h"
#include "engine/tokenizer/unicode.h"

namespace kvlab {
namespace {

constexpr int32_t kMergedAway = -1;

// Returns the character that stands for each byte in a GPT-2 style vocabulary. A byte that is
// visible in Latin-1 stands for itself, and the others get U+0100 and up, in order.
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

std::string Boundary(std::string_view left, std::string_view right) {
  return std::string(LastCharacter(left)).append(FirstCharacter(right));
}

}  // namespace

BytePairModel::BytePairModel(const JsonField& model, bool bytes)
    : fuse_unknown_(model["fuse_unk"].Flag(false)),
      bytes_(bytes),
      ignore_merges_(model["ignore_merges"].Flag(false)) {
  RefuseOtherModels(model);
  for (const auto& [token, id] : model["vocab"].Members()) {
    vocab_.emplace(token, static_cast<int32_t>(id.Integer(0, kMaxTokenId)));
  }
  if (vocab_.empty()) model["vocab"].Reject("it must list the tokens");
  if (!bytes && !model["merges"].given() && model["scores"].given()) {
    DeriveMerges(model["scores"]);
  } else {
    ReadMerges(model["merges"]);
  }

  if (!bytes) {
    for (int byte = 0; byte < 256 && model["byte_fallback"].Flag(false); ++byte)
      byte_ids_[byte] = Find(fmt::format("<0x{:02X}>", byte));
    if (!model["unk_token"].given()) return;
    unknown_ = Find(model["unk_token"].Text());
    if (!unknown_) model["unk_token"].Reject("it is not in the vocabulary");
    return;
  }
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
    if (!bytes_) boundaries_.insert(Boundary(left, right));
  }
}

// Builds the merges of a SentencePiece vocabulary, which has only a score for each token. Any two
// neighbours that together spell a token can merge. The merge with the highest score goes first,
// and a tie goes to the leftmost, so merges with equal scores must get the same rank.
void BytePairModel::DeriveMerges(const JsonField& scores) {
  constexpr size_t kLongestToken = 256;  // The work grows with the square of a token's length.
  std::vector<double> by_id;
  for (const JsonField& score : scores.Items()) by_id.push_back(score.Number(-1e300, 1e300));
  std::vector<double> ranked = by_id;
  std::ranges::sort(ranked, std::greater<>());
  for (const auto& [token, id] : vocab_) {
    if (id >= std::ssize(by_id)) scores.Reject(fmt::format("it has none for token {}", id));
    if (token.size() > kLongestToken)
      Refuse("tokenizer.json: token {} has more than {} bytes", id, kLongestToken);
    const auto rank = static_cast<int32_t>(
        std::ranges::lower_bound(ranked, by_id[id], std::greater<>()) - ranked.begin());
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const std::string start = token.substr(0, cut);
      const std::optional<int32_t> left = Find(start);
      const std::optional<int32_t> right = left ? Find(token.substr(cut)) : std::nullopt;
      if (!right) continue;
      merges_[PairKey(*left, *right)] = {rank, id};
      boundaries_.insert(Boundary(start, token.substr(cut)));
    }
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

std::string BytePairModel::Spelling(std::string_view text) const {
  if (!bytes_) return std::string(text);
  std::string spelling;
  for (const unsigned char byte : text) spelling += ByteSpellings()[byte];
  return spelling;
}

int64_t BytePairModel::CountStartingWith(std::string_view start) const {
  return std::ranges::count_if(vocab_,
                               [&](const auto& entry) { return entry.first.starts_with(start); });
}

void BytePairModel::Encode(std::string_view word, int64_t offset, Tokens& out) const {
  if (const auto whole = ignore_merges_ ? Find(Spelling(word)) : std::nullopt) {
    out.Append(*whole, offset);
    return;
  }
  if (!bytes_) return EncodeCharacters(word, offset, out);
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  for (std::string_view rest = word; !rest.empty();) {
    const std::string_view character = FirstCharacter(rest);
    rest.remove_prefix(character.size());
    for (const unsigned char byte : character) {
      if (const auto id = byte_ids_[byte]) {
        symbols.push_back({*id, offset});
      } else {
        out.lost.emplace(character);
      }
      ++offset;
    }
  }
  Flush(symbols, out);
}

// The unknown token is delayed until after any byte-fallback tokens that directly follow it,
// because Hugging Face's `tokenizers` emits them in that order.
void BytePairModel::EncodeCharacters(std::string_view word, int64_t offset, Tokens& out) const {
  std::vector<Symbol> symbols;
  int64_t unknown_at = -1;
  const auto add_unknown = [&] {
    if (unknown_at >= 0) symbols.push_back({*unknown_, std::exchange(unknown_at, -1)});
  };
  const auto has_token = [&](unsigned char byte) { return byte_ids_[byte].has_value(); };
  std::string_view previous;  // The previous character, or empty if it has no token of its own.
  for (std::string_view rest = word; !rest.empty();) {
    const std::string_view character = FirstCharacter(rest);
    const int64_t at = offset + (rest.data() - word.data());
    rest.remove_prefix(character.size());
    const std::optional<int32_t> id = Find(std::string(character));
    if (id) {
      add_unknown();
      if (!previous.empty() && !boundaries_.contains(Boundary(previous, character)))
        Flush(symbols, out);
      symbols.push_back({*id, at});
    } else if (std::ranges::all_of(character, has_token)) {
      for (const unsigned char byte : character) symbols.push_back({*byte_ids_[byte], at});
      if (unknown_at >= 0) unknown_at = at;
    } else {
      out.lost.emplace(character);
      if (!fuse_unknown_) add_unknown();
      if (unknown_ && unknown_at < 0) unknown_at = at;
    }
    previous = id ? character : "";
  }
  add_unknown();
  Flush(symbols, out);
}

void BytePairModel::Flush(std::vector<Symbol>& symbols, Tokens& out) const {
  const int64_t end = std::ssize(symbols);
  for (int64_t i = 0; i < end; ++i) {
    symbols[i].previous = i - 1;
    symbols[i].next = i + 1;
  }
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left].id == kMergedAway || symbols[left].next == end) return nullptr;
    return FindMerge(symbols[left].id, symbols[symbols[left].next].id);
  };
  // Apply the merge of lowest rank first, and the leftmost on a tie. An earlier merge can make a
  // queued one invalid, so each is checked again when it is popped.
  using Candidate = std::tuple<int32_t, int64_t, int32_t>;  // The rank, left symbol and new id.
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto propose = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left, merge->id);
  };
  for (int64_t i = 0; i < end; ++i) propose(i);
  while (!queue.empty()) {
    const auto [rank, at, id] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->id != id) continue;
    Symbol& left = symbols[at];
    Symbol& right = symbols[left.next];
    left.id = id;
    left.next = right.next;
    right.id = kMergedAway;
    if (left.next != end) symbols[left.next].previous = at;
    propose(left.previous);
    propose(at);
  }
  for (int64_t i = 0; i != end; i = symbols[i].next) out.Append(symbols[i].id, symbols[i].offset);
  symbols.clear();
}

}  // namespace kvlab
