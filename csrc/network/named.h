// XLA's buffers by name, so that neither side of a call depends on their order.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>

#include "network/buffers.h"

#define ECPPO_NEED(condition) Require(condition, #condition)

namespace ecppo {

constexpr int64_t kAnySize = -1;

inline void Require(bool condition, std::string_view what) {
  if (!condition) throw std::invalid_argument(std::string(what));
}

// A buffer that is missing, misshapen or unused throws std::invalid_argument, which names it.
template <class Remaining>
class Named {
 public:
  // `names` has a word for each of the first `buffers`, and a space after each word.
  Named(std::string_view names, Remaining buffers) : buffers_(buffers) {
    for (size_t end; (end = names.find(' ')) != names.npos; names.remove_prefix(end + 1)) {
      const size_t place = places_.size();
      Require(places_.emplace(names.substr(0, end), Place{place, false}).second, "each name once");
    }
  }

  bool Has(const std::string& name) const { return places_.count(name); }

  template <ffi::DataType kType>
  ffi::Buffer<kType> OfAnyShape(const std::string& name) {
    const auto buffer = buffers_.template get<ffi::Buffer<kType>>(Use(name));
    if (!buffer.has_value()) Require(false, name + " of another type");
    return Unwrap(*buffer);
  }

  template <ffi::DataType kType>
  ffi::Buffer<kType> Get(const std::string& name, std::initializer_list<int64_t> shape) {
    const auto buffer = OfAnyShape<kType>(name);
    const auto sizes = buffer.dimensions();
    const auto fits = [](int64_t wanted, int64_t size) {
      return wanted == kAnySize || wanted == size;
    };
    if (!std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end(), fits)) {
      Require(false, name + " of another shape");
    }
    return buffer;
  }

  float* Floats(const std::string& name, std::initializer_list<int64_t> shape = {}) {
    return Get<ffi::F32>(name, shape).typed_data();
  }
  int32_t* Ints(const std::string& name, std::initializer_list<int64_t> shape = {}) {
    return Get<ffi::S32>(name, shape).typed_data();
  }

  // The layers are name/0, name/1 and so on, in the order of ReadMlp.
  Mlp Network(const std::string& name, const MlpLayout& layout) {
    const size_t first = Use(name + "/0");
    size_t arrays = 1;
    for (std::string next; Has(next = name + "/" + std::to_string(arrays)); ++arrays) {
      Require(Use(next) == first + arrays, "a network's arrays side by side");
    }
    Mlp mlp;
    const ffi::Error error = ReadMlp(buffers_, first, arrays, layout, mlp);
    if (error.failure()) Require(false, name + " as a perceptron: " + error.message());
    return mlp;
  }

  // So that a rate which only the caller knows is never dropped in silence.
  void RequireAllUsed() const {
    for (const auto& [name, place] : places_) {
      if (!place.used) Require(false, "no " + std::string(name));
    }
  }

 private:
  struct Place {
    size_t number;
    bool used;
  };

  size_t Use(const std::string& name) {
    const auto found = places_.find(name);
    Require(found != places_.end(), name);
    found->second.used = true;
    return found->second.number;
  }

  Remaining buffers_;
  std::unordered_map<std::string_view, Place> places_;
};

using Inputs = Named<ffi::RemainingArgs>;
using Results = Named<ffi::RemainingRets>;

// Results that change in place alias the arguments after the named ones, for their first values.
template <void (*kBody)(Inputs&, Results&)>
ffi::Error WithNames(ffi::RemainingArgs arguments, ffi::RemainingRets returned,
                     std::string_view input_names, std::string_view result_names) try {
  Inputs inputs(input_names, arguments);
  Results results(result_names, returned);
  kBody(inputs, results);
  inputs.RequireAllUsed();
  results.RequireAllUsed();
  return ffi::Error::Success();
} catch (const std::invalid_argument& fault) {
  return ffi::Error::InvalidArgument(std::string("ecppo kernel needs ") + fault.what());
}

inline auto BindNamed() {
  return ffi::Ffi::Bind()
      .RemainingArgs()
      .RemainingRets()
      .Attr<std::string_view>("inputs")
      .Attr<std::string_view>("results");
}

}  // namespace ecppo
