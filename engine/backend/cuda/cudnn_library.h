#pragma once

#include <cuda_runtime.h>

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/backend/cuda/cudnn_api.h"

namespace kvlab::cuda::cudnn {

using Object = std::unique_ptr<void, Status (*)(void*)>;

struct Setting {
  Attribute attribute;
  Element element;
  const void* values;
  int64_t count = 1;
};

// cuDNN, loaded at run time, with a handle on one stream. A method that fails throws Refusal, or an
// Error of kind kOutOfMemory or kUnavailable.
class Library {
 public:
  // Throws if `file` cannot be loaded, is too old, or cannot use the current device.
  Library(const std::string& file, cudaStream_t stream);

  std::string Version() const;
  void* handle() const { return handle_.get(); }

  Object Blank(Kind kind) const;
  // Returns a finalized descriptor. The objects that its settings name must outlive it.
  Object Make(Kind kind, std::span<const Setting> settings) const;
  Object Make(Kind kind, std::initializer_list<Setting> settings) const {
    return Make(kind, std::span(settings));
  }
  // Reads up to `room` elements of an attribute into `values`, and returns how many it has in all.
  int64_t Get(const Object& object, Attribute attribute, Element element, int64_t room,
              void* values) const;
  void Execute(const Object& plan, const Object& pack) const;

 private:
  void Check(Status status, std::string_view what) const;

  Functions functions_;
  Object handle_;
};

}  // namespace kvlab::cuda::cudnn
