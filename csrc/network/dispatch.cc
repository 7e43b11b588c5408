#include <cstdlib>
#include <string_view>

#include "network/tile_ops.h"

namespace ecppo {

const TileOps& BestTileOps() {
#if defined(ECPPO_HAS_AVX2)
  static const bool use_avx2 = [] {
    const char* portable = std::getenv("ECPPO_PORTABLE_KERNELS");
    if (portable && std::string_view(portable) == "1") return false;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi");
  }();
  if (use_avx2) return kAvx2TileOps;
#endif
  return kPortableTileOps;
}

}  // namespace ecppo
