"""Type aliases of NumPy arrays, by element type."""

from typing import Any

lazy import numpy as np
lazy from numpy.typing import NDArray

type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type Int64Array = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
type Int8Array = NDArray[np.int8]
type Int16Array = NDArray[np.int16]
type UInt8Array = NDArray[np.uint8]
type UInt64Array = NDArray[np.uint64]
type FloatArray = NDArray[np.floating[Any]]
