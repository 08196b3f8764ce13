import numpy as np
import pytest

import cbench
from cbench.runtime.validation import validate_count


@pytest.mark.parametrize("count", [None, 1, np.int64(3), np.uint8(1)], ids=repr)
def test_positive_integer_or_none_is_a_valid_count(count):
    assert validate_count("--jobs", count) is None


@pytest.mark.parametrize("count", [0, -1, np.int32(0), True, np.True_, 2.0, "2"], ids=repr)
def test_invalid_count_is_reported_with_option_and_value(count):
    with pytest.raises(cbench.CbenchError) as error_info:
        validate_count("--jobs", count)
    assert f"Invalid --jobs {count!r}" in str(error_info.value)
