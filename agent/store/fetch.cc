#include "agent/store/fetch.h"

namespace rayenv::agent {

Result<std::unique_ptr<Store::Lease>> fetch(const FetchContext& context, const Source& source,
                                            uint32_t flags) {
  const bool keep = (flags & RAYENV_FETCH_KEEP_FILE) != 0;
  const bool strip_top = (flags & RAYENV_FETCH_STRIP_TOP) != 0;
  auto request = context.request;
  request.owner += kFetchedSuffix;
  request.key = (keep ? "kept " : strip_top ? "stripped " : "whole ") + source.uri;
  auto used = context.store.open_used(request);
  const auto content = read_content(context, source, used != nullptr);
  if (content.status.ok()) {
    used = nullptr;
    request.version = content.hash;
    RAYENV_ASSIGN(lease, context.store.open(request, context.stop));
    if (!lease->ready()) RAYENV_TRY(content.write_to(lease->path(), context, source, flags));
    RAYENV_TRY(lease->publish());
    used = std::move(lease);
  } else if (used && content.is_changed) {
    used->withdraw();
    return content.status;
  } else if (!used || content.status.code() == RAYENV_CANCELLED) {
    return content.status;
  } else {
    context.notify(fallback_notice(source, content.status));
  }
  return used;
}

}  // namespace rayenv::agent
