#pragma once

#include <cstdint>
#include <utility>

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
      streams_[index].fetch(streams_[index].burst);
    }
  }

  // A long burst fills the queue of cache misses, and the processor then waits for all of it. So
  // the stream with the longest may trickle instead, over the steps of an inner loop.
  struct Trickle {
    void advance() { prefetch<2>(std::exchange(next, next + step)); }

    uintptr_t next;
    uintptr_t step;
  };

  // The stream that should, or -1.
  int longest() const {
    int found = -1;
    for (int index = 0; index < count_; ++index) {
      if (streams_[index].burst > (found < 0 ? kShortBurst : streams_[found].burst)) {
        found = index;
      }
    }
    return found;
  }

  // Advances all streams, but leaves as much of one as `steps` can take to the result.
  Trickle advance_but(int chosen, int64_t steps) {
    for (int index = 0; index < count_; ++index) {
      if (index != chosen) {
        streams_[index].fetch(streams_[index].burst);
      }
    }
    Stream& stream = streams_[chosen];
    const auto count = static_cast<uint32_t>(steps);
    if (stream.burst > kLine * count) {
      stream.fetch(stream.burst - kLine * count);
    }
    if (stream.next >= stream.end) {
      return {reinterpret_cast<uintptr_t>(this), 0};  // A line that is at hand.
    }
    const uintptr_t even = static_cast<uint32_t>(stream.burst - 1) / count + 1;
    const uintptr_t step = even < kLine ? even : kLine;
    return {std::exchange(stream.next, stream.next + step * count), step};
  }

 private:
  static constexpr int kMostStreams = 8;
  static constexpr uintptr_t kLine = 64;
  static constexpr uintptr_t kShortBurst = 8 * kLine;
  static constexpr int64_t kLongestBurst = 8192;

  struct Stream {
    void fetch(uintptr_t bytes) {
      const uintptr_t stop = next + bytes < end ? next + bytes : end;
      uintptr_t line = next;
      for (; line < stop; line += kLine) {
        prefetch<2>(line);
      }
      next = line;
    }

    uintptr_t next;
    uintptr_t end;
    uintptr_t burst;
  };

  Stream streams_[kMostStreams];
  int count_ = 0;
};

}  // namespace gpuops::cpu
