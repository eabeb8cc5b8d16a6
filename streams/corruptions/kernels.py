"""What every compiled loop shares.

numba's cache notices edits only to a kernel's own file, so delete `__pycache__` after changing this one or simd.py.
Indices are often cast to uint64: numba's handling of negative ones would keep a loop from vectorising.
"""

import numpy as np
from numba import njit

# No fastmath: with the order of operations fixed, the bytes do not depend on the CPU's vector width.
# NumPy's error model drops the check for division by zero, which would keep loops from vectorising.
kernel = njit(cache=True, nogil=True, error_model="numpy")

SLACK = np.float32(2**-12)


@kernel
def level(value: np.float32) -> np.uint8:
    """Clip and truncate, as the originals do. The slack saves a whole number that float32 has just missed."""
    return np.uint8(np.int32(min(max(value + SLACK, np.float32(0)), np.float32(255))))
