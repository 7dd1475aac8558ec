#include "agent/store/archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <clocale>
#include <memory>
#include <rayenv/quantity.hpp>

#include "agent/base/folders.h"
#include "agent/base/redact.h"
#include "agent/store/gzip.h"

namespace rayenv::agent {
namespace {

using Reader = std::unique_ptr<archive, decltype(&archive_read_free)>;

// libarchive converts names to the thread's locale, and in "C" it drops those that are not ASCII.
class Utf8Locale {
 public:
  Utf8Locale()
      : utf8_(::newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), before_(::uselocale(utf8_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    ::uselocale(before_);
    if (utf8_ != nullptr) ::freelocale(utf8_);
  }

 private:
  locale_t utf8_;
  locale_t before_;
};

Status damaged(const Reader& reader) {
  const char* cause = archive_error_string(reader.get());
  return error(std::string("not a whole zip or tar archive: ") +
               (cause != nullptr ? cause : "it is cut short"));
}

Result<Reader> open_reader(const ArchiveSource& source) {
  Reader reader(archive_read_new(), archive_read_free);
  // Only the central directory has the modes, and a zip without one was cut short.
  archive_read_support_format_zip_seekable(reader.get());
  archive_read_support_format_tar(reader.get());
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_filter_bzip2(reader.get());
  archive_read_support_filter_xz(reader.get());
  const auto* bytes = std::get_if<std::string_view>(&source);
  const int code =
      bytes != nullptr
          ? archive_read_open_memory(reader.get(), bytes->data(), bytes->size())
          : archive_read_open_filename(reader.get(), std::get<fs::path>(source).c_str(), 1 << 16);
  if (code != ARCHIVE_OK) return damaged(reader);
  return reader;
}

// libarchive does not recognise a zip of no files, which is what an empty folder uploads as.
bool is_empty_zip(const ArchiveSource& source) {
  const auto empty = std::string("PK\5\6") + std::string(18, '\0');
  if (const auto* bytes = std::get_if<std::string_view>(&source)) return *bytes == empty;
  const auto& file = std::get<fs::path>(source);
  std::error_code ignored;
  return fs::file_size(file, ignored) == empty.size() && read_file(file).value_or("") == empty;
}

// A zip's names are in code page 437 unless they are UTF-8, which many writers do not mark.
std::string zip_name(std::string name) {
  if (to_utf8(name) == name) return name;
  iconv_t converter = ::iconv_open("UTF-8", "CP437");
  if (reinterpret_cast<intptr_t>(converter) == -1) return name;
  std::string converted(name.size() * 3, '\0');
  char* from = name.data();
  char* to = converted.data();
  size_t left = name.size();
  size_t room = converted.size();
  ::iconv(converter, &from, &left, &to, &room);
  ::iconv_close(converter);
  converted.resize(converted.size() - room);
  return left == 0 ? converted : name;
}

// A member's name as a path below the root. Empty for the root itself.
Result<fs::path> member_path(const char* name) {
  if (name == nullptr) return error("a member's name cannot be read as UTF-8");
  fs::path path;
  for (const auto& part : fs::path(name)) {
    if (part == ".." || part == "/") {
      return error("member '" + std::string(name) + "' would land outside the folder")
          .hint("rebuild the archive with relative names that have no '..'");
    }
    if (!part.empty() && part != ".") path /= part;
  }
  return path;
}

struct Link {
  fs::path path;
  fs::path target;
};

// No symbolic link exists until all else is written, so no write can go through one.
class Unpacker {
 public:
  Unpacker(const ArchiveSource& source, Reader reader, fs::path root, std::stop_token stop,
           const ArchiveLimits& limits, uint64_t packed_bytes)
      : source_(source),
        reader_(std::move(reader)),
        root_(std::move(root)),
        stop_(std::move(stop)),
        limits_(limits),
        packed_bytes_(packed_bytes) {}

  // Returns the links that remain to be made.
  Result<std::vector<Link>> write_members() {
    archive_entry* entry = nullptr;
    for (uint64_t count = 1;; ++count) {
      const int code = archive_read_next_header(reader_.get(), &entry);
      if (code == ARCHIVE_EOF) return links_;
      if (code < ARCHIVE_WARN) return damaged(reader_);
      if (count == limits_.members / 200 + 1) RAYENV_TRY(check_members());
      RAYENV_ASSIGN(path, member_path(archive_entry_pathname(entry)));
      if (archive_format(reader_.get()) == ARCHIVE_FORMAT_ZIP) path = zip_name(path);
      if (!path.empty()) RAYENV_TRY(write_member(entry, path));
    }
  }

 private:
  static Status past(const std::string& limit) {
    return error(limit + ", which is the limit")
        .hint("keep large data out of the archive, and read it from storage");
  }

  // Reads the headers alone, which is far quicker than to write files up to the limit.
  Status check_members() const {
    RAYENV_ASSIGN(reader, open_reader(source_));
    archive_entry* entry = nullptr;
    uint64_t stated_bytes = 0;
    for (uint64_t count = 0; count <= limits_.members; ++count) {
      if (stop_.stop_requested()) return {RAYENV_CANCELLED, "cancelled"};
      const int code = archive_read_next_header(reader.get(), &entry);
      if (code == ARCHIVE_EOF) return {};
      if (code < ARCHIVE_WARN) return damaged(reader);
      stated_bytes += stated_size(entry);
      RAYENV_TRY(check_size(stated_bytes));
    }
    return past("it has more than " + std::to_string(limits_.members) + " members");
  }

  static uint64_t stated_size(archive_entry* entry) {
    return static_cast<uint64_t>(std::clamp<int64_t>(archive_entry_size(entry), 0, INT64_MAX / 2));
  }

  Status check_size(uint64_t total) const {
    if (total > limits_.unpacked_bytes)
      return past("the archive unpacks to more than " + format_size(limits_.unpacked_bytes));
    if (total <= limits_.ratio_from_bytes || total / limits_.ratio <= packed_bytes_) return {};
    return past("the archive unpacks to more than " + std::to_string(limits_.ratio) +
                " times its size");
  }

  Status write_member(archive_entry* entry, const fs::path& path) {
    if (stop_.stop_requested()) return {RAYENV_CANCELLED, "cancelled"};
    const auto action = "cannot unpack '" + path.string() + "'";
    const auto type = archive_entry_filetype(entry);
    std::error_code problem;
    fs::create_directories(root_ / (type == AE_IFDIR ? path : path.parent_path()), problem);
    if (problem) return system_error(action, problem.value());
    if (type == AE_IFDIR) return {};
    if (const char* target = archive_entry_symlink(entry); type == AE_IFLNK && target != nullptr) {
      links_.push_back({path, target});
      return {};
    }
    const char* original = archive_entry_hardlink(entry);
    RAYENV_ASSIGN(target, member_path(original != nullptr ? original : ""));
    if (target == path) return {};     // So tar stores a file that it is given twice.
    ::unlink((root_ / path).c_str());  // The last member of a name wins.
    if (original != nullptr) {
      if (::link((root_ / target).c_str(), (root_ / path).c_str()) != 0)
        return system_error(action);
      return {};
    }
    if (type != AE_IFREG) return {};  // Ray too leaves out pipes and devices.
    return write_data(entry, root_ / path).context(action);
  }

  Status write_data(archive_entry* entry, const fs::path& path) {
    // The stated size gives a quick refusal, and the count below a sure one.
    RAYENV_TRY(check_size(written_bytes_ + stated_size(entry)));
    const UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!file) return system_error("cannot create it");
    std::array<char, 65536> buffer;
    // libarchive fails to read an empty member that is packed with LZMA.
    const bool empty = archive_entry_size_is_set(entry) != 0 && archive_entry_size(entry) == 0;
    while (const auto count =
               empty ? 0 : archive_read_data(reader_.get(), buffer.data(), buffer.size())) {
      if (count < 0) return damaged(reader_);
      if (stop_.stop_requested()) return {RAYENV_CANCELLED, "cancelled"};
      written_bytes_ += static_cast<uint64_t>(count);
      RAYENV_TRY(check_size(written_bytes_));
      if (!write_all(file.get(), {buffer.data(), static_cast<size_t>(count)})) {
        return system_error("cannot write it");
      }
    }
    // libarchive leaves out the hole with which a sparse file ends.
    if (::lseek(file.get(), 0, SEEK_CUR) < archive_entry_size(entry)) {
      if (::ftruncate(file.get(), archive_entry_size(entry)) != 0)
        return system_error("cannot write it");
    }
    const mode_t mode = archive_entry_perm(entry) & 0777;
    ::fchmod(file.get(), mode == 0 ? 0644 : mode | S_IRUSR);
    return {};
  }

  const ArchiveSource& source_;
  Reader reader_;
  fs::path root_;
  std::stop_token stop_;
  const ArchiveLimits limits_;
  const uint64_t packed_bytes_;
  uint64_t written_bytes_ = 0;
  std::vector<Link> links_;
};

// Makes a lone top-level folder the root.
Status strip_top_folder(const fs::path& root, std::vector<Link>& links) {
  const fs::path mac_extras = "__MACOSX";
  auto tops = list_folder(root);
  std::erase(tops, root / mac_extras);
  std::error_code problem;
  if (tops.size() != 1 || !fs::is_directory(tops[0], problem)) return {};
  const auto top = tops[0].filename();
  const auto under_top = [&](const Link& link) {
    return link.path.has_parent_path() && *link.path.begin() == top;
  };
  std::erase_if(links, [&](const Link& link) { return *link.path.begin() == mac_extras; });
  if (!std::ranges::all_of(links, under_top)) return {};
  for (auto& link : links) link.path = link.path.lexically_relative(top);

  const fs::path aside = root.string() + ".top";
  RAYENV_TRY(remove_tree(aside));
  fs::rename(tops[0], aside, problem);
  if (!problem) RAYENV_TRY(remove_tree(root));
  if (!problem) fs::rename(aside, root, problem);
  return problem ? system_error("cannot move '" + top.string() + "' up", problem.value())
                 : Status();
}

Status make_links(const fs::path& root, const std::vector<Link>& links) {
  // Each link's folder is a real one by now, so a link that is the parent of another fails here.
  for (const auto& link : links) {
    if (::symlink(link.target.c_str(), (root / link.path).c_str()) != 0) {
      return system_error("cannot make the link '" + link.path.string() + "'");
    }
  }
  std::error_code problem;
  const auto real_root = fs::canonical(root, problem);
  for (const auto& link : links) {
    const auto end = fs::weakly_canonical(root / link.path.parent_path() / link.target, problem);
    const auto relative = end.lexically_relative(real_root);
    if (problem || link.target.is_absolute() || relative.empty() || *relative.begin() == "..") {
      return error("the link '" + link.path.string() + "' leads outside the folder, or in a loop")
          .hint("rebuild the archive with the file itself in place of the link");
    }
  }
  return {};
}

}  // namespace

Status unpack_archive(const ArchiveSource& source, const fs::path& folder, bool strip_top,
                      const std::stop_token& stop, const ArchiveLimits& limits) {
  if (is_empty_zip(source)) return {};
  const Utf8Locale locale;
  RAYENV_ASSIGN(reader, open_reader(source));
  std::error_code ignored;
  const auto* bytes = std::get_if<std::string_view>(&source);
  const auto size =
      bytes != nullptr ? bytes->size() : fs::file_size(std::get<fs::path>(source), ignored);
  RAYENV_ASSIGN(links,
                Unpacker(source, std::move(reader), folder, stop, limits, size).write_members());
  RAYENV_TRY(check_gzip(source, stop));
  if (strip_top) RAYENV_TRY(strip_top_folder(folder, links));
  return make_links(folder, links);
}

}  // namespace rayenv::agent
