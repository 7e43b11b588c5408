// The XLA FFI handler: it checks every size, and hands raw buffers to the arithmetic.
#include "update/handler.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "network/buffers.h"
#include "update/update.h"

namespace ecppo::update {
namespace {

using Table = ffi::BufferR2<ffi::F32>;
using Row = ffi::BufferR1<ffi::F32>;
using Counter = ffi::ResultBufferR0<ffi::S32>;

template <class Buffer>
bool HasShape(const Buffer& buffer, int64_t rows, int64_t columns) {
  return buffer.dimensions()[0] == rows && buffer.dimensions()[1] == columns;
}

// Reads the actor's layers, log_std and the critic's layers, from result `at` on.
ffi::Error ReadParameters(ffi::RemainingRets results, size_t& at, int32_t depth, int32_t activation,
                          bool gaussian, Parameters& out) {
  ECPPO_TRY(ReadMlp(results, at, depth, activation, out.actor));
  auto log_std = results.get<Row>(at + 2 * depth);
  ECPPO_REQUIRE(log_std.has_value());
  ECPPO_REQUIRE((*log_std)->dimensions()[0] == (gaussian ? out.actor.outputs() : 0));
  out.log_std = (*log_std)->typed_data();
  ECPPO_TRY(ReadMlp(results, at + 2 * depth + 1, depth, activation, out.critic));
  at += 4 * depth + 1;
  return ffi::Error::Success();
}

// All results but `outcome` alias the remaining arguments, which is how they get their first
// values. An array that does not apply has no columns.
ffi::Error Handle(Index index, Entries entries, ffi::BufferR2<ffi::S32> orders,
                  ffi::BufferR2<ffi::S32> choices, Table actions, ffi::BufferR2<ffi::PRED> allowed,
                  Row log_probs, Table old_values, Table advantages, Table policy_advantages,
                  Table draws, Row rates, Row curvature_rates, ffi::RemainingArgs,
                  ffi::Result<Row> outcome, Counter adam_count, Counter curvature_steps,
                  ffi::ResultBufferR0<ffi::F32> curvature_mass, ffi::RemainingRets results,
                  int32_t depth, int32_t activation, ffi::Span<const int32_t> groups,
                  bool fixed_sigma) {
  const bool gaussian = groups.size() == 0;
  Parameters parameters, mean, variance;
  size_t at = 0;
  for (Parameters* each : {&parameters, &mean, &variance}) {
    ECPPO_TRY(ReadParameters(results, at, depth, activation, gaussian, *each));
    ECPPO_REQUIRE(SameShapes(each->actor, parameters.actor));
    ECPPO_REQUIRE(SameShapes(each->critic, parameters.critic));
  }
  const Mlp &actor = parameters.actor, &critic = parameters.critic;
  const int features = actor.layers.front().inputs, outputs = actor.outputs();
  ECPPO_REQUIRE(actor.members == 1 && critic.outputs() == 1);
  ECPPO_REQUIRE(critic.layers.front().inputs == features && IsStore(index, entries, features));

  ECPPO_REQUIRE(curvature_rates.element_count() == 3);
  const float* of_curvature = curvature_rates.typed_data();
  Curvature curvature = {{},
                         curvature_mass->typed_data(),
                         curvature_steps->typed_data(),
                         of_curvature[0],
                         of_curvature[1],
                         of_curvature[2],
                         fixed_sigma};
  if (at < results.size()) {
    ECPPO_TRY(ReadMlp(results, at, depth, activation, curvature.sums));
    ECPPO_REQUIRE(critic.members == 1 && SameShapes(curvature.sums, critic));
  }

  const int64_t count = log_probs.element_count();
  ECPPO_REQUIRE(count <= Capacity(index) && orders.element_count() > 0);
  ECPPO_REQUIRE(std::all_of(orders.typed_data(), orders.typed_data() + orders.element_count(),
                            [&](int32_t row) { return row >= 0 && row < count; }));
  ECPPO_REQUIRE(std::all_of(groups.begin(), groups.end(), [](int32_t size) { return size > 0; }));
  ECPPO_REQUIRE(gaussian || std::accumulate(groups.begin(), groups.end(), int64_t{0}) == outputs);
  ECPPO_REQUIRE(HasShape(choices, count, groups.size()));
  ECPPO_REQUIRE(HasShape(actions, count, gaussian ? outputs : 0));
  ECPPO_REQUIRE(HasShape(allowed, count, 0) || HasShape(allowed, count, outputs));
  ECPPO_REQUIRE(HasShape(old_values, count, critic.members));
  ECPPO_REQUIRE(HasShape(advantages, count, critic.members));
  ECPPO_REQUIRE(policy_advantages.dimensions()[0] == count && draws.dimensions()[0] == count);
  ECPPO_REQUIRE(rates.size_bytes() == sizeof(Rates) && outcome->size_bytes() == sizeof(Outcome));

  const auto or_else = [](const Table& table, In other) {
    return table.element_count() ? In{table.typed_data(), table.dimensions()[1]} : other;
  };
  const In of_policy = or_else(policy_advantages, {advantages.typed_data(), critic.members});
  Problem problem = {
      ViewStore(index, entries, features),
      {static_cast<int32_t>(count), choices.typed_data(), actions.typed_data(),
       allowed.element_count() ? allowed.typed_data() : nullptr, log_probs.typed_data(),
       old_values.typed_data(), advantages.typed_data(), of_policy, or_else(draws, of_policy)},
      orders.typed_data(),
      static_cast<int32_t>(orders.dimensions()[0]),
      static_cast<int32_t>(orders.dimensions()[1]),
      {groups.begin(), groups.end()},
      {},
      parameters,
      mean,
      variance,
      adam_count->typed_data(),
      curvature};
  std::memcpy(&problem.rates, rates.typed_data(), sizeof(Rates));
  const Outcome result = Run(problem);
  std::memcpy(outcome->typed_data(), &result, sizeof result);
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(PpoUpdate, Handle,
                              ffi::Ffi::Bind()
                                  .Arg<Index>()
                                  .Arg<Entries>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Arg<ffi::BufferR2<ffi::S32>>()
                                  .Arg<Table>()
                                  .Arg<ffi::BufferR2<ffi::PRED>>()
                                  .Arg<Row>()
                                  .Arg<Table>()
                                  .Arg<Table>()
                                  .Arg<Table>()
                                  .Arg<Table>()
                                  .Arg<Row>()
                                  .Arg<Row>()
                                  .RemainingArgs()
                                  .Ret<Row>()
                                  .Ret<ffi::BufferR0<ffi::S32>>()
                                  .Ret<ffi::BufferR0<ffi::S32>>()
                                  .Ret<ffi::BufferR0<ffi::F32>>()
                                  .RemainingRets()
                                  .Attr<int32_t>("depth")
                                  .Attr<int32_t>("activation")
                                  .Attr<ffi::Span<const int32_t>>("groups")
                                  .Attr<bool>("fixed_sigma"));

}  // namespace ecppo::update
