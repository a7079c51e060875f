#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/job/sample_file.h"
#include "engine/checkpoint/checkpoint.h"

namespace kvlab {

class PythonProcess;

struct RenderedChat {
  std::vector<TextPart> parts;  // Together they are the whole text. The last is not scored.
  int64_t preamble = 0;         // The number of bytes before the user's first message.
  // Warnings for the user. Each completes a sentence that starts with "the chat template", such as
  // "leaves out the tools".
  std::vector<std::string> notes;
};

// Renders chats with a model's template, in a Python process that has no access to files and has
// limits on its time, memory and output. The template is read, and Python started, only on demand.
class ChatRenderer {
 public:
  // `checkpoint` must outlive this object. `keep_alive` is called while Python works. It may throw.
  ChatRenderer(const Checkpoint& checkpoint, std::string python,
               std::function<void()> keep_alive = {});
  ~ChatRenderer();

  bool HasTemplate();

  // Renders `record.chat`. Fails with kBadInput if the model has no template, or if the template
  // fails or breaks a limit, and with kNotHere if this machine lacks Python or jinja2.
  RenderedChat Render(const SampleRecord& record);

  // Returns a hash of the template and its special tokens, or "" if no chat has been rendered.
  const std::string& hash() const { return hash_; }

 private:
  void Start();
  // Sends one request and returns the reply. `subject` starts the message of any failure.
  std::string Ask(std::string request, int64_t seconds, const std::string& subject);

  const Checkpoint& checkpoint_;
  std::string python_;
  std::function<void()> keep_alive_;
  bool read_ = false;
  std::optional<ChatTemplate> template_;
  std::unique_ptr<PythonProcess> process_;
  std::string hash_;
};

}  // namespace kvlab
