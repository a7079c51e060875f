#include "server/coordinator/reuse_key.h"

#include <utility>

#include "common/base/hash.h"
#include "common/wire/encoding.h"

namespace kvlab {
namespace {

void ClearWhatDecidesNothing(Quantizer& quantizer) {
  for (Codec* codec : {&quantizer.codec, &quantizer.keep.high}) {
    codec->timeout = 0;
    codec->tables.clear();  // The job has the tables themselves.
  }
}

}  // namespace

std::string ReuseKey(ArmJob job, const WorkerIdentity& worker) {
  // The fingerprint stands for the model, wherever its files are.
  job.span.model.spec.source.clear();
  job.span.model.spec.revision.clear();
  job.companions.clear();
  job.experiment_id = 0;
  if (job.arm.evict) job.arm.evict->scorer.timeout = 0;
  job.arm.name.clear();
  job.arm.reported_kl.clear();
  ClearWhatDecidesNothing(job.arm.keys);
  ClearWhatDecidesNothing(job.arm.values);
  for (LayerRule& rule : job.arm.layers) {
    if (rule.evict) rule.evict->scorer.timeout = 0;
    if (rule.keys) ClearWhatDecidesNothing(*rule.keys);
    if (rule.values) ClearWhatDecidesNothing(*rule.values);
  }
  for (Script& script : job.scripts) script.name.clear();
  for (Table& table : job.tables) table.owner.clear();
  return Sha256(fmt::format("{} {:?} {:?}", Sha256(Encode(Lease{.arm = std::move(job)})),
                            DeviceKind(worker.device), worker.engine));
}

}  // namespace kvlab
