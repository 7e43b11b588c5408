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

}  // namespace ecppo
