#pragma once

#include <cstdint>

#if defined(_MSC_VER) && defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace gpuops::cpu {

// With a locality of 3 into the first-level cache, and with 2 into the second.
template <int Locality>
inline void prefetch([[maybe_unused]] uintptr_t address) {
#ifdef __GNUC__
  __builtin_prefetch(reinterpret_cast<const char*>(address), 0, Locality);
#elif defined(_M_X64)
  _mm_prefetch(reinterpret_cast<const char*>(address), Locality == 3 ? _MM_HINT_T0 : _MM_HINT_T1);
#endif
}

// Fetches the next piece of work's memory a little at a time, while this piece is being computed.
//
// A blocked kernel works in cache for long stretches, during which the hardware prefetcher sees
// nothing to follow. Without this, memory and arithmetic would take turns.
class Lookahead {
 public:
  // Spreads `bytes` from `start` on over that many calls of `advance`. Any address will do.
  void add(const void* start, int64_t bytes, int64_t calls) {
    if (count_ < kMostStreams && bytes > 0) {
      const auto next = reinterpret_cast<uintptr_t>(start);
      const int64_t burst = bytes / (calls > 0 ? calls : 1) + 1;
      streams_[count_++] = {next, next + bytes,
                            static_cast<uintptr_t>(burst < kLongestBurst ? burst : kLongestBurst)};
    }
  }

  // Streams that are added while one of these exists end with it.
  class Scope {
   public:
    explicit Scope(Lookahead& lookahead) : lookahead_(lookahead), count_(lookahead.count_) {}
    Scope(const Scope&) = delete;
    ~Scope() { lookahead_.count_ = count_; }

   private:
    Lookahead& lookahead_;
    int count_;
  };

  void advance() {
    for (int index = 0; index < count_; ++index) {
      Stream& stream = streams_[index];
      const uintptr_t stop =
          stream.next + stream.burst < stream.end ? stream.next + stream.burst : stream.end;
      uintptr_t next = stream.next;
      for (; next < stop; next += 64) {
        prefetch<2>(next);
      }
      stream.next = next;
    }
  }

 private:
  static constexpr int kMostStreams = 8;
  static constexpr int64_t kLongestBurst = 8192;

  struct Stream {
    uintptr_t next;
    uintptr_t end;
    uintptr_t burst;
  };

  Stream streams_[kMostStreams];
  int count_ = 0;
};

}  // namespace gpuops::cpu
