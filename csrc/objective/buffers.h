// The FFI signature that both handlers share, and the check of its shapes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "objective/arithmetic.h"
#include "objective/handler.h"
#include "xla/ffi/api/ffi.h"

namespace ecppo::objective {

namespace ffi = xla::ffi;
using Input = ffi::Buffer<ffi::F32>;
using Output = ffi::ResultBuffer<ffi::F32>;

// Appends the arguments of DescribeBuffers to a binding.
template <class Binding>
auto BindBuffers(Binding binding) {
  return std::move(binding)
      .template Arg<Input>()
      .template Arg<Input>()
      .template Arg<Input>()
      .template Arg<Input>()
      .template Arg<Input>()
      .template Ret<Input>()
      .template Ret<Input>()
      .template Ret<Input>();
}

// Every axis of `log_prob` but the last comes from vmap, and must lead every other buffer too.
inline ffi::ErrorOr<Minibatches> DescribeBuffers(Input log_prob, Input old_log_prob,
                                                 Input advantages, Input draws, Input coefficients,
                                                 Output statistics, Output gradient,
                                                 Output uncertainty) {
  const auto invalid = [](const char* problem) {
    return ffi::Unexpected(ffi::Error::InvalidArgument(std::string(kTargetName) + ": " + problem));
  };
  const auto shape = log_prob.dimensions();
  if (shape.size() == 0 || advantages.dimensions().size() != shape.size() + 1 ||
      draws.dimensions().size() != shape.size() + 1) {
    return invalid("expected log_prob [..., B], advantages [..., H, B] and draws [..., K, B]");
  }
  const size_t leading = shape.size() - 1;
  const int64_t samples = shape.back();
  const int64_t heads = advantages.dimensions()[leading], draw_count = draws.dimensions()[leading];
  if (samples == 0 || heads == 0 || draw_count == 0) {
    return invalid("B, H and K must be at least 1");
  }
  const auto ends_in = [&](const Input& buffer, std::initializer_list<int64_t> trailing) {
    const auto actual = buffer.dimensions();
    return actual.size() == leading + trailing.size() &&
           std::equal(shape.begin(), shape.begin() + leading, actual.begin()) &&
           std::equal(trailing.begin(), trailing.end(), actual.begin() + leading);
  };
  if (!(ends_in(old_log_prob, {samples}) && ends_in(advantages, {heads, samples}) &&
        ends_in(draws, {draw_count, samples}) && ends_in(coefficients, {kCoefficientCount}) &&
        ends_in(*statistics, {kStatisticCount}) && ends_in(*gradient, {samples}) &&
        ends_in(*uncertainty, {samples}))) {
    return invalid("the buffers' shapes disagree; install ecppo and its kernels from one version");
  }
  return Minibatches{static_cast<int64_t>(log_prob.element_count()) / samples,
                     samples,
                     heads,
                     draw_count,
                     log_prob.typed_data(),
                     old_log_prob.typed_data(),
                     advantages.typed_data(),
                     draws.typed_data(),
                     coefficients.typed_data(),
                     statistics->typed_data(),
                     gradient->typed_data(),
                     uncertainty->typed_data()};
}

}  // namespace ecppo::objective
