#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Files and processes as the system sees them. What fails leaves its cause in errno.
namespace kvlab {

// Owns a file descriptor, or nothing.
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

  // Each of these is false if it owns nothing.
  bool WriteAt(int64_t offset, std::string_view bytes) const;
  bool Sync() const { return *this && fsync(number_) == 0; }
  // An exclusive flock. The cause is EWOULDBLOCK if another process holds it.
  bool TryLock() const;
  // NFS reports a full disk only here.
  bool Close() { return *this && close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

// The cause is EEXIST if the name is taken.
bool RenameWithoutReplacing(const std::filesystem::path& from, const std::filesystem::path& to);

// Fails with kUnavailable, "cannot ACTION FILE: CAUSE", unless a call `succeeded`.
void CheckFile(bool succeeded, const std::filesystem::path& file,
               std::string_view action = "write");

// Starts a program with default signals. Its descriptor i is `descriptors[i]`, and it has no
// others. `flags` are posix_spawn's. Returns its id, or -1.
pid_t Spawn(std::vector<std::string> command, const std::vector<int>& descriptors, int flags,
            char* const* environment = environ);

}  // namespace kvlab
