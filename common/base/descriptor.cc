#include "common/base/descriptor.h"

#include <spawn.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "common/base/error.h"

namespace kvlab {

bool Descriptor::WriteAt(int64_t offset, std::string_view bytes) const {
  while (*this && !bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(pwrite(number_, bytes.data(), bytes.size(), offset));
    if (written <= 0) return false;
    bytes.remove_prefix(written);
    offset += written;
  }
  return static_cast<bool>(*this);
}

bool Descriptor::TryLock() const { return *this && flock(number_, LOCK_EX | LOCK_NB) == 0; }

// Two ways are tried, because NFS lacks RENAME_NOREPLACE and FAT lacks hard links.
bool RenameWithoutReplacing(const std::filesystem::path& from, const std::filesystem::path& to) {
  return renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0 ||
         (errno != EEXIST && link(from.c_str(), to.c_str()) == 0 && unlink(from.c_str()) == 0);
}

void CheckFile(bool succeeded, const std::filesystem::path& file, std::string_view action) {
  if (succeeded) return;
  const int cause = errno;
  Fail(ErrorKind::kUnavailable, "cannot {} {}: {}", action, file.string(), std::strerror(cause));
}

pid_t Spawn(std::vector<std::string> command, const std::vector<int>& descriptors, int flags,
            char* const* environment) {
  const auto count = static_cast<int>(descriptors.size());
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  // Each descriptor is first copied to a number of at least `count`. Otherwise one dup2 in the
  // child could overwrite a descriptor that a later dup2 has yet to copy.
  std::vector<Descriptor> copies;
  for (int i = 0; i < count; ++i) {
    const Descriptor& copy = copies.emplace_back(fcntl(descriptors[i], F_DUPFD_CLOEXEC, count));
    posix_spawn_file_actions_adddup2(&files, copy.get(), i);
  }
  // The child must not inherit any other descriptor. They are closed one by one, because kvlab's
  // Python wheel must run on an old glibc that has no posix_spawn_file_actions_addclosefrom_np.
  std::error_code unlisted;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", unlisted)) {
    const int number = std::stoi(entry.path().filename());
    if (number >= count) posix_spawn_file_actions_addclose(&files, number);
  }

  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  pid_t child = -1;
  const int error =
      !unlisted && std::ranges::all_of(copies, &Descriptor::operator bool)
          ? posix_spawnp(&child, argv[0], &files, &attributes, argv.data(), environment)
          : EMFILE;
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  errno = error;
  return error == 0 ? child : -1;
}

}  // namespace kvlab
