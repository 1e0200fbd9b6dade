"""What the tests share: private daemons, and a client that owes nothing to our libraries."""

import pytest

pytest.register_assert_rewrite("support.daemon", "support.index", "support.lane", "support.rpc")
