#include <unistd.h>

#include "instructions.h"
#include "network/vector_ops.h"

namespace ecppo {

const VectorOps& BestVectorOps() {
#if defined(ECPPO_X86_DISPATCH)
  if (BestInstructions() == Instructions::kAvx512) return kAvx512Ops;
  if (BestInstructions() == Instructions::kAvx2) return kAvx2Ops;
#endif
  return kPortableOps;
}

long FirstCacheBytes() {
#if defined(_SC_LEVEL1_DCACHE_SIZE)
  static const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  return bytes;
#else
  return 0;
#endif
}

}  // namespace ecppo
