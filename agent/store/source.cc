#include "agent/store/source.h"

#include <openssl/sha.h>

#include <boost/algorithm/hex.hpp>
#include <charconv>

#include "agent/store/download.h"

namespace rayenv::agent {
namespace {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned byte = 0;
    const char* digits = text.data() + at + 1;
    const bool is_escape = text[at] == '%' && at + 2 < text.size() &&
                           std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2 &&
                           byte != 0;
    decoded += is_escape ? static_cast<char>(byte) : text[at];
    if (is_escape) at += 2;
  }
  return decoded;
}

}  // namespace

Result<Source> locate(const std::string& uri) {
  if (uri.find('\0') != std::string::npos) return error("the URI holds a NUL byte");
  if (uri.size() > 65536) return error("the URI is longer than the limit of 64KiB");
  const auto end = uri.find("://");
  Source source{uri, end == std::string::npos ? "" : to_lower(uri.substr(0, end))};
  Strings known{"gcs", "file"};
  append(known, remote_schemes());
  if (!contains(known, source.scheme)) {
    return error("its scheme is not known").hint(suggest(source.scheme, known));
  }
  if (source.scheme == "file") {
    // Ray 2.54 takes the path as it is written, and 2.61 decodes it.
    source.file = uri.substr(end + 3);
    std::error_code ignored;
    if (!fs::exists(source.file, ignored)) {
      source.file = percent_decoded(source.file.native());
    }
  }
  return source;
}

fs::path file_name(const Source& source) {
  constexpr size_t kLongest = 255;
  std::string name = source.file.filename();
  if (source.file.empty()) {
    // Only an HTTP URL has a query and percent escapes. A bucket's key is used as written.
    const bool is_web = source.scheme.starts_with("http");
    const auto end = is_web ? source.uri.find_first_of("?#") : source.uri.find("?versionId=");
    name = fs::path(source.uri.substr(0, end)).filename();
    if (is_web) name = fs::path(percent_decoded(name)).filename();
  }
  if (name.size() > kLongest) name.erase(0, name.size() - kLongest);
  return name.empty() || name == "." || name == ".." ? "file" : fs::path(name);
}

bool names_fixed_content(const Source& source) {
  if (source.scheme == "gcs") return source.uri.starts_with("gcs://_ray_pkg_");
  if (source.scheme == "s3" && source.uri.find("?versionId=") != std::string::npos) return true;
  // Look for a hash only in the file name. Such digits in a folder or a query may be a token.
  const std::string name = file_name(source);
  size_t digits = 0;
  for (const unsigned char c : name + ".") {
    if (std::isxdigit(c) == 0 && (digits == 40 || digits == 64)) return true;
    digits = std::isxdigit(c) != 0 ? digits + 1 : 0;
  }
  return false;
}

std::string ray_folder_name(const Source& source) {
  constexpr size_t kLongest = 200;
  const auto name = file_name(source);
  if (source.scheme == "gcs" || name.extension() == ".whl") {
    const auto stem = name.stem().extension() == ".tar" ? name.stem().stem() : name.stem();
    return stem.native().substr(0, kLongest);
  }
  std::array<unsigned char, SHA_DIGEST_LENGTH> hash{};
  SHA1(reinterpret_cast<const unsigned char*>(source.uri.data()), source.uri.size(), hash.data());
  return source.scheme + "_" + boost::algorithm::hex_lower(std::string(hash.begin(), hash.end()));
}

}  // namespace rayenv::agent
