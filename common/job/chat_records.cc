#include "common/job/chat_records.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/base/error.h"

namespace kvlab {
namespace {

constexpr std::array kChatKeys{"messages", "conversations", "conversation"};

struct Speaker {
  std::string_view name;
  std::string_view role;
};

// chat_renderer.py turns the role "function_call" into an assistant's turn that calls a tool.
constexpr Speaker kSpeakers[] = {{"system", "system"},       {"developer", "developer"},
                                 {"user", "user"},           {"human", "user"},
                                 {"assistant", "assistant"}, {"gpt", "assistant"},
                                 {"chatgpt", "assistant"},   {"bard", "assistant"},
                                 {"bing", "assistant"},      {"model", "assistant"},
                                 {"tool", "tool"},           {"observation", "tool"},
                                 {"ipython", "ipython"},     {"function_call", "function_call"}};

const char* ChatKeyOf(const JsonField& record) {
  // Unlike operator[], Members() does not mark a key as read. So if one of kChatKeys holds text
  // that is not in a list, the record is still refused later for having text that was never read.
  for (const auto& [name, value] : record.Members()) {
    const auto* key = std::ranges::find(kChatKeys, name);
    if (key != kChatKeys.end() && value.is_array() && value.HoldsText()) return *key;
  }
  return nullptr;
}

std::string_view RoleOf(const JsonField& field) {
  const std::string name = LowerAscii(field.Text());
  const Speaker* speaker = std::ranges::find(kSpeakers, name, &Speaker::name);
  if (speaker != std::end(kSpeakers)) return speaker->role;
  field.Reject(Alternatives(name, NamesOf(std::to_array(kSpeakers))));
}

// Returns the text of a message's content, which is absent, a string or a list of parts.
std::string ContentText(const JsonField& content) {
  if (!content.is_array()) return content.Text("");
  std::string text;
  for (const JsonField& part : content.Items()) {
    const std::string type = part["type"].Text("text");
    if (type != "text" && type != "thinking")
      part["type"].Reject(R"(kvlab reads only parts of the types "text" and "thinking")");
    text += part[type].Text();
  }
  return text;
}

}  // namespace

bool IsChat(const JsonField& record) { return ChatKeyOf(record) != nullptr; }

SampleRecord ReadChat(const JsonRecord& record, const JsonField& root) {
  const char* key = ChatKeyOf(root);
  SampleRecord sample{.parts = {{root["system"].Text("")}}};
  std::vector<std::string_view> roles;
  bool asked = false;
  for (const JsonField& turn : root[key].Items()) {
    const bool share_gpt = !turn["role"].given() && turn["from"].given();
    const std::string_view role = roles.emplace_back(RoleOf(turn[share_gpt ? "from" : "role"]));
    const JsonField content = turn[share_gpt ? "value" : "content"];
    const bool answers = role == "assistant" || role == "function_call";
    if (!answers && !content.given()) content.Reject("this message needs some content");
    for (const JsonField& call : turn["tool_calls"].Items())
      call["function"].Or(call)["name"].Text();
    if (turn["function_call"].given()) turn["function_call"].Reject(R"(write it as "tool_calls")");
    // A tool's response may be any JSON value.
    const bool any_value = (role == "tool" || role == "ipython") && !content.is_text();
    asked = asked || role == "user";
    sample.parts.push_back({any_value ? "" : ContentText(content),
                            answers && asked && turn["weight"].Integer(0, 1, 1) == 1});
  }
  for (const char* passed : {"tools", "documents", "reasoning_effort"}) root[passed].Dismiss();
  root["chat_template_kwargs"].Members();
  // Some data sets repeat a message beside the chat, under a key such as "prompt".
  for (const auto& [name, value] : root.Unread()) {
    if (value.is_text() && std::ranges::count(sample.parts, value.Text(), &TextPart::text) > 0)
      value.Dismiss();
  }
  sample.chat = fmt::format(R"({{"key": "{}", "roles": {}, "record": {}}})", key,
                            nlohmann::json(roles).dump(), record.json);
  return sample;
}

std::string ChatOfExchange(const std::string& prompt, const std::string& answer) {
  return fmt::format(R"({{"key": "messages", "roles": ["user", "assistant"], "record": {{)"
                     R"("enable_thinking": false, "messages": [{{"role": "user", "content": {}}}, )"
                     R"({{"role": "assistant", "content": {}}}]}}}})",
                     nlohmann::json(prompt).dump(), nlohmann::json(answer).dump());
}

}  // namespace kvlab
