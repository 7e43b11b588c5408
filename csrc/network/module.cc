#include <pybind11/pybind11.h>

#include "capsule.h"
#include "network/handlers.h"
#include "network/tile_ops.h"

PYBIND11_MODULE(_network_cpu, module) {
  using namespace ecppo;
  module.def("handlers", [] {
    pybind11::dict handlers;
    handlers["ecppo_rows_create"] = Capsule(RowsCreate);
    handlers["ecppo_rows_write"] = Capsule(RowsWrite);
    handlers["ecppo_mlp_forward"] = Capsule(MlpForward);
    handlers["ecppo_mlp_backward"] = Capsule(MlpBackward);
    handlers["ecppo_mlp_squared_gradients"] = Capsule(MlpSquaredGradients);
    handlers["ecppo_argsort_keys"] = Capsule(ArgsortKeys);
    return handlers;
  });
  module.def("instructions", [] { return BestTileOps().name; });
}
