#include "worker/loop/model_roots.h"

#include <arpa/inet.h>

#include <algorithm>

#include "common/base/spelling.h"
#include "common/wire/address.h"

namespace kvlab {
namespace {

namespace fs = std::filesystem;

ModelSpec ModelOf(const PrepareJob& job) { return job.experiment.model; }
ModelSpec ModelOf(const Span& span) { return span.model.spec; }
ModelSpec ModelOf(const ArmBatch& batch) { return ModelOf(batch.samples.at(0)); }
ModelSpec ModelOf(const ProbeJob& job) { return ModelOf(job.span); }
ModelSpec ModelOf(const DumpJob& job) { return ModelOf(job.pass.span); }

}  // namespace

bool IsLocalAddress(const std::string& address) {
  const std::string host = LowerAscii(address.substr(0, address.rfind(':')));
  in_addr number{};
  return address.starts_with(kUnixPrefix) || host == "localhost" || host == "[::1]" ||
         (host.starts_with("127.") && inet_pton(AF_INET, host.c_str(), &number) == 1);
}

ModelRoots::ModelRoots(const std::vector<std::string>& roots) {
  for (const std::string& root : roots) {
    std::error_code unreadable;
    if (!fs::is_directory(root, unreadable)) {
      Refuse("--model-root is {}, which is not a folder", Quoted(root));
    }
    roots_.push_back(fs::canonical(root));
  }
}

void ModelRoots::Admit(const JobInput& input) const {
  const ModelSpec model = std::visit([](const auto& job) { return ModelOf(job); }, input);
  // Hugging Face ids are safe, because HubSnapshot refuses an id or a revision that is a path.
  if (!model.is_folder()) return;
  std::error_code missing;
  const fs::path folder = fs::canonical(model.source, missing);
  const auto holds_it = [&](const fs::path& root) {
    return std::mismatch(root.begin(), root.end(), folder.begin(), folder.end()).first ==
           root.end();
  };
  if (!missing && std::ranges::any_of(roots_, holds_it)) return;
  Fail(ErrorKind::kNotHere, "the model {} is not a folder under a --model-root of this worker",
       Printable(model.source));
}

}  // namespace kvlab
