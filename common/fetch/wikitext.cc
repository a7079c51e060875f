#include "common/fetch/wikitext.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/fetch/hub.h"
#include "common/fetch/pinned_zip.h"

namespace kvlab {
namespace {

constexpr const char* kArchive = "wikitext-2-raw-v1.zip";

// These are the files of WikiText-2 (Merity, Xiong, Bradbury and Socher, 2016), in the same order
// as kWikiTextNames. They come from the archive that llama.cpp uses.
constexpr std::array<PinnedFile, kWikiTextNames.size()> kSplits = {{
    {"wikitext-2-raw/wiki.test.raw", 1'290'590,
     "173c87a53759e0201f33e0ccf978e510c2042d7f2cb78229d9a50d79b9e7dd08"},
    {"wikitext-2-raw/wiki.valid.raw", 1'146'846,
     "4cd0f6876d07a413aa911261ff6d363c72d757d47f0fdd6015702014c89cb9c7"},
    {"wikitext-2-raw/wiki.train.raw", 10'940'747,
     "6707892fa3788b5ab9ed78ab5ff37d9fe825f6011a2ad4fcd6a6d467f0e7da57"},
}};

void Download(const PinnedFile& split, const DownloadProgress& progress) {
  const HubSettings hub = HubSettings::FromEnvironment();
  if (hub.offline) Fail(ErrorKind::kUnavailable, "HF_HUB_OFFLINE is set");
  // The data is public, so no token is sent.
  const HttpRequest request{
      .url = fmt::format("{}/datasets/ggml-org/ci/resolve/main/{}", hub.endpoint, kArchive),
      .file_name = kArchive,
      .progress = progress};
  // The training split, which is last in kSplits, is large, so it is unpacked only if it is wanted.
  const size_t count = kSplits.size() - (&split == &kSplits.back() ? 0 : 1);
  FetchPinnedZip(request, std::span(kSplits).first(count), CacheFolder());
}

}  // namespace

std::filesystem::path FetchWikiText(std::string_view source, const DownloadProgress& progress) {
  const auto* const name = std::ranges::find(kWikiTextNames, LowerAscii(source));
  if (name == kWikiTextNames.end())
    Refuse("unknown text {}: the built-in ones are {}", source, fmt::join(kWikiTextNames, ", "));
  const PinnedFile& split = kSplits[name - kWikiTextNames.begin()];
  std::filesystem::path file = CacheFolder() / split.path;
  try {
    if (!split.IsIn(CacheFolder())) Download(split, progress);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable) throw;
    Fail(ErrorKind::kUnavailable,
         "cannot download {} ({}); give a local file with --text FILE or --calibration FILE, or "
         "put a copy at {}",
         source, error.what(), file.string());
  }
  return file;
}

}  // namespace kvlab
