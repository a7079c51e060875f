#include "server/reuse_key.h"

#include <utility>

#include "common/hash.h"
#include "common/wire/encoding.h"

namespace kvlab {

std::string ReuseKey(ArmJob job, const WorkerIdentity& worker) {
  // The fingerprint stands for the model, wherever its files are.
  job.span.model.spec.source.clear();
  job.span.model.spec.revision.clear();
  job.arm.name.clear();
  job.arm.reported_kl.clear();
  for (Table& table : job.tables) table.owner.clear();
  return Sha256(fmt::format("{} {:?} {:?}", Sha256(Encode(Lease{.arm = std::move(job)})),
                            DeviceKind(worker.device), worker.engine));
}

}  // namespace kvlab
