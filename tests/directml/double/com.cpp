#include "com.h"

namespace {

std::recursive_mutex& mutex = *new std::recursive_mutex;
std::map<std::string, int64_t>& events = *new std::map<std::string, int64_t>;

}  // namespace

std::atomic<HRESULT> removed_reason{S_OK};

std::string setting(const char* name, const char* otherwise) {
  const char* value = std::getenv((std::string("DOUBLE_") + name).c_str());
  return value ? value : otherwise;
}

int feature_level() {
  return std::stoi(setting("FEATURE_LEVEL", "5100"), nullptr, 16);
}

bool is_planted(const char* fault) {
  static const std::string planted = setting("FAULT");
  return planted == fault;
}

void count_event(const char* name) {
  const std::lock_guard lock(mutex);
  ++events[name];
}

EXPORT int64_t event_count(const char* name) {
  const std::lock_guard lock(mutex);
  return events[name];
}

EXPORT void remove_device(HRESULT reason) {
  removed_reason = reason;
}

void unexpected(const char* method) {
  std::fprintf(stderr, "the DirectML double does not have %s\n", method);
  std::abort();
}

std::string format_id(REFIID id) {
  char text[40];
  const uint8_t* tail = id.Data4;
  std::snprintf(text, sizeof text, "%08x-%04x-%04x-%02x%02x-%02x%02x%02x%02x%02x%02x", id.Data1,
                id.Data2, id.Data3, tail[0], tail[1], tail[2], tail[3], tail[4], tail[5], tail[6],
                tail[7]);
  return text;
}

HRESULT checked(const std::function<void()>& body) {
  const std::lock_guard lock(mutex);
  if (FAILED(removed_reason)) {
    return DXGI_ERROR_DEVICE_REMOVED;
  }
  try {
    body();
    return S_OK;
  } catch (const std::invalid_argument& broken) {
    std::fprintf(stderr, "broken rule: %s\n", broken.what());
    return E_INVALIDARG;
  } catch (const std::bad_alloc&) {
    return E_OUTOFMEMORY;
  }
}

void checked_or_removed(const std::function<void()>& body) {
  if (FAILED(checked(body)) && SUCCEEDED(removed_reason)) {
    removed_reason = DXGI_ERROR_INVALID_CALL;
  }
}
