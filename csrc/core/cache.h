#pragma once

#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/mutex.h"

namespace gpuops {

// A bounded map, safe across threads, that evicts the entry used longest ago.
template <class Value>
class Cache {
 public:
  explicit Cache(size_t capacity) : capacity_(capacity) {}

  // The entry for `key`. On a miss it is `make()`, which runs with no lock held.
  template <class Make>
  std::shared_ptr<Value> get(std::string_view key, Make&& make) {
    if (std::shared_ptr<Value> found = find(key)) {
      return found;
    }
    std::shared_ptr<Value> made = make();
    insert(key, made);
    return made;
  }

  size_t size() {
    std::lock_guard lock(mutex_);
    return entries_.size();
  }

 private:
  using Entries = std::list<std::pair<std::string, std::shared_ptr<Value>>>;

  std::shared_ptr<Value> find(std::string_view key) {
    std::lock_guard lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) {
      return nullptr;
    }
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  void insert(std::string_view key, const std::shared_ptr<Value>& value) {
    Entries outside{{std::string(key), value}};  // Holds what is dropped until the lock is free.
    std::lock_guard lock(mutex_);
    if (index_.emplace(outside.front().first, outside.begin()).second) {
      entries_.splice(entries_.begin(), outside);
    }
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      outside.splice(outside.end(), entries_, std::prev(entries_.end()));
    }
  }

  const size_t capacity_;
  ForkSafeMutex mutex_;
  Entries entries_;  // Newest first.
  std::unordered_map<std::string_view, typename Entries::iterator> index_;
};

}  // namespace gpuops
