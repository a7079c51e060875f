#include "engine/backend/cuda/cudnn_library.h"

#include <dlfcn.h>

#include "engine/backend/cuda/cudnn_refusal.h"

namespace kvlab::cuda::cudnn {
namespace {

std::string VersionText(size_t version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

// The advice is to install into a new folder, as a normal install could replace PyTorch's cuDNN.
[[noreturn]] void FailWithAdvice(const std::string& cause) {
  Fail(ErrorKind::kUnavailable,
       "{}; run `pip install --target FOLDER nvidia-cudnn-cu12 nvidia-cuda-nvrtc-cu12` with a new "
       "folder, and set KVLAB_CUDNN to FOLDER/nvidia/cudnn/lib/{}",
       cause, kLibraryName);
}

void RequireDriverFor(const std::string& file, size_t cuda_version) {
  const int needed = static_cast<int>(cuda_version / 1000);
  int driver = 0;
  if (cudaDriverGetVersion(&driver) == cudaSuccess && driver / 1000 < needed) {
    FailWithAdvice(fmt::format("{} is for CUDA {}, and the NVIDIA driver goes up to CUDA {}", file,
                               needed, driver / 1000));
  }
}

// The library is never unloaded, because it registers handlers that run when the process exits.
Functions Load(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_NOW);
  if (library == nullptr) FailWithAdvice(dlerror());
  const auto find = [&]<typename Function>(const char* name, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) FailWithAdvice(fmt::format("{} has no {}", file, name));
  };
  Functions functions{};
  find("cudnnGetVersion", functions.version);
  if (functions.version() < kOldestVersion) {
    FailWithAdvice(fmt::format("{} is version {}, and {} or later is needed", file,
                               VersionText(functions.version()), VersionText(kOldestVersion)));
  }
  size_t (*cuda_version)() = nullptr;
  find("cudnnGetCudartVersion", cuda_version);
  RequireDriverFor(file, cuda_version());
  find("cudnnGetErrorString", functions.describe);
  find("cudnnCreate", functions.create);
  find("cudnnDestroy", functions.destroy);
  find("cudnnSetStream", functions.set_stream);
  find("cudnnBackendCreateDescriptor", functions.create_descriptor);
  find("cudnnBackendDestroyDescriptor", functions.destroy_descriptor);
  find("cudnnBackendSetAttribute", functions.set);
  find("cudnnBackendGetAttribute", functions.get);
  find("cudnnBackendFinalize", functions.finalize);
  find("cudnnBackendExecute", functions.execute);
  return functions;
}

}  // namespace

Library::Library(const std::string& file, cudaStream_t stream)
    : functions_(Load(file)), handle_(nullptr, functions_.destroy) {
  void* handle = nullptr;
  Check(functions_.create(&handle), "starting");
  handle_.reset(handle);
  Check(functions_.set_stream(handle, stream), "starting");
}

std::string Library::Version() const { return VersionText(functions_.version()); }

Object Library::Blank(Kind kind) const {
  void* descriptor = nullptr;
  Check(functions_.create_descriptor(kind, &descriptor), "making a descriptor");
  return {descriptor, functions_.destroy_descriptor};
}

Object Library::Make(Kind kind, std::span<const Setting> settings) const {
  Object object = Blank(kind);
  for (const auto& [attribute, element, values, count] : settings) {
    Check(functions_.set(object.get(), attribute, element, count, values), "setting an attribute");
  }
  Check(functions_.finalize(object.get()), "finalizing a descriptor");
  return object;
}

int64_t Library::Get(const Object& object, Attribute attribute, Element element, int64_t room,
                     void* values) const {
  int64_t count = 0;
  Check(functions_.get(object.get(), attribute, element, room, &count, values),
        "reading an attribute");
  return count;
}

void Library::Execute(const Object& plan, const Object& pack) const {
  Check(functions_.execute(handle(), plan.get(), pack.get()), "attention");
}

void Library::Check(Status status, std::string_view what) const {
  if (status == 0) return;
  const std::string message =
      fmt::format("cuDNN failed in {}: {}", what, functions_.describe(status));
  if (status >= kBadParameter && status < kInternalError) throw Refusal(message);
  throw Error(status == kDeviceAllocationFailed ? ErrorKind::kOutOfMemory : ErrorKind::kUnavailable,
              message);
}

}  // namespace kvlab::cuda::cudnn
