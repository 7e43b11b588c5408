// XLA FFI handlers: they check shapes and hand raw buffers to the arithmetic.
#include "network/handlers.h"

#include "network/buffers.h"
#include "network/mlp.h"
#include "network/row_store.h"

namespace ecppo {
namespace {

using Rows = ffi::BufferR1<ffi::S32>;
using Inputs = ffi::BufferR2<ffi::F32>;
using Floats = ffi::Buffer<ffi::F32>;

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

ffi::Error Read(Index index, Entries entries, Rows rows, ffi::Result<Inputs> matrix) {
  const auto shape = matrix->dimensions();
  ECPPO_REQUIRE(IsStore(index, entries, shape[1]) && rows.dimensions()[0] == shape[0]);
  const RowStore store = ViewStore(index, entries, shape[1]);
  ECPPO_REQUIRE(store.Read(rows.typed_data(), shape[0], matrix->typed_data()));
  return ffi::Error::Success();
}

// The network and the batch of one call. Its rows are stored ones, or else those of `computed`,
// which then has a gradient.
struct Call {
  ffi::Error Read(const Index& index, const Entries& entries, const Rows& rows,
                  const Inputs& computed, ffi::RemainingArgs parameters, MlpLayout layout) {
    ECPPO_TRY(ReadMlp(parameters, 0, parameters.size(), layout, mlp));
    const int features = mlp.layers.front().inputs;
    if (index.element_count() == 0) {
      ECPPO_REQUIRE(computed.dimensions()[1] == features && features % kWidthMultiple == 0);
      batch.AssignEach(std::vector<SparseRow>(computed.dimensions()[0]), 0, 0);
      batch.computed = {{0, features, {computed.typed_data(), features}, true}};
      return ffi::Error::Success();
    }
    ECPPO_REQUIRE(IsStore(index, entries, features) && computed.element_count() == 0);
    ECPPO_REQUIRE(
        batch.Assign(ViewStore(index, entries, features), rows.typed_data(), rows.element_count()));
    return ffi::Error::Success();
  }

  size_t output_size() const { return batch.slot_of_row.size() * mlp.members * mlp.outputs(); }
  size_t saved_size() const { return SavedSize(mlp, batch.slot_of_row.size()); }

  Mlp mlp, sums;
  Selection batch;
};

thread_local Call call;  // Keeps its vectors' memory between calls.

// An empty `saved` means that no backward pass follows.
ffi::Error RunForward(Index index, Entries entries, Rows rows, Inputs computed,
                      ffi::RemainingArgs parameters, ffi::Result<Floats> outputs,
                      ffi::Result<Floats> saved, MlpLayout layout) {
  ECPPO_TRY(call.Read(index, entries, rows, computed, parameters, layout));
  const bool saving = saved->element_count() > 0;
  ECPPO_REQUIRE(outputs->element_count() == call.output_size());
  ECPPO_REQUIRE(!saving || saved->element_count() == call.saved_size());
  Forward(call.mlp, call.batch, outputs->typed_data(), saving ? saved->typed_data() : nullptr);
  return ffi::Error::Success();
}

template <bool kSquared>
ffi::Error RunBackward(Index index, Entries entries, Rows rows, Inputs computed, Floats saved,
                       Floats cotangents, ffi::RemainingArgs parameters,
                       ffi::Result<Floats> by_computed, ffi::RemainingRets results,
                       MlpLayout layout) {
  ECPPO_TRY(call.Read(index, entries, rows, computed, parameters, layout));
  ECPPO_TRY(ReadMlp(results, 0, results.size(), layout, call.sums));
  ECPPO_REQUIRE(SameShapes(call.mlp, call.sums) && saved.element_count() == call.saved_size());
  ECPPO_REQUIRE(cotangents.element_count() == call.output_size());
  const size_t wanted = kSquared ? 0 : call.mlp.members * computed.element_count();
  ECPPO_REQUIRE(by_computed->element_count() == wanted);
  Backward(call.mlp, call.batch, saved.typed_data(), kSquared ? nullptr : cotangents.typed_data(),
           call.sums, wanted ? by_computed->typed_data() : nullptr);
  return ffi::Error::Success();
}

auto BindBatch() { return ffi::Ffi::Bind().Arg<Index>().Arg<Entries>().Arg<Rows>(); }

auto BindBackward() {
  return BindBatch()
      .Arg<Inputs>()
      .Arg<Floats>()
      .Arg<Floats>()
      .RemainingArgs()
      .Ret<Floats>()
      .RemainingRets()
      .Attr<MlpLayout>("layout");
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
XLA_FFI_DEFINE_HANDLER_SYMBOL(RowsRead, Read, BindBatch().Ret<Inputs>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    MlpForward, RunForward,
    BindBatch().Arg<Inputs>().RemainingArgs().Ret<Floats>().Ret<Floats>().Attr<MlpLayout>(
        "layout"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(MlpBackward, RunBackward<false>, BindBackward());
XLA_FFI_DEFINE_HANDLER_SYMBOL(MlpSquaredGradients, RunBackward<true>, BindBackward());

}  // namespace ecppo
