// CTC for one sample, with vectors along the labels.
//
// Path probabilities underflow any float, and the usual cure, logarithms, costs three exponentials
// and a logarithm for each cell and loses digits as the logarithms grow. Here each probability is
// a mantissa and a binary exponent, in two floats. That has the range of logarithms and the full
// precision of a product, and takes only shifts, maxima and multiplications.
#include <cmath>
#include <numbers>

#include "backends/cpu/interrupt.h"
#include "backends/cpu/simd/math.h"

namespace gpuops::cpu::GPUOPS_ISA {
namespace {

// mantissa * 2^exponent. The mantissa is never zero: zero has the exponent -inf.
template <class T>
struct Wide {
  using V = Vector<T>;
  using Bits = xsimd::as_unsigned_integer_t<T>;
  static constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;
  static constexpr T kBias = std::numeric_limits<T>::max_exponent - 1;
  // Added to this, a small whole number lands in the low bits.
  static constexpr T kMagic = T(Bits{1} << kMantissaBits);

  V mantissa;
  V exponent;

  // exp(z) * factor, for z <= 0.
  static GPUOPS_INLINE Wide exp(V z, T factor) {
    constexpr T kLn2High = T(0.693359375);
    constexpr T kLn2Low = T(std::numbers::ln2_v<long double> - 0.693359375L);
    const V bounded = xsimd::clip(z, V(T(-1e30)), V(0));
    const V whole = xsimd::nearbyint(bounded * std::numbers::log2e_v<T>);
    const V rest = xsimd::fnma(whole, V(kLn2Low), xsimd::fnma(whole, V(kLn2High), bounded));
    return {xsimd::exp(xsimd::clip(rest, V(-1), V(1))) * factor,
            xsimd::select(z == V(-kInfinity<T>), z, whole)};
  }

  // The value over 2^unit. What is too small to matter stays well clear of the subnormals.
  GPUOPS_INLINE V in_units_of(V unit) const {
    const V shift = xsimd::max(exponent - unit, V(-80)) + (kMagic + kBias);
    return mantissa * xsimd::bitwise_cast<T>(xsimd::bitwise_cast<Bits>(shift) << kMantissaBits);
  }

  // With a mantissa from 1 to 2.
  GPUOPS_INLINE Wide normalized() const {
    const Vector<Bits> bits = xsimd::bitwise_cast<Bits>(mantissa);
    const V biased = xsimd::bitwise_cast<T>(bits >> kMantissaBits) | V(kMagic);
    const V fraction = xsimd::bitwise_cast<T>(bits & Vector<Bits>((Bits{1} << kMantissaBits) - 1));
    return {fraction | V(1), exponent + (biased - (kMagic + kBias))};
  }

  GPUOPS_INLINE Wide operator*(Wide other) const {
    return {mantissa * other.mantissa, exponent + other.exponent};
  }

  template <class... Others>
  GPUOPS_INLINE Wide plus(Others... others) const {
    V largest = exponent;
    ((largest = xsimd::max(largest, others.exponent)), ...);
    const V unit = xsimd::max(largest, V(std::numeric_limits<T>::lowest()));
    return {(in_units_of(unit) + ... + others.in_units_of(unit)), largest};
  }
};

// A row of Wide numbers: the mantissas, and one pitch later the exponents.
template <class T>
struct Row {
  T* data;
  int64_t pitch;

  GPUOPS_INLINE Wide<T> get(int64_t index) const {
    return {load(data + index), load(data + pitch + index)};
  }
  GPUOPS_INLINE Wide<T> one(int64_t index) const {
    return {Vector<T>(data[index]), Vector<T>(data[pitch + index])};
  }

  GPUOPS_INLINE void set(int64_t index, Wide<T> value) const {
    store(data + index, value.mantissa);
    store(data + pitch + index, value.exponent);
  }
};

// Blank i comes before label i, so there is one more blank than there are labels.
template <class T>
class Lattice {
  using V = Vector<T>;
  // Each line has room for index -1, and for one index past its last vector.
  static constexpr int64_t kMargin = 16;

 public:
  explicit Lattice(const CtcSample<T>& sample)
      : sample_(sample), labels_(sample.label_count), pitch_(ctc_pitch(labels_)) {
    for (int64_t index = -1; index < pitch_ - kMargin + 1; ++index) {
      const bool is_label = index >= 0 && index < labels_;
      const bool follows_other =
          is_label && index > 0 && sample.labels[index] != sample.labels[index - 1];
      label_penalty()[index] = is_label ? 0 : -kInfinity<T>;
      skip_penalty()[index] = follows_other ? 0 : -kInfinity<T>;
      buffer()[index] = 0;
    }
  }

  // Returns the loss. Writes the gradient only if that is finite.
  double run() {
    start_at_blank(0);
    // The frames' softmaxes do not depend on each other. In a loop of their own they overlap.
    const int64_t together = sample_.gradient ? 16 : 1;
    for (int64_t frame = 0; frame < sample_.frames; ++frame) {
      for (int64_t next = frame;
           frame % together == 0 && next < smaller(frame + together, sample_.frames); ++next) {
        if (!emit(next)) {
          return std::numeric_limits<double>::quiet_NaN();
        }
      }
      advance<true>(frame, [&](int64_t index, Wide<T> label, Wide<T> blank) {
        label_alphas(frame).set(index, label);
        blank_alphas(frame).set(index, blank);
      });
    }
    const Wide<T> total = blanks(current_).one(labels_).plus(labels(current_).one(labels_ - 1));
    if (total.exponent.first() == -kInfinity<T>) {
      return kInfinity<double>;
    }
    if (sample_.gradient) {
      subtract_occupancy(total);
    }
    const double log_likelihood =
        std::log(double{total.mantissa.first()}) + total.exponent.first() * std::numbers::ln2;
    return log_likelihood < 0 ? -log_likelihood : 0;
  }

 private:
  T* line(int64_t index) const { return sample_.workspace + index * pitch_ + kMargin; }
  Row<T> row(int64_t index) const { return {line(index), pitch_}; }
  T* label_penalty() const { return line(0); }
  T* skip_penalty() const { return line(1); }
  T* buffer() const { return line(2); }
  Row<T> labels(int side) const { return row(3 + 4 * side); }
  Row<T> blanks(int side) const { return row(5 + 4 * side); }
  // The blank's emission follows the labels'. Without a gradient, one frame's rows serve all.
  Row<T> emissions(int64_t frame) const { return row(11 + (sample_.gradient ? 6 * frame : 0)); }
  Row<T> label_alphas(int64_t frame) const { return {emissions(frame).data + 2 * pitch_, pitch_}; }
  Row<T> blank_alphas(int64_t frame) const { return {emissions(frame).data + 4 * pitch_, pitch_}; }
  // Which emission has most of the frame's probability, or -1. It is kept in the row's margin.
  T& confident_emission(int64_t frame) const { return emissions(frame).data[-1]; }

  void start_at_blank(int64_t position) {
    for (int64_t pair = 3; pair < 11; pair += 2) {
      for (int64_t index = -1; index < pitch_ - kMargin + 1; ++index) {
        line(pair)[index] = 1;
        line(pair + 1)[index] = -kInfinity<T>;
      }
    }
    blanks(current_).data[pitch_ + position] = 0;
  }

  // Takes one frame's softmax, which is also the first term of the gradient. False if it is NaN.
  bool emit(int64_t frame) {
    const T* logits = sample_.logits + frame * sample_.logits_step;
    T* gradient = sample_.gradient ? sample_.gradient + frame * sample_.gradient_step : nullptr;
    V best(-kInfinity<T>);
    for_each_vector<T>(sample_.classes, [&](int64_t index, auto access) {
      best = xsimd::max(best, or_else(access, access.load(logits + index), best));
    });
    const T largest = xsimd::reduce_max(best);
    T* gathered = buffer();
    for (int64_t index = 0; index < labels_; ++index) {
      gathered[index] = logits[sample_.labels[index]];
    }
    gathered[labels_] = logits[sample_.blank];

    V sums(0);
    for_each_vector<T>(sample_.classes, [&](int64_t index, auto access) {
      const V weight = xsimd::exp(access.load(logits + index) - largest);
      sums += or_else(access, weight, V(0));
      if (gradient) {
        access.store(gradient + index, weight);
      }
    });
    const T factor = 1 / xsimd::reduce_add(sums);
    if (gradient) {
      for_each_vector<T>(sample_.classes, [&](int64_t index, auto access) {
        access.store(gradient + index, access.load(gradient + index) * factor);
      });
    }
    for (int64_t index = 0; index <= labels_; index += kLanes<T>) {
      emissions(frame).set(index, Wide<T>::exp(load(gathered + index) - largest, factor));
    }
    confident_emission(frame) = -1;
    for (int64_t index = labels_; factor > T(0.5) && index >= 0; --index) {
      if (gathered[index] == largest) {
        confident_emission(frame) = static_cast<T>(index);
        break;
      }
    }
    return factor > 0;
  }

  // Moves all states on by one frame, in either direction. Shows `visit` each vector of labels and
  // of blanks: going forward with this frame's emission, and going back without it.
  template <bool Forward, class Visit>
  GPUOPS_INLINE void advance(int64_t frame, Visit visit) {
    constexpr int64_t kFramesPerNote = 32;
    if (frame % kFramesPerNote == 0) {
      note_progress(double(kFramesPerNote * (4 * labels_ + sample_.classes)));
    }
    const Row<T> label_row = labels(current_);
    const Row<T> blank_row = blanks(current_);
    current_ = 1 - current_;
    const Row<T> next_labels = labels(current_);
    const Row<T> next_blanks = blanks(current_);
    const Row<T> emitted = emissions(frame);
    const Wide<T> blank_emission = emitted.one(labels_);
    for (int64_t index = 0; index <= labels_; index += kLanes<T>) {
      const Wide<T> label = label_row.get(index);
      const Wide<T> blank = blank_row.get(index);
      const Wide<T> neighbour = label_row.get(index + (Forward ? -1 : 1));
      const Wide<T> skipping{neighbour.mantissa,
                             neighbour.exponent + load(skip_penalty() + index + !Forward)};
      Wide<T> reaching = label.plus(Forward ? blank : blank_row.get(index + 1), skipping);
      reaching.exponent += load(label_penalty() + index);
      const Wide<T> reaching_blank = blank.plus(Forward ? neighbour : label);
      const Wide<T> next = (reaching * emitted.get(index)).normalized();
      const Wide<T> next_blank = (reaching_blank * blank_emission).normalized();
      next_labels.set(index, next);
      next_blanks.set(index, next_blank);
      visit(index, Forward ? next : reaching, Forward ? next_blank : reaching_blank);
    }
  }

  // Walks back, and takes from the gradient the share of paths that pass through each class.
  void subtract_occupancy(Wide<T> total) {
    const V inverse = T(1) / total.mantissa;
    const auto share_of = [&](Wide<T> paths) {
      // Only exponents too large to be exact can exceed the total's.
      paths.exponent = xsimd::min(paths.exponent, total.exponent + T(4));
      const V share = xsimd::min(paths.in_units_of(total.exponent) * inverse, V(1));
      return xsimd::select(share < V(T(0x1p-70)), V(0), share);
    };
    T* shares = buffer();
    start_at_blank(labels_);
    for (int64_t frame = sample_.frames - 1; frame >= 0; --frame) {
      V all_blanks(0);
      advance<false>(frame, [&](int64_t index, Wide<T> label, Wide<T> blank) {
        store(shares + index, share_of(label_alphas(frame).get(index) * label));
        all_blanks += share_of(blank_alphas(frame).get(index) * blank);
      });
      T* gradient = sample_.gradient + frame * sample_.gradient_step;
      for (int64_t index = 0; index < labels_; ++index) {
        gradient[sample_.labels[index]] -= shares[index];
      }
      gradient[sample_.blank] -= xsimd::reduce_add(all_blanks);
      if (const auto index = static_cast<int64_t>(confident_emission(frame)); index >= 0) {
        mend(gradient, index < labels_ ? sample_.labels[index] : sample_.blank);
      }
    }
  }

  // A confident class's term is a difference of two numbers near 1. A frame's terms sum to 0, and
  // the others, being small, give it with all its digits.
  void mend(T* gradient, int64_t confident) const {
    gradient[confident] = 0;
    V others(0);
    for_each_vector<T>(sample_.classes, [&](int64_t index, auto access) {
      others += access.load(gradient + index);
    });
    gradient[confident] = -xsimd::reduce_add(others);
  }

  const CtcSample<T> sample_;
  const int64_t labels_;
  const int64_t pitch_;
  int current_ = 0;
};

template <class T>
double ctc(const CtcSample<T>& sample) {
  return Lattice<T>(sample).run();
}

}  // namespace

void add_ctc(Kernels& kernels) {
  kernels.float32.ctc = ctc<float>;
  kernels.float64.ctc = ctc<double>;
}

}  // namespace gpuops::cpu::GPUOPS_ISA
