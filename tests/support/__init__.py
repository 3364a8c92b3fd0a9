"""What tests share. The fixtures are in conftest.py."""

import pytest

pytest.register_assert_rewrite("support.readers", "support.twins")
