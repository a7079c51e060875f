#pragma once

#include "common/job/dump_part.h"
#include "common/results/report.h"
#include "common/results/tokens.h"
#include "kvlab/v1/service.pb.h"

// These convert between plain structs and Protobuf messages. To add a field, add it to the struct,
// to the message, and to the struct's KVLAB_FIELDS line in convert.cc.
namespace kvlab {

// Each row pairs a struct that is sent or stored by itself with its Protobuf message.
#define KVLAB_WIRE_TYPES(ROW)                  \
  ROW(ArmBatch, ArmBatch)                      \
  ROW(Change, ChangeResponse)                  \
  ROW(Deletion, DeleteResponse)                \
  ROW(DiskUse, DiskUse)                        \
  ROW(DumpPart, DumpPart)                      \
  ROW(DumpUpdate, DumpUpdate)                  \
  ROW(Experiment, Experiment)                  \
  ROW(ExperimentStatus, ExperimentStatus)      \
  ROW(ExperimentSummary, ExperimentSummary)    \
  ROW(JobKey, JobKey)                          \
  ROW(Offer, LeaseJobResponse)                 \
  ROW(Outcome, Outcome)                        \
  ROW(Prepared, Prepared)                      \
  ROW(Progress, Progress)                      \
  ROW(Report, Report)                          \
  ROW(SpanTokens, SpanTokens)                  \
  ROW(StoredExperiment, GetExperimentResponse) \
  ROW(SubmitOptions, SubmitOptions)            \
  ROW(Table, Table)                            \
  ROW(WorkerIdentity, WorkerIdentity)          \
  ROW(WorkerStatus, WorkerStatus)

// FromProto refuses an enum value that this version does not know.
#define KVLAB_DECLARE_CONVERSIONS(Struct, Message) \
  v1::Message ToProto(const Struct& value);        \
  Struct FromProto(const v1::Message& message);
KVLAB_WIRE_TYPES(KVLAB_DECLARE_CONVERSIONS)
#undef KVLAB_DECLARE_CONVERSIONS

}  // namespace kvlab
