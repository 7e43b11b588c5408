#include <pybind11/pybind11.h>

#include "acting/handler.h"
#include "capsule.h"
#include "network/handlers.h"
#include "network/thread_pool.h"
#include "network/vector_ops.h"
#include "random/handlers.h"
#include "replay/handler.h"
#include "torso/handlers.h"
#include "update/handler.h"

PYBIND11_MODULE(_network_cpu, module) {
  using namespace ecppo;
  module.def("handlers", [] {
    pybind11::dict handlers;
    handlers["ecppo_rows_create"] = Capsule<RowsCreate>();
    handlers["ecppo_rows_write"] = Capsule<RowsWrite>();
    handlers["ecppo_rows_read"] = Capsule<RowsRead>();
    handlers["ecppo_mlp_forward"] = Capsule<MlpForward>();
    handlers["ecppo_mlp_backward"] = Capsule<MlpBackward>();
    handlers["ecppo_mlp_squared_gradients"] = Capsule<MlpSquaredGradients>();
    handlers["ecppo_torso_forward"] = Capsule<torso::TorsoForward>();
    handlers["ecppo_torso_backward"] = Capsule<torso::TorsoBackward>();
    handlers["ecppo_act"] = Capsule<acting::Act>();
    handlers["ecppo_argsort_keys"] = Capsule<ArgsortKeys>();
    handlers["ecppo_update"] = Capsule<update::Update>();
    handlers["ecppo_adam"] = Capsule<update::AdamAlone>();
    handlers["ecppo_sac_steps"] = Capsule<replay::SacSteps>();
    handlers["ecppo_dqn_steps"] = Capsule<replay::DqnSteps>();
    handlers["ecppo_threefry"] = Capsule<ThreefryHashes>();
    handlers["ecppo_orthogonal"] = Capsule<OrthogonalKernels>();
    return handlers;
  });
  module.def("instructions", [] { return BestVectorOps().name; });
  module.def("set_helpers", SetHelpers);
  module.def("helpers", Helpers);
  // Rises with each change to a handler's arguments, here and in ecppo/kernels/backend.py.
  module.attr("INTERFACE") = 7;
}
