#include "engine/script/chat_renderer.h"

#include <chrono>
#include <csignal>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/base/error.h"
#include "common/base/hash.h"
#include "common/base/json_fields.h"
#include "engine/script/python_process.h"

namespace kvlab {
namespace {

// Rendering a chat may take kTemplateSeconds of processor time, plus a second for every
// kMessagesPerSecond messages and for every MiB of its record. The rendered text may have up to
// kMostGrowth times as many characters as the record has bytes, plus kSpareCharacters.
constexpr int64_t kTemplateSeconds = 5;
constexpr int64_t kMessagesPerSecond = 4;
constexpr size_t kSpareCharacters = size_t{1} << 18;
constexpr size_t kMostGrowth = 8;

constexpr const char* kRendererSource[] = {
#include "chat_renderer.inc"
};

[[noreturn]] void FailToStartJinja(const std::string& python, std::string_view why) {
  Fail(ErrorKind::kNotHere,
       "a chat template needs Python with jinja2, and on this rig {} {}; --python or KVLAB_PYTHON "
       "names another",
       Quoted(python), why);
}

}  // namespace

ChatRenderer::ChatRenderer(const Checkpoint& checkpoint, std::string python,
                           std::function<void()> keep_alive)
    : checkpoint_(checkpoint), python_(std::move(python)), keep_alive_(std::move(keep_alive)) {}

ChatRenderer::~ChatRenderer() = default;

bool ChatRenderer::HasTemplate() {
  if (!std::exchange(read_, true)) template_ = checkpoint_.ReadChatTemplate();
  return template_.has_value();
}

std::string ChatRenderer::Ask(std::string request, int64_t seconds, const std::string& subject) {
  using std::chrono::steady_clock;
  request.insert(1, fmt::format(R"("seconds": {}, )", seconds));
  process_->Send(request);
  // Python limits its own processor time. This later deadline is for a Python that hangs.
  const auto deadline = steady_clock::now() + std::chrono::seconds(120 + 10 * seconds);
  for (;;) {
    if (keep_alive_) keep_alive_();
    if (std::optional<std::string> reply = process_->Receive()) {
      if (!reply->starts_with(R"({"error")")) return std::move(*reply);
      Refuse("{}: {}", subject, Printable(JsonFile(*reply, subject).root()["error"].Text()));
    }
    const std::optional<std::string> ending = process_->Ending();
    if (!ending && steady_clock::now() < deadline) continue;
    if (ending && ending->find(strsignal(SIGPROF)) != std::string::npos)
      Refuse("{}: it runs for more than {} seconds, the limit", subject, seconds);
    if (hash_.empty()) {
      const std::string& output = process_->output();
      const std::string last = output.substr(output.rfind('\n', output.size() - 2) + 1);
      FailToStartJinja(python_, fmt::format("{}: {}", ending.value_or("does not answer"),
                                            Printable(last.substr(0, last.find('\n')))));
    }
    Refuse("{}: its Python {}", subject, ending.value_or("does not answer"));
  }
}

void ChatRenderer::Start() {
  const ChatTemplate& chat = template_.value();
  const nlohmann::json setup{{"sources", {{"default", chat.source}, {"tools", chat.tool_source}}},
                             {"special_tokens", chat.special_tokens}};
  std::string request;
  try {
    request = setup.dump();
  } catch (const nlohmann::json::type_error&) {
    Refuse("the chat template of {} is not UTF-8 text", checkpoint_.path().string());
  }
  try {
    process_ = std::make_unique<PythonProcess>(python_, Descriptor("/dev/null", O_RDONLY),
                                               kRendererSource[0]);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kNotHere) throw;
    FailToStartJinja(python_, "cannot be started");
  }
  Ask(request, kTemplateSeconds,
      fmt::format("the chat template of {} cannot be used", checkpoint_.path().string()));
  hash_ = Sha256(request);
}

RenderedChat ChatRenderer::Render(const SampleRecord& record) {
  if (!HasTemplate()) {
    Refuse(
        "{} is a chat, but the model {} has no chat template; use a model that is tuned for chat, "
        R"(or write the text as "prompt" and "answer")",
        record.place, checkpoint_.path().string());
  }
  if (!process_) Start();
  const std::string subject = record.place + ": the model's chat template fails";
  const JsonFile reply(
      Ask(fmt::format(R"({{"most": {}, {})", kSpareCharacters + kMostGrowth * record.chat.size(),
                      std::string_view{record.chat}.substr(1)),
          kTemplateSeconds + std::ssize(record.parts) / kMessagesPerSecond +
              (std::ssize(record.chat) >> 20),
          subject),
      subject);
  RenderedChat chat{.preamble = reply.root()["preamble"].Integer(0, INT64_MAX)};
  for (const JsonField& part : reply.root()["parts"].Items())
    chat.parts.push_back({part.Text(), /*scored=*/chat.parts.size() % 2 == 1});
  for (const JsonField& note : reply.root()["notes"].Items())
    chat.notes.push_back(Printable(note.Text()));
  return chat;
}

}  // namespace kvlab
