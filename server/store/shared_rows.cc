#include "server/store/shared_rows.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/hash.h"
#include "common/wire/encoding.h"
#include "server/store/store.h"

namespace kvlab {
namespace {

// A tokenized text is stored in chunks of a fixed size, so that experiments on the same text can
// share them. If one experiment needs less of the text, only its last chunk is different.
constexpr size_t kChunkTokens = 4096;
constexpr size_t kChunkTextBytes = 16384;

template <typename Container>
Container SliceOf(const Container& all, size_t first, size_t count) {
  const auto at = [&](size_t index) { return all.begin() + std::min(index, all.size()); };
  return Container(at(first), at(first + count));
}

// Moves the tokens, text and calibrated arrays (`tables`) out of `prepared`, into chunks that
// experiments can share. Each table's `owner` and `sharers` stay in `prepared`, so that equal
// tables give equal chunks even if they belong to arms with different names.
std::vector<Prepared> TakeChunks(Prepared& prepared) {
  const std::vector<int32_t> tokens = std::exchange(prepared.tokens, {});
  const std::vector<int64_t> offsets = std::exchange(prepared.offsets, {});
  const std::string text = std::exchange(prepared.text, {});
  std::vector<Prepared> chunks;
  for (size_t first = 0; first < std::max(tokens.size(), offsets.size()); first += kChunkTokens) {
    chunks.push_back({.tokens = SliceOf(tokens, first, kChunkTokens),
                      .offsets = SliceOf(offsets, first, kChunkTokens)});
  }
  for (size_t first = 0; first < text.size(); first += kChunkTextBytes) {
    chunks.push_back({.text = SliceOf(text, first, kChunkTextBytes)});
  }
  for (Table& table : prepared.tables) {
    Table owner_only{.owner = std::exchange(table.owner, {}),
                     .sharers = std::exchange(table.sharers, {})};
    chunks.emplace_back().tables.push_back(std::exchange(table, std::move(owner_only)));
  }
  return chunks;
}

std::optional<Prepared> SelectWithoutChunks(Database& db, int64_t id) {
  const auto bytes =
      db.Value<std::string>("SELECT prepared FROM preparations WHERE experiment_id = ?", id);
  if (!bytes) return std::nullopt;
  return DecodePrepared(*bytes);
}

}  // namespace

void InsertReferences(Database& db, int64_t id, const Experiment& experiment) {
  constexpr const char* kUseText = "INSERT OR IGNORE INTO text_uses VALUES (?, ?)";
  db.Run(kUseText, id, experiment.text.sha256);
  if (experiment.calibration) db.Run(kUseText, id, experiment.calibration->text.sha256);
  for (const int64_t base : {experiment.extends, experiment.repeats}) {
    if (base <= 0 || base >= id) continue;
    db.Run(
        "INSERT OR IGNORE INTO ancestors "
        "SELECT ?1, ?2 UNION SELECT ?1, ancestor_id FROM ancestors WHERE experiment_id = ?2",
        id, base);
  }
}

void InsertPreparation(Database& db, int64_t id, Prepared prepared) {
  int64_t position = 0;
  for (const Prepared& chunk : TakeChunks(prepared)) {
    const std::string contents = Encode(chunk);
    const std::string sha256 = Sha256(contents);
    db.Run("INSERT OR IGNORE INTO chunks (sha256, contents) VALUES (?, ?)", sha256, Blob(contents));
    db.Run("INSERT INTO chunk_uses SELECT ?, ?, id FROM chunks WHERE sha256 = ?", id, position++,
           sha256);
  }
  db.Run("INSERT INTO preparations VALUES (?, ?)", id, Blob(Encode(prepared)));
}

std::optional<Prepared> SelectPreparation(Database& db, int64_t id) {
  std::optional<Prepared> prepared = SelectWithoutChunks(db, id);
  if (!prepared) return std::nullopt;
  Query rows = db.Select(
      "SELECT contents FROM chunk_uses CROSS JOIN chunks ON id = chunk_id "
      "WHERE experiment_id = ? ORDER BY position",
      id);
  size_t tables = 0;
  for (std::string contents; rows.Next(contents);) {
    Prepared chunk = DecodePrepared(contents);
    prepared->tokens.insert(prepared->tokens.end(), chunk.tokens.begin(), chunk.tokens.end());
    prepared->offsets.insert(prepared->offsets.end(), chunk.offsets.begin(), chunk.offsets.end());
    prepared->text += chunk.text;
    for (Table& table : chunk.tables) {
      Table& place = prepared->tables.at(tables++);
      table.owner = place.owner;
      table.sharers = place.sharers;
      place = std::move(table);
    }
  }
  return prepared;
}

std::optional<Prepared> Store::LoadPrepared(int64_t id) { return SelectPreparation(*db_, id); }

std::string Store::FingerprintOf(int64_t id) {
  return SelectWithoutChunks(*db_, id).value_or(Prepared{}).model.fingerprint;
}

void DeleteUnusedRows(Database& db) {
  db.Run("DELETE FROM texts WHERE sha256 NOT IN (SELECT sha256 FROM text_uses)");
  db.Run("DELETE FROM chunks WHERE id NOT IN (SELECT chunk_id FROM chunk_uses)");
  db.Run("DELETE FROM deleted_ancestors WHERE id NOT IN (SELECT ancestor_id FROM ancestors)");
}

}  // namespace kvlab
