import re

import pytest

from helpers import ROOT


@pytest.mark.parametrize("page", ["api.md", "runs.md", "development.md"])
def test_the_python_examples_run(page):
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL
    )
    assert blocks
    exec("\n".join(blocks), {})
