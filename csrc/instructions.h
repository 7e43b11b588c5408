// Which vector instructions the CPU kernels use.
#pragma once

#include <cstdlib>
#include <string_view>

namespace ecppo {

enum class Instructions { kPortable, kAvx2, kAvx512 };

// The widest that this processor runs. ECPPO_INSTRUCTIONS=avx2 or portable sets a ceiling.
inline Instructions BestInstructions() {
#if defined(ECPPO_X86_DISPATCH)
  static const Instructions best = [] {
    const auto setting = [](const char* name) {
      const char* value = std::getenv(name);
      return std::string_view(value ? value : "");
    };
    const std::string_view ceiling = setting("ECPPO_INSTRUCTIONS");
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi");
    if (!avx2 || ceiling == "portable" || setting("ECPPO_PORTABLE_KERNELS") == "1") {
      return Instructions::kPortable;
    }
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    return avx512 && ceiling != "avx2" ? Instructions::kAvx512 : Instructions::kAvx2;
  }();
  return best;
#else
  return Instructions::kPortable;
#endif
}

}  // namespace ecppo
