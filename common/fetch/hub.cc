#include "common/fetch/hub.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <string_view>
#include <utility>

#include "common/base/cache_files.h"
#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/hash.h"
#include "common/base/json_fields.h"
#include "common/base/spelling.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSha1Length = 40;
constexpr size_t kSha256Length = 64;
constexpr size_t kLongestName = 200;
// To learn a revision's commit, kvlab asks the Hub about this file. The answer names the commit
// even if the file is absent.
constexpr const char* kProbeFile = "config.json";

bool IsHex(std::string_view text, size_t length) {
  return text.size() == length && text.find_first_not_of("0123456789abcdef") == text.npos;
}

// Whether `name` is safe to use in a path or a message. It may contain only letters, digits, "-_.+"
// and slashes, and no part between slashes may be empty or start with a dot.
bool IsSafeName(std::string_view name, int max_slashes) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("-_.+/").find(static_cast<char>(c)) != std::string_view::npos;
  };
  const std::string framed = fmt::format("/{}/", name);
  return name.size() <= kLongestName && std::ranges::all_of(name, allowed) &&
         std::ranges::count(name, '/') <= max_slashes && framed.find("//") == framed.npos &&
         framed.find("/.") == framed.npos;
}

std::string RepoFolderName(std::string id) {
  if (!IsSafeName(id, 1) || id.find("--") != id.npos) {
    Refuse("the model {} is neither a folder nor a Hugging Face id such as Qwen/Qwen3.5-4B",
           Quoted(id));
  }
  if (const size_t slash = id.find('/'); slash != id.npos) id.replace(slash, 1, "--");
  return "models--" + id;
}

// Returns a file's hash or size from the Hub's special header `linked`, or else from the standard
// header `own`. On a redirect, `own` is not used, as it describes the redirect and not the file.
std::string FileHeader(const HttpResponse& response, const char* linked, const char* own) {
  const std::string value = response.Header(linked);
  return value.empty() && response.status == 200 ? response.Header(own) : value;
}

struct BlobInfo {
  std::string etag;  // The contents' SHA-256, or their git id.
  int64_t size = -1;
};

BlobInfo DescribeBlob(const HttpResponse& response, const std::string& url) {
  BlobInfo blob{.etag = FileHeader(response, "x-linked-etag", "etag")};
  if (blob.etag.empty()) blob.etag = response.Header("etag");
  if (blob.etag.starts_with("W/")) blob.etag.erase(0, 2);
  std::erase(blob.etag, '"');
  const std::string size = FileHeader(response, "x-linked-size", "content-length");
  std::from_chars(size.data(), size.data() + size.size(), blob.size);
  if (blob.size < 0 || !(IsHex(blob.etag, kSha1Length) || IsHex(blob.etag, kSha256Length))) {
    Fail(ErrorKind::kUnavailable, "cannot fetch {}: the server gave no hash and size for it", url);
  }
  return blob;
}

}  // namespace

HubSnapshot::HubSnapshot(HubSettings settings, std::string id, const std::string& revision,
                         DownloadProgress progress, bool needs_config)
    : settings_(std::move(settings)),
      id_(std::move(id)),
      progress_(std::move(progress)),
      needs_config_(needs_config),
      repo_(settings_.cache / RepoFolderName(id_)),
      commit_(ResolveRevision(revision.empty() ? "main" : revision)) {}

HttpRequest HubSnapshot::Request(const std::string& revision, const std::string& file) const {
  std::string path;
  for (const fs::path& part : fs::path(file)) path += "/" + PercentEncode(part.string());
  return {.url = fmt::format("{}/{}/resolve/{}{}", settings_.endpoint, id_, PercentEncode(revision),
                             path),
          .token = settings_.token,
          .first_pause = settings_.first_pause,
          .file_name = file,
          .progress = progress_};
}

std::string HubSnapshot::ResolveRevision(const std::string& revision) const {
  if (IsHex(revision, kSha1Length)) return revision;
  if (!IsSafeName(revision, 8)) {
    Refuse("the revision {} is not a branch, tag or commit", Quoted(revision));
  }
  const fs::path ref = repo_ / "refs" / revision;
  std::error_code unreadable;
  std::string cached = fs::is_regular_file(ref, unreadable) ? ReadFile(ref) : "";
  // A shell or an editor may have added a line end or a byte-order mark.
  std::erase_if(cached, [](unsigned char c) { return c <= ' ' || c > '~'; });
  const bool have_cached = IsHex(cached, kSha1Length);
  if (settings_.offline) {
    if (have_cached) return cached;
    Fail(ErrorKind::kUnavailable, "{} ({}) is not in the cache {}, and HF_HUB_OFFLINE is set", id_,
         revision, settings_.cache.string());
  }
  try {
    std::string commit = AskForCommit(revision);
    if (commit != cached) TryReplaceFile(ref, commit);
    return commit;
  } catch (const Error& error) {
    if (!have_cached || error.kind() == ErrorKind::kCancelled) throw;
    return cached;
  }
}

std::string HubSnapshot::AskForCommit(const std::string& revision) const {
  const HttpRequest request = Request(revision, kProbeFile);
  const HttpResponse response = HttpHead(request);
  if (response.Header("x-error-code") != "EntryNotFound") {
    RequireSuccess(response, revision);
  } else if (needs_config_) {
    Refuse(
        "{0} has no {1}; if it holds GGUF files, name one as in {0}:Q4_K_M, and if it is an "
        "adapter, merge it with PEFT's merge_and_unload() and give that model's folder",
        id_, kProbeFile);
  }
  std::string commit = response.Header("x-repo-commit");
  if (!IsHex(commit, kSha1Length)) {
    Fail(ErrorKind::kUnavailable, "cannot fetch {}: the server named no commit; is it the Hub?",
         request.url);
  }
  return commit;
}

void HubSnapshot::RequireSuccess(const HttpResponse& response, const std::string& revision) const {
  if (response.status < 400) return;
  const std::string code = response.Header("x-error-code");
  const char* advice = settings_.token.empty() ? "set HF_TOKEN to a token that has access"
                                               : "check that your Hugging Face token has access";
  if (code == "GatedRepo") {
    Fail(ErrorKind::kNotHere, "{} is gated: accept its terms at {}/{} and {}", id_,
         settings_.endpoint, id_, advice);
  }
  if (code == "RevisionNotFound") Refuse("{} has no revision {}", id_, revision);
  if (response.status == 401 || response.status == 403 || response.status == 404) {
    Fail(ErrorKind::kNotHere,
         "{} does not offer the model {} (HTTP status {}): check the id and, if it is private or "
         "gated, {}",
         settings_.endpoint, id_, response.status, advice);
  }
  Fail(ErrorKind::kUnavailable, "cannot fetch {} from {}: HTTP status {}", id_, settings_.endpoint,
       response.status);
}

std::vector<std::string> HubSnapshot::AskForFiles() const {
  constexpr int64_t kLongestList = 64 << 20;
  const fs::path list = repo_ / ".kvlab" / (commit_ + ".json");
  const auto names_in = [&](const fs::path& file) {
    const JsonFile answer(ReadFile(file), fmt::format("the Hub's list of the files of {}", id_));
    std::vector<std::string> names;
    for (const JsonField& entry : answer.root()["siblings"].Items())
      names.push_back(entry["rfilename"].Text());
    return names;
  };
  if (Exists(list)) return names_in(list);
  if (settings_.offline) {
    Fail(ErrorKind::kUnavailable, "{} is not in the cache {}, and HF_HUB_OFFLINE is set", id_,
         settings_.cache.string());
  }
  HttpRequest request = Request(commit_, "the list of files");
  request.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_, commit_);
  WritableFile lock(settings_.cache / ".locks" / repo_.filename() / (commit_ + ".lock"));
  lock.Lock([&] { request.Report(0, 0); });
  const fs::path partial = list.string() + ".incomplete";
  std::error_code absent;
  fs::remove(partial, absent);
  HttpDownload(request, partial, kLongestList);
  std::vector<std::string> names = names_in(partial);
  CheckFile(std::rename(partial.c_str(), list.c_str()) == 0, list);
  return names;
}

std::vector<std::string> HubSnapshot::ListFiles() const {
  try {
    return AskForFiles();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUnavailable || !Exists(folder())) throw;
  }
  std::vector<std::string> names;
  std::error_code unreadable;
  for (const fs::path& file : fs::recursive_directory_iterator(folder(), unreadable))
    names.push_back(file.lexically_relative(folder()));
  return names;
}

bool HubSnapshot::IsCached(const std::string& file) const { return Exists(folder() / file); }

bool HubSnapshot::TryFetch(const std::string& file) {
  if (!IsSafeName(file, 4))
    Refuse("{} names a file {} that is not a plain name", id_, Quoted(file));
  if (IsCached(file)) return true;
  const fs::path absence = repo_ / ".no_exist" / commit_ / file;
  if (Exists(absence)) return false;
  if (settings_.offline) {
    Fail(ErrorKind::kUnavailable, "{} of {} is not in the cache {}, and HF_HUB_OFFLINE is set",
         file, id_, settings_.cache.string());
  }

  const HttpRequest request = Request(commit_, file);
  const HttpResponse response = HttpHead(request);
  const std::string code = response.Header("x-error-code");
  if (code == "EntryNotFound") TryReplaceFile(absence, "");
  // A mirror may answer 404 with no error code. The file is then not recorded as absent, because
  // the Hub itself may have it.
  if (code == "EntryNotFound" || (code.empty() && response.status == 404)) return false;
  RequireSuccess(response, commit_);

  const BlobInfo blob = DescribeBlob(response, request.url);
  WritableFile lock(settings_.cache / ".locks" / repo_.filename() / (blob.etag + ".lock"));
  lock.Lock([&] { request.Report(0, blob.size); });
  DownloadBlob(request, blob.etag, blob.size);

  const fs::path link = folder() / file;
  CreateParentFolder(link);
  // Another process may have made the same link first.
  const fs::path target = (repo_ / "blobs" / blob.etag).lexically_relative(link.parent_path());
  const bool linked = symlink(target.c_str(), link.c_str()) == 0;
  CheckFile(linked || IsCached(file), link, "create the link");
  return true;
}

void HubSnapshot::DownloadBlob(const HttpRequest& request, const std::string& etag,
                               int64_t size) const {
  const fs::path blob = repo_ / "blobs" / etag;
  if (Exists(blob)) return;
  const fs::path partial = blob.string() + ".incomplete";
  std::error_code error;
  // If a resumed download has the wrong hash, the bytes from before may be at fault, so the whole
  // file is downloaded once more.
  for (int tries = Exists(partial) ? 2 : 1; tries > 0; --tries) {
    HttpDownload(request, partial, size);
    if (etag == (etag.size() == kSha1Length ? GitBlobSha1OfFile(partial) : Sha256OfFile(partial)))
      return CheckFile(std::rename(partial.c_str(), blob.c_str()) == 0, blob);
    fs::remove(partial, error);
  }
  Fail(ErrorKind::kUnavailable, "{} arrived damaged: it does not have the hash {}", request.url,
       etag);
}

fs::path HubSnapshot::Fetch(const std::string& file) {
  if (!TryFetch(file)) Refuse("{} has no {} at commit {}", id_, file, commit_);
  return folder() / file;
}

}  // namespace kvlab
