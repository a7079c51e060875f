#pragma once

#include <filesystem>
#include <string>
#include <string_view>

// What the `source` of a model or a text refers to. A relative path starts from `folder`.
namespace kvlab {

// An absolute path.
std::filesystem::path LocatePath(const std::string& source, const std::filesystem::path& folder);

// The absolute path of a folder that exists; else the source itself if it can be a Hugging Face
// id; else the absolute path that it would have.
std::string LocateModel(const std::string& source, const std::filesystem::path& folder);

// Whether it names a text that kvlab carries or downloads, rather than a file.
bool IsNamedText(const std::string& source);

// A built-in data set's name in lower case, or else an absolute path.
std::string LocateText(const std::string& source, const std::filesystem::path& folder);

}  // namespace kvlab
