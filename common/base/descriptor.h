#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// These are thin wrappers of POSIX calls. When one fails, it leaves the cause in errno.
namespace kvlab {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(const std::filesystem::path& file, int flags, mode_t mode = 0666)
      : number_(open(file.c_str(), flags | O_CLOEXEC, mode)) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() { Close(); }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  // The methods below return false if the system call fails, or if no file is open.
  bool WriteAt(int64_t offset, std::string_view bytes) const;
  bool Sync() const { return *this && fsync(number_) == 0; }
  // Takes an exclusive flock. errno is EWOULDBLOCK if another process holds it.
  bool TryLock() const;
  // Check the result if the file was written, since NFS may report a full disk only on closing.
  bool Close() { return *this && close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

// Returns false with errno set to EEXIST if `to` already exists.
bool RenameWithoutReplacing(const std::filesystem::path& from, const std::filesystem::path& to);

// If `succeeded` is false, throws kUnavailable with "cannot ACTION FILE: " and errno's text.
void CheckFile(bool succeeded, const std::filesystem::path& file,
               std::string_view action = "write");

// Starts a program with default signal handling, and returns its process id or -1. The child's
// descriptor i is `descriptors[i]`, and it inherits no others. `flags` are posix_spawn's.
pid_t Spawn(std::vector<std::string> command, const std::vector<int>& descriptors, int flags,
            char* const* environment = environ);

}  // namespace kvlab
