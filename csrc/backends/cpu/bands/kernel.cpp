#include "backends/cpu/bands/kernel.h"

#include "backends/cpu/moments.h"

namespace gpuops::cpu {
namespace {

// Gives the lines of an input. Of a feed's it keeps the latest, as many as a kernel reads at once.
template <class T>
class Window {
 public:
  Window(const typename BandKernel<T>::Input& input, const Lines& lines, int64_t reach,
         const Frame& frame)
      : stored_(frame.at<T>(input.stored)),
        pitch_(input.feed ? friendly_pitch(lines.size(), sizeof(T)) : lines.size()),
        held_(input.feed ? reach : 0, -1),
        lines_(std::ssize(held_) * pitch_) {
    if (input.feed) {
      feed_.emplace(*input.feed, frame);
    }
  }

  const T* operator()(int64_t line) {
    if (!feed_) {
      return stored_ + line * pitch_;
    }
    const int64_t slot = line % std::ssize(held_);
    T* const data = lines_.data() + slot * pitch_;
    if (std::exchange(held_[slot], line) != line) {
      feed_->run(line, data);
    }
    return data;
  }

 private:
  const T* stored_;
  int64_t pitch_;
  std::vector<int64_t> held_;
  const Scratch<T> lines_;
  std::optional<LineLoop::Worker> feed_;
};

// The stored images, which each band fetches for the next while its layers compute.
template <class T>
class Streams {
 public:
  Streams(const BandKernel<T>& kernel, const Frame& frame) : bands_(kernel.bands) {
    const auto add = [&](const Operand& image, const Lines& lines, int64_t lead) {
      const std::byte* data = frame.at(image);
      if (data &&
          std::ranges::none_of(streams_, [&](auto& old) { return old.image.data == data; })) {
        streams_.push_back({{data, lines.channels * size_of(image.dtype)}, &lines, lead});
      }
    };
    const auto add_all = [&](const Operand& own, const std::optional<LineLoop>& loop,
                             const Lines& lines, int64_t lead) {
      add(own, lines, lead);
      for (const Operand& image : loop ? loop->images() : std::vector<Operand>()) {
        add(image, lines, lead);
      }
    };
    add_all(kernel.x.stored, kernel.x.feed, bands_.x, bands_.x.lead);
    add_all(kernel.y.stored, kernel.y.feed, bands_.y, kernel.sweep ? bands_.y.lead : 0);
    if (kernel.sweep) {
      add_all(kernel.result, kernel.follower, kernel.sweep->written(), 0);
    }
    advances_ = (kernel.sweep ? kernel.sweep->advances() : 0) +
                (kernel.filter ? kernel.filter->advances() : 0);
  }

  Lookahead past(int64_t band) const {
    Lookahead lookahead;
    for (const auto& [image, lines, lead] : streams_) {
      const Range next = bands_.lines_of(*lines, band + 1);
      image.fetch(lines->pixels_of({next.begin + lead, next.end + lead}), advances_, lookahead);
    }
    return lookahead;
  }

 private:
  struct Stream {
    Image image;
    const Lines* lines;
    int64_t lead;
  };

  const Bands& bands_;
  std::vector<Stream> streams_;
  int64_t advances_;
};

// What each task adds up for itself: the follower's sums, and then the weight gradient.
template <class T>
struct Tasks {
  explicit Tasks(const BandKernel<T>& kernel) {
    const Bands& bands = kernel.bands;
    const int64_t sums = kernel.follower ? std::ssize(kernel.follower->sums()) : 0;
    gradient = sums > 0 ? round_up(sums * kernel.sweep->written().channels, 32) : 0;
    size = gradient + (kernel.filter ? kernel.filter->sum_size() : 0);
    // Spare tasks even out the threads, but each computes its first lines anew and has its sums.
    const int64_t threads = thread_count();
    const int64_t elements = bands.x.pixels * bands.x.channels + bands.y.pixels * bands.y.channels;
    const int64_t worthwhile =
        std::min(bands.count() / (4 * bands.reach), elements / (4 * size + 1));
    count = std::min(threads * std::clamp<int64_t>(worthwhile / threads, 1, 8), bands.count());
  }

  int64_t count;
  int64_t gradient;  // Where that starts.
  int64_t size;
};

template <class T>
struct Job {
  void run() const {
    const int64_t bands = kernel.bands.count();
    std::vector moments(tasks.count, Moments<T>(kernel.kernels, kernel.mean.size()));
    const Scratch<T> total(tasks.size);
    const auto task = [&](Range, Range range, T* sums) {
      run_task(range, sums, moments[ceil_div(range.begin * tasks.count, bands)]);
    };
    // A task goes by parts itself, so that its feeds keep their lines.
    sum_in_parallel<T>(kernel.kernels, tasks.count, {1, 1}, bands, total.data(), tasks.size, task,
                       bands);
    if (kernel.filter) {
      kernel.filter->finish_gradient(total.data() + tasks.gradient, frame.at<T>(kernel.dw));
    }
    if (kernel.mean) {
      Moments<T>::combine(moments, frame.at<T>(kernel.mean), frame.at<T>(kernel.variance));
    }
    for (int64_t index = 0; kernel.follower && index < std::ssize(kernel.follower->sums());
         ++index) {
      const Operand& sum = kernel.follower->sums()[index];
      std::copy_n(total.data() + index * sum.size(), sum.size(), frame.at<T>(sum));
    }
  }

  void run_task(Range range, T* total, Moments<T>& moments) const {
    const Bands& bands = kernel.bands;
    Window<T> x(kernel.x, bands.x, bands.reach, frame);
    Window<T> y(kernel.y, bands.y, bands.reach, frame);
    const typename BandLayer<T>::Reader read_x = std::ref(x), read_y = std::ref(y);
    const bool keeps_result = kernel.sweep && !kernel.result;
    const Scratch<T> kept(
        keeps_result ? kernel.sweep->written().per_band * kernel.sweep->written().size() : 0);
    std::optional<LineLoop::Worker> follower;
    if (kernel.follower) {
      follower.emplace(*kernel.follower, frame);
    }

    const auto run_band = [&](int64_t band, T* sums) {
      Lookahead lookahead = streams.past(band);
      if (kernel.filter) {
        note_progress(kernel.filter->work() / double(bands.count()));
        kernel.filter->add_gradient(band, read_x, read_y, sums + tasks.gradient, lookahead);
      }
      if (!kernel.sweep) {
        return;
      }
      const Lines& written = kernel.sweep->written();
      const Range lines = bands.lines_of(written, band);
      T* result =
          keeps_result ? kept.data() : frame.at<T>(kernel.result) + lines.begin * written.size();
      note_progress(kernel.sweep->work() / double(bands.count()));
      kernel.sweep->sweep(band, kernel.sweep->problem().is_data ? read_y : read_x, *weights,
                          frame.at<T>(kernel.bias), result, lookahead);
      if (kernel.mean) {
        moments.add(result, written.pixels_of(lines).size());
      }
      for (int64_t line = 0; follower && line < lines.size(); ++line) {
        follower->run(lines.begin + line, result + line * written.size(), sums);
      }
    };
    const int64_t longest = kPixelsPerPart / bands.y.length;
    sum_in_parts<T>(kernel.kernels, range, longest, total, tasks.size, [&](Range part, T* sums) {
      std::fill_n(sums, tasks.size, T(0));
      for (int64_t band = part.begin; band < part.end; ++band) {
        run_band(band, sums);
      }
    });
  }

  const BandKernel<T>& kernel;
  const Frame& frame;
  const Tasks<T> tasks{kernel};
  const Streams<T> streams{kernel, frame};
  const std::shared_ptr<const typename BandLayer<T>::Packed> weights =
      kernel.sweep ? kernel.sweep->pack(frame, kernel.w) : nullptr;
};

}  // namespace

template <class T>
int64_t BandKernel<T>::scratch_bytes() const {
  const Tasks<T> tasks(*this);
  return (tasks.count * tasks.size + (sweep ? w.size() : 0)) * int64_t{sizeof(T)};
}

template <class T>
void BandKernel<T>::run(const Frame& frame) const {
  Job<T>{*this, frame}.run();
}

template struct BandKernel<float>;
template struct BandKernel<double>;

}  // namespace gpuops::cpu
