#include "agent/store/gzip.h"

#include <sys/mman.h>
#include <zlib.h>

#include <memory>

namespace rayenv::agent {

Status check_gzip(const ArchiveSource& source, const std::stop_token& stop) {
  const auto* bytes = std::get_if<std::string_view>(&source);
  if (bytes != nullptr && !bytes->starts_with("\x1f\x8b")) return {};
  const UniqueFd memory(bytes != nullptr ? ::memfd_create("archive", MFD_CLOEXEC) : -1);
  if (bytes != nullptr && !write_all(memory.get(), *bytes)) return system_error("cannot check it");
  const auto path = bytes != nullptr ? "/proc/self/fd/" + std::to_string(memory.get())
                                     : std::get<fs::path>(source).string();
  const std::unique_ptr<gzFile_s, decltype(&gzclose)> file(gzopen(path.c_str(), "rbe"), gzclose);
  if (!file) return system_error("cannot check it");
  if (gzdirect(file.get()) != 0) return {};
  std::array<char, 65536> buffer;
  while (gzread(file.get(), buffer.data(), buffer.size()) > 0) {
    if (stop.stop_requested()) return {RAYENV_CANCELLED, "cancelled"};
  }
  int code = Z_OK;
  gzerror(file.get(), &code);
  if (code == Z_OK) return {};
  return error("not a whole zip or tar archive: its gzip checksum is wrong or missing");
}

}  // namespace rayenv::agent
