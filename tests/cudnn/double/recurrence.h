// One direction of a recurrent layer on one sample, by the equations in cuDNN's manual.
#pragma once

#include "double.h"

// By cuDNN's `linLayerID`. The projection has no bias.
struct Weights {
  std::vector<Numbers> matrices;
  std::vector<Numbers> biases;
};

class Recurrence {
 public:
  struct State {
    Numbers h;
    Numbers c;
  };

  Recurrence(cudnnRNNMode_t mode, const Weights& weights, State first)
      : state(std::move(first)), mode_(mode), weights_(weights), gates_(gates_of(mode)) {}

  static size_t gates_of(cudnnRNNMode_t mode) {
    return mode == CUDNN_LSTM ? 4 : mode == CUDNN_GRU ? 3 : 1;
  }

  void step(const Numbers& x) {
    Step& now = steps_.emplace_back(Step{x, state});
    for (size_t layer = 0; layer < 2 * gates_; ++layer) {
      now.terms.push_back(apply(layer, layer < gates_ ? x : state.h));
    }
    now.unprojected.resize(now.terms[0].size());
    for (size_t unit = 0; unit < now.unprojected.size(); ++unit) {
      const auto [h, c] = cell(now, unit, -1);
      now.unprojected[unit] = h.value;
      state.c[unit] = c.value;
    }
    state.h = is_projected() ? apply(2 * gates_, now.unprojected) : now.unprojected;
  }

  // Takes the last step back. `gradient` is that of the state after it, and then of that before.
  Numbers step_back(State& gradient, Weights& sums) {
    const Step now = std::move(steps_.back());
    steps_.pop_back();
    Numbers dh = gradient.h;
    if (is_projected()) {
      dh = Numbers(now.unprojected.size());
      apply_back(2 * gates_, now.unprojected, gradient.h, dh, sums);
    }
    std::vector<Numbers> terms(2 * gates_ + 1, Numbers(dh.size()));
    for (size_t unit = 0; unit < dh.size(); ++unit) {
      for (size_t by = 0; by < terms.size(); ++by) {
        const auto [h, c] = cell(now, unit, by);
        terms[by][unit] = dh[unit] * h.slope + gradient.c[unit] * c.slope;
      }
    }
    gradient.h = mode_ == CUDNN_GRU ? terms.back() : Numbers(gradient.h.size());
    gradient.c = terms.back();
    Numbers dx(now.x.size());
    for (size_t layer = 0; layer < 2 * gates_; ++layer) {
      const bool of_x = layer < gates_;
      apply_back(layer, of_x ? now.x : now.before.h, terms[layer], of_x ? dx : gradient.h, sums);
    }
    return dx;
  }

  State state;

 private:
  struct Step {
    Numbers x;
    State before;
    std::vector<Numbers> terms = {};
    Numbers unprojected = {};
  };

  // A value and its derivative by one chosen number.
  struct Dual {
    double value;
    double slope = 0;

    Dual operator+(Dual other) const { return {value + other.value, slope + other.slope}; }
    Dual operator*(Dual other) const {
      return {value * other.value, slope * other.value + value * other.slope};
    }
    Dual tanh() const {
      const double y = std::tanh(value);
      return {y, slope * (1 - y * y)};
    }
    Dual sigmoid() const {
      const double y = 1 / (1 + std::exp(-value));
      return {y, slope * y * (1 - y)};
    }
  };

  // The unit's next h and c, with derivatives by one of its terms or, after those, by its state.
  std::pair<Dual, Dual> cell(const Step& now, size_t unit, size_t by) const {
    const auto term = [&](size_t layer) {
      return Dual{now.terms[layer][unit], double(layer == by)};
    };
    const auto gate = [&](size_t index) { return term(index) + term(gates_ + index); };
    const auto kept = [&](const Numbers& part) {
      return Dual{part[unit], double(by == 2 * gates_)};
    };
    if (mode_ == CUDNN_LSTM) {
      const Dual c = gate(1).sigmoid() * kept(now.before.c) + gate(0).sigmoid() * gate(2).tanh();
      return {gate(3).sigmoid() * c.tanh(), c};
    }
    if (mode_ == CUDNN_GRU) {
      const Dual update = gate(1).sigmoid();
      const Dual candidate = (term(2) + gate(0).sigmoid() * term(5)).tanh();
      return {(Dual{1} + Dual{-1} * update) * candidate + update * kept(now.before.h), {0}};
    }
    return {mode_ == CUDNN_RNN_TANH ? gate(0).tanh() : gate(0).value <= 0 ? Dual{0} : gate(0), {0}};
  }

  bool is_projected() const { return weights_.matrices.size() > 2 * gates_; }

  Numbers apply(size_t layer, const Numbers& input) const {
    const Numbers& matrix = weights_.matrices[layer];
    Numbers output =
        layer < 2 * gates_ ? weights_.biases[layer] : Numbers(matrix.size() / input.size());
    for (size_t row = 0; row < output.size(); ++row) {
      for (size_t column = 0; column < input.size(); ++column) {
        output[row] += matrix[row * input.size() + column] * input[column];
      }
    }
    return output;
  }

  void apply_back(size_t layer, const Numbers& input, const Numbers& of_output, Numbers& of_input,
                  Weights& sums) const {
    for (size_t row = 0; row < of_output.size(); ++row) {
      for (size_t column = 0; column < input.size(); ++column) {
        of_input[column] += weights_.matrices[layer][row * input.size() + column] * of_output[row];
        sums.matrices[layer][row * input.size() + column] += input[column] * of_output[row];
      }
      if (layer < 2 * gates_) {
        sums.biases[layer][row] += of_output[row];
      }
    }
  }

  cudnnRNNMode_t mode_;
  const Weights& weights_;
  size_t gates_;
  std::vector<Step> steps_;
};
