// XLA FFI handlers: they check shapes and hand raw buffers to the arithmetic.
#include "network/handlers.h"

#include <limits>

#include "network/argsort.h"
#include "network/mlp.h"
#include "network/row_store.h"

namespace ecppo {
namespace {

namespace ffi = xla::ffi;
using Index = ffi::BufferR1<ffi::S32>;
using Entries = ffi::BufferR1<ffi::S32>;
using Rows = ffi::BufferR1<ffi::S32>;
using Inputs = ffi::BufferR2<ffi::F32>;
using Floats = ffi::Buffer<ffi::F32>;

#define ECPPO_REQUIRE(condition) \
  if (!(condition)) return ffi::Error::InvalidArgument("ecppo network kernel needs " #condition)

int64_t Capacity(const Index& index) {
  const int64_t words = index.element_count();
  return (words - RowStore::kIndexHeaderWords) / RowStore::kIndexWordsPerRow;
}

bool IsStore(const Index& index, const Entries& entries, int64_t features) {
  const int64_t words = entries.element_count();
  return Capacity(index) > 0 && words == 2 * Capacity(index) * features &&
         words <= std::numeric_limits<int32_t>::max();
}

RowStore ViewStore(const Index& index, const Entries& entries, int64_t features) {
  return RowStore(index.typed_data(), reinterpret_cast<Entry*>(entries.typed_data()),
                  Capacity(index), features);
}

ffi::Error Create(Inputs rows, ffi::Result<Index> index, ffi::Result<Entries> entries) {
  ECPPO_REQUIRE(IsStore(*index, *entries, rows.dimensions()[1]));
  RowStore store = ViewStore(*index, *entries, rows.dimensions()[1]);
  store.Clear();
  ECPPO_REQUIRE(store.Write(0, rows.dimensions()[0], rows.typed_data(), nullptr));
  return ffi::Error::Success();
}

// The results alias the first two arguments, so the store grows in place.
ffi::Error Write(Index, Entries, ffi::BufferR0<ffi::S32> first, Inputs rows,
                 ffi::BufferR1<ffi::PRED> keep, ffi::Result<Index> index,
                 ffi::Result<Entries> entries) {
  ECPPO_REQUIRE(IsStore(*index, *entries, rows.dimensions()[1]));
  ECPPO_REQUIRE(keep.dimensions()[0] == rows.dimensions()[0]);
  RowStore store = ViewStore(*index, *entries, rows.dimensions()[1]);
  ECPPO_REQUIRE(
      store.Write(*first.typed_data(), rows.dimensions()[0], rows.typed_data(), keep.typed_data()));
  return ffi::Error::Success();
}

// The network and the batch of one call.
struct Call {
  ffi::Error Read(const Index& index, const Entries& entries, const Rows& rows,
                  ffi::RemainingArgs parameters, int32_t activation) {
    ECPPO_REQUIRE(activation >= 0 && activation <= static_cast<int32_t>(Activation::kTanh));
    ECPPO_REQUIRE(parameters.size() > 0 && parameters.size() % 2 == 0);
    mlp.activation = static_cast<Activation>(activation);
    mlp.layers.clear();
    for (size_t i = 0; i < parameters.size(); i += 2) {
      auto weights = parameters.get<ffi::BufferR3<ffi::F32>>(i);
      auto biases = parameters.get<ffi::BufferR2<ffi::F32>>(i + 1);
      ECPPO_REQUIRE(weights.has_value() && biases.has_value() && weights->element_count() > 0);
      const auto shape = weights->dimensions();
      if (i == 0) mlp.members = shape[0];
      ECPPO_REQUIRE(shape[0] == mlp.members && (i == 0 || shape[1] == mlp.outputs()));
      ECPPO_REQUIRE(biases->dimensions()[0] == shape[0] && biases->dimensions()[1] == shape[2]);
      ECPPO_REQUIRE(shape[2] % kWidthMultiple == 0 || (i > 0 && i + 2 == parameters.size()));
      mlp.layers.push_back({weights->typed_data(), biases->typed_data(), static_cast<int>(shape[1]),
                            static_cast<int>(shape[2])});
    }
    const int features = mlp.layers.front().inputs;
    ECPPO_REQUIRE(IsStore(index, entries, features));
    ECPPO_REQUIRE(
        batch.Assign(ViewStore(index, entries, features), rows.typed_data(), rows.element_count()));
    return ffi::Error::Success();
  }

  ffi::Error ReadGradients(ffi::RemainingRets results) {
    ECPPO_REQUIRE(results.size() == 2 * mlp.layers.size());
    gradients.clear();
    for (size_t l = 0; l < mlp.layers.size(); ++l) {
      auto weights = results.get<Floats>(2 * l), biases = results.get<Floats>(2 * l + 1);
      ECPPO_REQUIRE(weights.has_value() && biases.has_value());
      const size_t units = size_t{1} * mlp.members * mlp.layers[l].outputs;
      ECPPO_REQUIRE((*weights)->element_count() == units * mlp.layers[l].inputs);
      ECPPO_REQUIRE((*biases)->element_count() == units);
      gradients.push_back({(*weights)->typed_data(), (*biases)->typed_data()});
    }
    return ffi::Error::Success();
  }

  size_t output_size() const { return batch.slot_of_row.size() * mlp.members * mlp.outputs(); }
  size_t saved_size() const { return mlp.saved_size(batch.slot_of_row.size()); }

  Mlp mlp;
  Selection batch;
  std::vector<LayerGradient> gradients;
};

thread_local Call call;  // Keeps its vectors' memory between calls.

// An empty `saved` means that no backward pass follows.
ffi::Error RunForward(Index index, Entries entries, Rows rows, ffi::RemainingArgs parameters,
                      ffi::Result<Floats> outputs, ffi::Result<Floats> saved, int32_t activation) {
  if (auto error = call.Read(index, entries, rows, parameters, activation); error.failure()) {
    return error;
  }
  const bool saving = saved->element_count() > 0;
  ECPPO_REQUIRE(outputs->element_count() == call.output_size());
  ECPPO_REQUIRE(!saving || saved->element_count() == call.saved_size());
  Forward(call.mlp, call.batch, outputs->typed_data(), saving ? saved->typed_data() : nullptr);
  return ffi::Error::Success();
}

template <bool kSquared>
ffi::Error RunBackward(Index index, Entries entries, Rows rows, Floats saved, Floats cotangents,
                       ffi::RemainingArgs parameters, ffi::RemainingRets results,
                       int32_t activation) {
  if (auto error = call.Read(index, entries, rows, parameters, activation); error.failure()) {
    return error;
  }
  if (auto error = call.ReadGradients(results); error.failure()) return error;
  ECPPO_REQUIRE(saved.element_count() == call.saved_size());
  if (kSquared) {
    SumSquaredGradients(call.mlp, call.batch, saved.typed_data(), call.gradients);
  } else {
    ECPPO_REQUIRE(cotangents.element_count() == call.output_size());
    Backward(call.mlp, call.batch, saved.typed_data(), cotangents.typed_data(), call.gradients);
  }
  return ffi::Error::Success();
}

ffi::Error Argsort(ffi::BufferR1<ffi::U32> keys, ffi::Result<Rows> order) {
  ECPPO_REQUIRE(keys.element_count() == order->element_count());
  ArgsortRandomKeys(keys.typed_data(), keys.element_count(), order->typed_data());
  return ffi::Error::Success();
}

auto BindBatch() { return ffi::Ffi::Bind().Arg<Index>().Arg<Entries>().Arg<Rows>(); }

auto BindBackward() {
  return BindBatch().Arg<Floats>().Arg<Floats>().RemainingArgs().RemainingRets().Attr<int32_t>(
      "activation");
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(RowsCreate, Create,
                              ffi::Ffi::Bind().Arg<Inputs>().Ret<Index>().Ret<Entries>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(RowsWrite, Write,
                              ffi::Ffi::Bind()
                                  .Arg<Index>()
                                  .Arg<Entries>()
                                  .Arg<ffi::BufferR0<ffi::S32>>()
                                  .Arg<Inputs>()
                                  .Arg<ffi::BufferR1<ffi::PRED>>()
                                  .Ret<Index>()
                                  .Ret<Entries>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    MlpForward, RunForward,
    BindBatch().RemainingArgs().Ret<Floats>().Ret<Floats>().Attr<int32_t>("activation"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(MlpBackward, RunBackward<false>, BindBackward());
XLA_FFI_DEFINE_HANDLER_SYMBOL(MlpSquaredGradients, RunBackward<true>, BindBackward());
XLA_FFI_DEFINE_HANDLER_SYMBOL(ArgsortKeys, Argsort,
                              ffi::Ffi::Bind().Arg<ffi::BufferR1<ffi::U32>>().Ret<Rows>());

}  // namespace ecppo
